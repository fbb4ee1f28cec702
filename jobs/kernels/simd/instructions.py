"""Machine instructions that Numba does not offer, and the means to define more.

They work only inside kernels, where they are called without `builder`.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from embedgeom.jobs.kernels.types import Floats

WORD_BITS = 64
_CACHE_LINE = 64

UNDERFLOW = 1e-35
"""More than a float32 score can lose to values that are too small to hold."""

_BARE: dict[str, Any] = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
WORD = ir.IntType(64)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """A part of a kernel. It may not allocate, and in return counts no references to arrays."""
    return cast(Function, njit(forceinline=True, error_model="numpy", **_BARE)(function))


def aligned(shape: int | tuple[int, ...], dtype: Any = np.float64) -> Floats:
    """An empty array in which no group of lanes straddles two cache lines."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    padded = np.empty(size + _CACHE_LINE, np.uint8)
    skip = -padded.ctypes.data % _CACHE_LINE
    values: Floats = padded[skip : skip + size].view(dtype).reshape(shape)
    return values


def instruction(signature: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def define(emit: Callable[..., Any]) -> Callable[..., Any]:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return emit(builder, *values)

        return cast(Callable[..., Any], intrinsic(wraps(emit)(lambda *_: (signature, generate))))

    return define


def call(builder: Any, name: str, result: Any, *operands: Any, **options: Any) -> Any:
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, operands, **options)


def broadcast(builder: Any, value: Any, count: int) -> Any:
    undefined = ir.VectorType(value.type, count)(ir.Undefined)
    first = builder.insert_element(undefined, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), count)(None))


def pointer_to(
    context: Any, builder: Any, signature: Any, args: Any, vector: Any, at: int = 0
) -> Any:
    """A pointer to the vector at `args[at][args[at + 1]]`. Missing indices are 0."""
    kind, index_kind = signature.args[at : at + 2]
    indices = [(args[at + 1], index_kind)]
    if isinstance(index_kind, types.BaseTuple):
        kinds: Any = index_kind
        indices = list(zip(cgutils.unpack_tuple(builder, args[at + 1]), kinds, strict=True))
    place = [context.cast(builder, *index, types.intp) for index in indices]
    place += [WORD(0)] * (kind.ndim - len(place))
    array = context.make_array(kind)(context, builder, args[at])
    item = cgutils.get_item_pointer(context, builder, kind, array, place)
    return builder.bitcast(item, vector.as_pointer())


@inlined
def words_for(count: int) -> int:
    return (count + 63) >> 6


@inlined
def bit(index: int) -> int:
    """The bit that stands for `index` within its word, which is word `index >> 6`."""
    return 1 << (index & 63)


@instruction(types.int64(types.int64))
def lowest_bit(builder: Any, word: Any) -> Any:
    """The position of the lowest set bit of a word that has one."""
    return call(builder, "llvm.cttz.i64", WORD, word, ir.IntType(1)(1))


@instruction(types.int64(types.int64))
def bit_length(builder: Any, word: Any) -> Any:
    zeros = call(builder, "llvm.ctlz.i64", WORD, word, ir.IntType(1)(0))
    return builder.sub(WORD(WORD_BITS), zeros)


@instruction(types.int64(types.int64))
def without_lowest_bit(builder: Any, word: Any) -> Any:
    return builder.and_(word, builder.sub(word, WORD(1)))


def _scores_below(typing: Any, tile: Any, index: Any, bounds: Any, first: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(ir.FloatType(), WORD_BITS)
        scores = builder.load(pointer_to(context, builder, signature, args, vector), align=4)
        if isinstance(bounds, types.Array):
            limits = builder.load(pointer_to(context, builder, signature, args, vector, 2), align=4)
        else:
            limits = broadcast(builder, args[2], WORD_BITS)
        return builder.bitcast(builder.fcmp_ordered("<", scores, limits), WORD)

    return types.int64(tile, index, bounds, first), generate


scores_below = cast(Callable[..., Any], intrinsic(_scores_below))
"""A bit for each of 64 float32 from `tile[index]` that is below its bound from `bounds[first]`.

`bounds` may also be one number, for all of them.
"""
