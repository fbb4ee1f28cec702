"""Letting a Dask worker reuse the memory that it has freed.

Dask's nanny tells glibc to hand memory back at once, so every temporary array is mapped and faulted
in afresh.
"""

import ctypes
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_DEFAULT_MMAP_THRESHOLD = 2**17


@contextmanager
def reusing_memory() -> Iterator[None]:
    """For a while, the thresholds that glibc settles on when it is left to itself."""
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if sys.platform != "linux" or not trim.isdigit() or platform.libc_ver()[0] != "glibc":
        yield
        return
    _set_thresholds(trim=2**26, mmap=2**25)
    try:
        yield
    finally:
        mmap = os.environ.get("MALLOC_MMAP_THRESHOLD_", _DEFAULT_MMAP_THRESHOLD)
        _set_thresholds(int(trim), int(mmap))


def _set_thresholds(trim: int, mmap: int) -> None:
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_TRIM_THRESHOLD, trim)
    libc.mallopt(_M_MMAP_THRESHOLD, mmap)
