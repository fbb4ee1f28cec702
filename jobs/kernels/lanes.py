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
    call,
    instruction,
    lanes_type,
    pointer_to,
)


def _define_operator(symbols: list[Any], emit: str) -> None:
    for symbol in symbols:
        type_callable(symbol)(lambda _: lambda a, b: lanes_type if a == b == lanes_type else None)
        lower_builtin(symbol, lanes_type, lanes_type)(
            lambda _, builder, __, args: getattr(builder, emit)(*args, flags=["contract"])
        )


_define_operator([operator.add, operator.iadd], "fadd")
_define_operator([operator.sub, operator.isub], "fsub")
_define_operator([operator.mul, operator.imul], "fmul")
_define_operator([operator.truediv], "fdiv")


def _read(typing: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(pointer_to(context, builder, signature, args, LANE_VECTOR), align=8)

    return lanes_type(array, index), generate


def _write(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], pointer_to(context, builder, signature, args, LANE_VECTOR), align=8)

    return types.none(array, index, lanes), generate


read = cast(Callable[..., Any], intrinsic(_read))
"""`read(array, index)`: the eight values from `array[index]` on."""
write = cast(Callable[..., Any], intrinsic(_write))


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
