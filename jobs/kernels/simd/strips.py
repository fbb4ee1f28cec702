"""Strips: vectors of either precision, as long as a tuple that the caller passes for its length."""

from collections.abc import Callable
from typing import Any, cast

from numba.extending import intrinsic

from embedgeom.jobs.kernels.simd.instructions import broadcast, pointer_to
from embedgeom.jobs.kernels.simd.lanes import VectorType


def _read_strip(typing: Any, array: Any, index: Any, like: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.load(pointer_to(context, builder, signature, args, vector), align=4)

    return VectorType(array.dtype, len(like))(array, index, like), generate


def _strip_of(typing: Any, value: Any, like: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return broadcast(builder, args[0], len(like))

    return VectorType(value, len(like))(value, like), generate


read_strip = cast(Callable[..., Any], intrinsic(_read_strip))
strip_of = cast(Callable[..., Any], intrinsic(_strip_of))
