"""The optional packages that encoders and alignment need."""

from importlib.util import find_spec
from typing import Literal

from embedgeom.schemas.errors import InputError

Extra = Literal["torch", "transformers", "onnx"]

PACKAGES: dict[Extra, tuple[str, ...]] = {
    "torch": ("torch",),
    "transformers": ("torch", "transformers"),
    "onnx": ("onnxruntime",),
}


def require(extra: Extra, needed_by: str, *also: str) -> None:
    """Say how to install `extra` if it is missing. Imports nothing."""
    if missing := [package for package in (*PACKAGES[extra], *also) if find_spec(package) is None]:
        raise InputError(
            f"{needed_by} needs {' and '.join(missing)}. "
            f'In your clone of embedgeom, run: pip install ".[{extra}]"'
        )
