"""Finding GPUs, and working on one. Nothing here imports CUDA on a machine that has none."""

import os
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any

# The second is the driver's under the Windows Subsystem for Linux.
DRIVER_FILES = ("/dev/nvidiactl", "/dev/dxg")

INSTALL = 'pip install ".[cuda12]" or ".[cuda13]"'


class NoCard(Exception):
    """Its message says why no GPU can be used."""


@dataclass(frozen=True)
class Card:
    name: str
    free_memory: int

    def __str__(self) -> str:
        return f"{self.name}, {self.free_memory / 1e9:.0f}GB free"


def count() -> int:
    """The cards that this process can see. It creates no context, so workers can still choose."""
    if not any(map(os.path.exists, DRIVER_FILES)):
        raise NoCard("this machine has no NVIDIA driver")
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
        (cupy.eye(2) @ cupy.eye(2)).sum().get()
        release()
        name = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())["name"]
        return Card(name.decode(), cupy.cuda.runtime.memGetInfo()[0])
    except Exception as error:  # A missing library, an old driver and a full card all differ.
        raise NoCard(_first_line(error)) from None


def release() -> None:
    """Hand the memory of dead arrays back to the driver."""
    _cupy().get_default_memory_pool().free_all_blocks()


def raising_errors() -> AbstractContextManager[Any]:
    """Without this, CuPy's linear algebra fails in silence."""
    state: AbstractContextManager[Any] = import_module("cupyx").errstate(linalg="raise")
    return state


def _cupy() -> Any:
    if find_spec("cupy") is None:
        raise NoCard(f"CuPy is not installed: {INSTALL}")
    try:
        return import_module("cupy")
    except ImportError as error:
        raise NoCard(f"CuPy does not load: {_first_line(error)}") from None


def _first_line(error: Exception) -> str:
    lines = (line.strip(" =.") for line in str(error).splitlines())
    return next(filter(None, lines), type(error).__name__)
