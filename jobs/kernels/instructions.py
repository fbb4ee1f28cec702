"""Machine instructions that Numba does not offer: bit scans, and eight float64 lanes at once.

The graph kernels loop over a few dozen values at a time, too few for the compiler to vectorise
by itself. LLVM lowers these to whatever SIMD the processor has. They work only inside kernels,
where they are called without `builder`.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic, models, register_model

from embedgeom.jobs.kernels.compiled import Function
from embedgeom.jobs.kernels.types import Floats

LANES = 8

_BARE: dict[str, Any] = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_LANE_BITS = ir.IntType(LANES)
_WORD = ir.IntType(64)

_array = types.float64[::1]


def inlined(function: Function) -> Function:
    """A part of a kernel. It may not allocate, and in return counts no references to arrays."""
    return cast(Function, njit(forceinline=True, error_model="numpy", **_BARE)(function))


def aligned(size: int) -> Floats:
    """An empty array in which no group of lanes straddles two cache lines."""
    padded = np.empty(size + LANES)
    skip = -padded.ctypes.data // padded.itemsize % LANES
    return padded[skip : skip + size]


class _LanesType(types.Type):
    pass


_lanes = _LanesType("float64x8")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _instruction(signature: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def define(emit: Callable[..., Any]) -> Callable[..., Any]:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            operands = [
                context.make_array(kind)(context, builder, value).data if kind == _array else value
                for kind, value in zip(signature.args, values, strict=True)
            ]
            return emit(builder, *operands)

        return cast(Callable[..., Any], intrinsic(wraps(emit)(lambda *_: (signature, generate))))

    return define


def _call(builder: Any, name: str, result: Any, *operands: Any, **options: Any) -> Any:
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    function = get_or_insert_function(builder.module, signature, name)
    return builder.call(function, operands, **options)


def _address(builder: Any, values: Any, at: Any) -> Any:
    return builder.bitcast(builder.gep(values, [at]), _VECTOR.as_pointer())


@_instruction(types.int64(types.int64))
def lowest_bit(builder: Any, word: Any) -> Any:
    """The position of the lowest set bit of a word that has one."""
    return _call(builder, "llvm.cttz.i64", _WORD, word, ir.IntType(1)(1))


@_instruction(types.int64(types.int64))
def without_lowest_bit(builder: Any, word: Any) -> Any:
    return builder.and_(word, builder.sub(word, _WORD(1)))


@_instruction(_lanes(_array, types.int64))
def load(builder: Any, values: Any, at: Any) -> Any:
    return builder.load(_address(builder, values, at), align=8)


@_instruction(types.none(_array, types.int64, _lanes))
def store(builder: Any, values: Any, at: Any, lanes: Any) -> Any:
    builder.store(lanes, _address(builder, values, at), align=8)


@_instruction(_lanes(types.float64))
def splat(builder: Any, value: Any) -> Any:
    """One value in every lane."""
    first = builder.insert_element(_VECTOR(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


@_instruction(_lanes(_lanes, _lanes))
def add(builder: Any, a: Any, b: Any) -> Any:
    return builder.fadd(a, b)


@_instruction(_lanes(_lanes, _lanes))
def minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@_instruction(types.int64(_lanes, _lanes))
def below(builder: Any, a: Any, b: Any) -> Any:
    """A bit for each lane in which a < b."""
    return builder.zext(builder.bitcast(builder.fcmp_ordered("<", a, b), _LANE_BITS), _WORD)


@_instruction(_lanes(types.int64, _lanes, _lanes))
def choose(builder: Any, bits: Any, a: Any, b: Any) -> Any:
    """`a` in the lanes whose bit is set, `b` in the others."""
    mask = builder.bitcast(builder.trunc(bits, _LANE_BITS), ir.VectorType(ir.IntType(1), LANES))
    return builder.select(mask, a, b)


@_instruction(types.float64(_lanes))
def smallest(builder: Any, lanes: Any) -> Any:
    name = f"llvm.vector.reduce.fmin.v{LANES}f64"
    return _call(builder, name, ir.DoubleType(), lanes, fastmath=("nnan", "nsz"))
