"""Finding GPUs, and working on one. Nothing here imports CUDA on a machine that has none."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

# The second is the driver's under the Windows Subsystem for Linux.
DRIVER_FILES = ("/dev/nvidiactl", "/dev/dxg")

INSTALL = 'pip install ".[cuda12]" or ".[cuda13]"'

SLOTS = 4
"""Shards on a card at once: enough that some read and write while another computes."""

# Only CuPy's own allocator raises MemoryError. A library that cannot make its handle says less.
_NO_MEMORY = re.compile(
    "ALLOC_FAILED|OUT_OF_MEMORY|MemoryAllocation|CUBLAS_STATUS_NOT_INITIALIZED"
    "|CUSOLVER_STATUS_INTERNAL_ERROR"
)

_slots = threading.Semaphore(SLOTS)


class NoCard(Exception):
    """Its message says why no GPU can be used."""


@dataclass(frozen=True)
class Card:
    name: str
    free_memory: int

    def __str__(self) -> str:
        return f"{self.name}, {self.free_memory / 1e9:.0f}GB free"


def check_installed() -> None:
    """As much as can be told without loading CUDA, which takes longer than a small study."""
    if not any(map(os.path.exists, DRIVER_FILES)):
        raise NoCard("this machine has no NVIDIA driver")
    if find_spec("cupy") is None:
        raise NoCard(f"CuPy is not installed: {INSTALL}")


def count() -> int:
    """The cards that this process can see. It creates no context, so workers can still choose."""
    check_installed()
    try:
        found: int = _cupy().cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise NoCard(_first_line(error)) from None
    if not found:
        raise NoCard("no card is visible")
    return found


def first() -> Card:
    """This process's card, once it has compiled and run something."""
    cupy = _cupy()
    try:
        with working():
            (cupy.eye(2) @ cupy.eye(2)).get()
        name = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())["name"]
        return Card(name.decode(), cupy.cuda.runtime.memGetInfo()[0])
    except Exception as error:  # A missing library, an old driver and a full card all differ.
        raise NoCard(_first_line(error)) from None


def release() -> None:
    """Hand the memory of dead arrays back to the driver."""
    _cupy().get_default_memory_pool().free_all_blocks()


@contextmanager
def working() -> Iterator[None]:
    """A turn on the card. When it ends, all that the thread queued there is done."""
    cupy = _cupy()
    with (
        _slots,
        # On the default stream, threads would run one after another.
        _stream(cupy, threading.get_ident()),
        # Loading cuDF swaps the process's allocator for one without a pool.
        cupy.cuda.using_allocator(cupy.get_default_memory_pool().malloc),
        # Or CuPy's linear algebra would fail in silence.
        import_module("cupyx").errstate(linalg="raise"),
    ):
        try:
            yield
        except RuntimeError as error:
            if _NO_MEMORY.search(str(error)):
                raise MemoryError(str(error)) from error
            raise
        finally:
            finish_queued()


def finish_queued() -> None:
    _cupy().cuda.get_current_stream().synchronize()


@cache
def _stream(cupy: Any, thread: int) -> Any:
    return cupy.cuda.Stream(non_blocking=True)


def _cupy() -> Any:
    try:
        return import_module("cupy")
    except ImportError as error:
        raise NoCard(f"CuPy does not load: {_first_line(error)}") from None


def _first_line(error: Exception) -> str:
    lines = (line.strip(" =.") for line in str(error).splitlines())
    return next(filter(None, lines), type(error).__name__)
