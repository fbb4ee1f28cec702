"""Keeping BLAS to one thread a shard, because the scheduler owns the cores."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

_limits: list[ExitStack] = []
_lock = threading.Lock()
_threads = 1


@cache
def _controller() -> Any:
    import scipy.linalg  # noqa: F401 (SciPy brings a BLAS of its own, which must be loaded first.)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def set_threads(count: int) -> None:
    """Within `single_threaded`, lend idle cores to a lone shard, or take them back."""
    global _threads
    with _lock:
        if _limits and count != _threads:
            _threads = count
            for library in _controller().select(user_api="blas").lib_controllers:
                library.set_num_threads(count)


@contextmanager
def single_threaded() -> Iterator[None]:
    """Limits unwind in order even when runs overlap in threads."""
    with _lock:
        # Only leaving it as a context lets another thread set a limit afterwards.
        _limits.append(ExitStack())
        _limits[-1].enter_context(_controller().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            _limits.pop().close()
