"""Scores from 16-bit integer products, which AVX2 and VNNI do at up to twice the rate of float32.

Each row is rounded to integers times a step of its own. The rounded rows' distance D is then
exact but for float32 rounding, and the true one is at least D - e, with e the sum of the two rows'
rounding errors. For any share t, (D - e)^2 >= (1 - t) D^2 - e^2 / t, which splits into a term for
each row and their product, just as a float32 score does.
"""

import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from embedgeom.jobs.kernels.compiled import vector_kernel
from embedgeom.jobs.kernels.machine_code import cpu_features
from embedgeom.jobs.kernels.simd.instructions import UNDERFLOW, aligned, broadcast, call, inlined
from embedgeom.jobs.kernels.types import Floats, Ints

# The product instruction is written as assembly, because its LLVM name changes between versions.
binding.initialize_native_asmparser()

# Rows are interleaved in groups, so that one load gets two columns of each row of a group.
GROUP = 16

_HAS_VNNI = "avx512vnni" in cpu_features()

# A block is some rows against some vectors of other rows. Its sums stay in registers.
_ROWS, _VECTORS, _LANES = (8, 3, 16) if _HAS_VNNI else (4, 2, 8)

# Columns are summed a slab at a time, which keeps a wide row's integers as large as a narrow one's.
SLAB = 1024

# The longest slab of integers whose products fit in 32 bits, with room for rounding.
_LENGTH = 46_000

# The gaps between neighbours shrink as the width grows, until rounding hides them.
_WIDEST = 8192


def is_suitable(width: int) -> bool:
    # With AVX-512 but no VNNI, float32 has twice the lanes that these products would.
    has_only_avx2 = "avx2" in cpu_features() and "avx512f" not in cpu_features()
    return width <= _WIDEST and (_HAS_VNNI or has_only_avx2)


def empty_groups(n_padded: int, n_rows: int, width: int) -> Ints:
    groups = aligned((n_padded // GROUP, -(-width // 2), GROUP), np.int32)
    groups[n_rows // GROUP :] = 0
    return groups


@vector_kernel
def quantise(
    values: Floats,
    where: Ints,
    centre: Floats,
    scale: float,
    first: int,
    groups: Ints,
    steps: Floats,
    floors: Floats,
) -> None:
    """Round the rows `values[where]`, into lines `first` onwards of the last three arrays."""
    width = values.shape[1]
    # Far less than the relative gaps between neighbours, yet large enough to keep e^2 / t small.
    share = max(2 * math.sqrt(min(width, SLAB) / 12) / _LENGTH, 0.02 / width)
    # A millionth a slab covers the float32 arithmetic that turns products into a score.
    kept = 1 - share - 1e-6 * math.ceil(width / SLAB)
    centred, integers = np.empty(width), np.zeros(2 * groups.shape[1], np.int16)
    paired = integers.view(np.int32)
    for i in range(first, first + len(where)):
        row = where[i - first]
        for j in range(width):
            centred[j] = (values[row, j] - centre[j]) * scale
        longest = fourths = 0.0
        for start in range(0, width, SLAB):
            slab, squares = centred[start : start + SLAB], 0.0
            for j in range(len(slab)):
                squares += slab[j] ** 2
                fourths += slab[j] ** 4
            longest = max(longest, squares)
        # The fourth powers bound the largest value, and unlike a maximum they vectorise.
        step = max(math.sqrt(longest) / _LENGTH, fourths**0.25 / 32_767, 1e-30)
        inverse, length, error = 1 / step, 0.0, 0.0
        for j in range(width):
            exact = centred[j] * inverse
            rounded = np.rint(exact)
            integers[j] = np.int16(np.int32(rounded))
            length += rounded**2
            error += (exact - rounded) ** 2
        for pair in range(len(paired)):
            groups[i // GROUP, pair, i % GROUP] = paired[pair]
        steps[i] = step * math.sqrt(2 * (1 - share))
        floors[i] = step**2 * (length * kept - 2 * error / share) - UNDERFLOW


@inlined
def fill_tile(
    tile: Floats, shape: tuple[int, int], a: Any, first_a: int, b: Any, first_b: int
) -> None:
    """The scores of two panels' rows from these first ones on, in at least `shape` of the tile."""
    for pair in range(0, a.values.shape[1], SLAB // 2):
        for column in range(0, shape[1], _VECTORS * _LANES):
            for line in range(0, shape[0], _ROWS):
                i, j = first_a + line, first_b + column
                _score_block(
                    tile[line:, column:],
                    a.values[i // GROUP, pair : pair + SLAB // 2, i % GROUP :],
                    b.values[j // GROUP :, pair:, j % GROUP :],
                    (a.floors[i:], a.steps[i:], b.floors[j:], b.steps[j:]),
                    pair == 0,
                )


def _multiply_add(builder: Any, sums: Any, a: Any, b: Any) -> Any:
    """To each 32-bit sum, add the products of two pairs of 16-bit integers."""
    if _HAS_VNNI:
        kind = ir.FunctionType(sums.type, [sums.type] * 3)
        return builder.asm(kind, "vpdpwssd $3, $2, $0", "=v,0,v,v", [sums, a, b], False)
    halves = [builder.bitcast(each, ir.VectorType(ir.IntType(16), 2 * _LANES)) for each in (a, b)]
    return builder.add(sums, call(builder, "llvm.x86.avx2.pmadd.wd", sums.type, *halves))


def _emit_block(typing: Any, out: Any, left: Any, right: Any, factors: Any, is_first: Any) -> Any:
    """Take one slab's products from the scores so far or, for the first, from the rows' floors."""
    words, floats = ir.VectorType(ir.IntType(32), _LANES), ir.VectorType(ir.FloatType(), _LANES)
    places = [(row, part) for row in range(_ROWS) for part in range(_VECTORS)]

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def view(kind: Any, value: Any) -> Any:
            return context.make_array(kind)(context, builder, value)

        def at(data: Any, *terms: Any) -> Any:
            for term in terms:
                data = builder.gep(data, [ir.IntType(64)(term) if isinstance(term, int) else term])
            return data

        def vector(data: Any, kind: Any) -> Any:
            return builder.load(builder.bitcast(data, kind.as_pointer()), align=4)

        def times(value: Any, count: int) -> Any:
            return builder.mul(value, value.type(count))

        tile, rows, groups = view(out, args[0]), view(left, args[1]), view(right, args[2])
        pairs = builder.extract_value(rows.shape, 0)
        line_length, group_length = (
            builder.sdiv(builder.extract_value(each.strides, 0), pairs.type(4))
            for each in (tile, groups)
        )
        sums = {place: cgutils.alloca_once_value(builder, words(None)) for place in places}
        with cgutils.for_range(builder, pairs) as loop:
            offset = times(loop.index, GROUP)
            others = [
                vector(at(groups.data, times(group_length, group), offset, lane), words)
                for group, lane in (divmod(part * _LANES, GROUP) for part in range(_VECTORS))
            ]
            for row in range(_ROWS):
                own = broadcast(builder, builder.load(at(rows.data, offset, row)), _LANES)
                for part, other in enumerate(others):
                    added = _multiply_add(builder, builder.load(sums[row, part]), own, other)
                    builder.store(added, sums[row, part])

        floors_a, steps_a, floors_b, steps_b = (
            view(factors.dtype, each).data for each in cgutils.unpack_tuple(builder, args[3])
        )
        for row, part in places:
            product = builder.sitofp(builder.load(sums[row, part]), floats)
            product = builder.fmul(
                product, broadcast(builder, builder.load(at(steps_a, row)), _LANES)
            )
            product = builder.fmul(product, vector(at(steps_b, part * _LANES), floats))
            floor = broadcast(builder, builder.load(at(floors_a, row)), _LANES)
            floor = builder.fadd(floor, vector(at(floors_b, part * _LANES), floats))
            target = at(tile.data, times(line_length, row), part * _LANES)
            so_far = builder.select(args[4], floor, vector(target, floats))
            builder.store(
                builder.fsub(so_far, product), builder.bitcast(target, floats.as_pointer()), align=4
            )

    return types.none(out, left, right, factors, is_first), generate


_score_block = cast(Callable[..., Any], intrinsic(_emit_block))
