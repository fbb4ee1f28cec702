"""Keeping BLAS to one thread a shard, because the scheduler owns the cores."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any


class _Limit(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        blas = _controller().select(user_api="blas")
        self.libraries = blas.lib_controllers
        # Only leaving it as a context lets another thread set a limit afterwards.
        self.enter_context(blas.limit(limits=1))


_limits: list[_Limit] = []
_lock = threading.Lock()
_threads = 1


def _controller() -> Any:
    import scipy.linalg  # noqa: F401 (SciPy brings a BLAS of its own, which must be loaded first.)

    return _find_libraries(len(sys.modules))


@lru_cache(maxsize=1)
def _find_libraries(n_modules: int) -> Any:
    """The search is slow, and only an import can bring another library."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def set_threads(count: int) -> None:
    """Within `single_threaded`, lend idle cores to a lone shard, or take them back."""
    global _threads
    with _lock:
        if _limits and count != _threads:
            _threads = count
            for library in _limits[-1].libraries:
                library.set_num_threads(count)


@contextmanager
def single_threaded() -> Iterator[None]:
    """Limits unwind in order even when runs overlap in threads."""
    with _lock:
        _limits.append(_Limit())
    try:
        yield
    finally:
        with _lock:
            _limits.pop().close()
