"""Arithmetic on eight float64 lanes, so that a plain algorithm solves eight problems at once.

The lanes are an array's last axis. Inside kernels, `+ - * /` work on them.
"""

import operator
from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, type_callable

from embedgeom.jobs.kernels.instructions import (
    LANE_VECTOR,
    LANES,
    VectorType,
    broadcast,
    call,
    instruction,
    lanes_type,
    pointer_to,
)

STRIP = 64
"""The values in a strip: a longer vector, of either precision, for rows of a block."""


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


def _prefetch(typing: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, word = pointer_to(context, builder, signature, args, ir.IntType(8)), ir.IntType(32)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, word(0), word(2), word(1))

    return types.none(array, index), generate


# Each takes an array and the index of the vector's first value.
read, read_strip = _reader(LANES), _reader(STRIP)
write = cast(Callable[..., Any], intrinsic(_write))
prefetch = cast(Callable[..., Any], intrinsic(_prefetch))
strip_of = cast(Callable[..., Any], intrinsic(_strip_of))


@instruction(lanes_type(lanes_type))
def square_root(builder: Any, a: Any) -> Any:
    return call(builder, f"llvm.sqrt.v{LANES}f64", LANE_VECTOR, a)


@instruction(lanes_type(lanes_type, lanes_type))
def with_sign_of(builder: Any, size: Any, sign: Any) -> Any:
    return call(builder, f"llvm.copysign.v{LANES}f64", LANE_VECTOR, size, sign)


@instruction(types.float64(lanes_type))
def total(builder: Any, a: Any) -> Any:
    name, zero = f"llvm.vector.reduce.fadd.v{LANES}f64", ir.DoubleType()(0)
    return call(builder, name, ir.DoubleType(), zero, a, fastmath=("reassoc", "nsz"))
