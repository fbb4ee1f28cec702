"""Arithmetic on eight float64 lanes at once. Inside kernels, `+ - * /` work on them.

Many kernels loop over a few dozen values at a time, too few for the compiler to vectorise by
itself. Others solve eight problems at once, one in each lane. LLVM lowers lanes to whatever SIMD
the processor has.
"""

import operator
from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from embedgeom.jobs.kernels.simd.instructions import (
    WORD,
    broadcast,
    call,
    inlined,
    instruction,
    pointer_to,
)

LANES = 8

STRIP = 64
"""The values in a strip: a longer vector, of either precision, for rows of a block."""

_LANE_BITS = ir.IntType(LANES)


class VectorType(types.Type):
    def __init__(self, element: Any, count: int) -> None:
        self.element, self.count = element, count
        super().__init__(f"{element}x{count}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        element = manager.lookup(kind.element).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.count))  # type: ignore[no-untyped-call]


lanes_type = VectorType(types.float64, LANES)


def _same_vectors(a: Any, b: Any) -> Any:
    return a if isinstance(a, VectorType) and a == b else None


def _define_operator(symbols: list[Any], emit: str) -> None:
    for symbol in symbols:
        type_callable(symbol)(lambda _: _same_vectors)
        lower_builtin(symbol, VectorType, VectorType)(
            lambda _, builder, __, args: getattr(builder, emit)(*args, flags=["contract"])
        )


_define_operator([operator.add, operator.iadd], "fadd")
_define_operator([operator.sub, operator.isub], "fsub")
_define_operator([operator.mul, operator.imul], "fmul")
_define_operator([operator.truediv], "fdiv")


def _reader(count: int) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.load(pointer_to(context, builder, signature, args, vector), align=4)

    def read(typing: Any, array: Any, index: Any) -> Any:
        return VectorType(array.dtype, count)(array, index), generate

    return cast(Callable[..., Any], intrinsic(read))


def _write(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], pointer_to(context, builder, signature, args, args[2].type), align=4)

    return types.none(array, index, vector), generate


def _strip_of(typing: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return broadcast(builder, args[0], STRIP)

    return VectorType(value, STRIP)(value), generate


def _gather(typing: Any, array: Any, index: Any, offsets: Any) -> Any:
    # One load a lane, which on many processors is quicker than their instruction for this.
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        first, lanes = pointer_to(context, builder, signature, args, vector.element), vector(None)
        for lane in map(WORD, range(offsets.count)):
            offset = builder.zext(builder.extract_element(args[2], lane), WORD)
            lanes = builder.insert_element(lanes, builder.load(builder.gep(first, [offset])), lane)
        return lanes

    return VectorType(array.dtype, offsets.count)(array, index, offsets), generate


def _prefetch(typing: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, word = pointer_to(context, builder, signature, args, ir.IntType(8)), ir.IntType(32)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, word(0), word(2), word(1))

    return types.none(array, index), generate


# Each takes an array and the index of the vector's first value.
read, read_strip = _reader(LANES), _reader(STRIP)
write = cast(Callable[..., Any], intrinsic(_write))
gather = cast(Callable[..., Any], intrinsic(_gather))
prefetch = cast(Callable[..., Any], intrinsic(_prefetch))
strip_of = cast(Callable[..., Any], intrinsic(_strip_of))


@inlined
def padded(count: int) -> int:
    """Up to a whole number of lanes."""
    return (count + LANES - 1) & -LANES


@inlined
def reread(array: Any, index: Any) -> Any:
    """`read`, for lanes of which some will be written back unchanged.

    The compiler would turn that into a masked store, which on some processors is very slow.
    """
    return read(array, index) + splat(0.0)


@instruction(lanes_type(types.float64))
def splat(builder: Any, value: Any) -> Any:
    """One value in every lane."""
    return broadcast(builder, value, LANES)


@instruction(lanes_type(lanes_type, lanes_type))
def minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@instruction(lanes_type(lanes_type, lanes_type))
def maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@instruction(types.int64(lanes_type, lanes_type))
def below(builder: Any, a: Any, b: Any) -> Any:
    """A bit for each lane in which a < b."""
    return builder.zext(builder.bitcast(builder.fcmp_ordered("<", a, b), _LANE_BITS), WORD)


@instruction(lanes_type(types.int64, lanes_type, lanes_type))
def choose(builder: Any, bits: Any, a: Any, b: Any) -> Any:
    """`a` in the lanes whose bit is set, `b` in the others."""
    mask = builder.bitcast(builder.trunc(bits, _LANE_BITS), ir.VectorType(ir.IntType(1), LANES))
    return builder.select(mask, a, b)


@instruction(types.float64(lanes_type))
def smallest(builder: Any, lanes: Any) -> Any:
    name = f"llvm.vector.reduce.fmin.v{LANES}f64"
    return call(builder, name, ir.DoubleType(), lanes, fastmath=("nnan", "nsz"))


@instruction(lanes_type(lanes_type))
def square_root(builder: Any, a: Any) -> Any:
    return call(builder, f"llvm.sqrt.v{LANES}f64", a.type, a)


@instruction(lanes_type(lanes_type, lanes_type))
def with_sign_of(builder: Any, size: Any, sign: Any) -> Any:
    return call(builder, f"llvm.copysign.v{LANES}f64", size.type, size, sign)


@instruction(types.float64(lanes_type))
def total(builder: Any, a: Any) -> Any:
    name, zero = f"llvm.vector.reduce.fadd.v{LANES}f64", ir.DoubleType()(0)
    return call(builder, name, ir.DoubleType(), zero, a, fastmath=("reassoc", "nsz"))
