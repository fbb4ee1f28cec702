"""How every Numba kernel is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])

# Serial and without the GIL, because the scheduler owns the cores.
_OPTIONS: dict[str, Any] = {"cache": True, "nogil": True, "error_model": "numpy"}


def kernel(function: Function) -> Function:
    return cast(Function, njit(**_OPTIONS)(function))


def vector_kernel(function: Function) -> Function:
    """A kernel whose sums may be reordered, which lets them use SIMD."""
    return cast(Function, njit(fastmath={"reassoc", "contract", "nsz"}, **_OPTIONS)(function))
