"""How every Numba kernel is compiled."""

import inspect
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

from numba import njit

from embedgeom.jobs.kernels.machine_code import config, folder_name, root

_lock = threading.Lock()


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    return _compiled(function)


def vector_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A kernel whose sums may be reordered, which lets them use SIMD."""
    return _compiled(function, fastmath={"reassoc", "contract", "nsz"})


def _compiled[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    # Serial and without the GIL, because the scheduler owns the cores.
    options |= {"nogil": True, "error_model": "numpy"}
    with _lock:
        if (cache := root()) is None:
            return cast(Function, njit(**options)(function))
        # Numba reads this setting once for each function, as it is decorated.
        others = config.CACHE_DIR
        config.CACHE_DIR = str(cache / folder_name(Path(inspect.getfile(function))))
        try:
            return cast(Function, njit(cache=True, **options)(function))
        finally:
            config.CACHE_DIR = others
