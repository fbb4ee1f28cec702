"""safetensors, and PyTorch files loaded as weights only."""

import json
import pickle
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from embedgeom.ingest.arrays import SAVE_AGAIN, Reopened, to_numpy
from embedgeom.ingest.contents import Bundle, Request, Sliceable
from embedgeom.ingest.formats.nested import flattened
from embedgeom.ingest.formats.numpy import RawArray
from embedgeom.ingest.paths import local_copy, open_binary
from embedgeom.ingest.source import BLOCK_VALUES
from embedgeom.schemas.errors import InputError
from embedgeom.storage.urls import redacted

_TYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "C64": "complex64",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_MOST_HEADER_BYTES = 10**8


def read_safetensors(request: Request) -> Bundle:
    """By byte range, where the format's library would download the file and refuse float8."""
    import ml_dtypes  # noqa: F401  Importing it teaches NumPy the short floats.

    with open_binary(request.url, block_size=2**16) as file:
        size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(min(size, _MOST_HEADER_BYTES)))
    arrays: dict[str, Sliceable] = {}
    # The format has no text arrays, so ids are saved as JSON in its metadata.
    for name, text in (header.pop("__metadata__", None) or {}).items():
        with suppress(ValueError):
            if isinstance(listed := json.loads(text), list):
                arrays |= flattened(listed, name)
    for name, tensor in sorted(header.items(), key=lambda entry: entry[1]["data_offsets"]):
        start, dtype = 8 + size + tensor["data_offsets"][0], np.dtype(_TYPES[tensor["dtype"]])
        arrays[name] = RawArray(request.url, start, tuple(tensor["shape"]), False, dtype)
    return Bundle(arrays)


def read_torch(request: Request) -> Bundle:
    arrays: dict[str, Sliceable] = {}
    for name, values in _torch_arrays(request.url).items():
        if np.prod(values.shape) > BLOCK_VALUES and _can_be_mapped(request.url):
            opened = partial(_torch_tensor, request.url, name)
            arrays[name] = Reopened(opened, tuple(values.shape), to_numpy(values[:1]).dtype)
        else:
            arrays[name] = np.array(to_numpy(values))
    return Bundle(arrays)


@contextmanager
def _torch_tensor(url: str, name: str) -> Iterator[Any]:
    yield _torch_arrays(url)[name]


def _can_be_mapped(url: str) -> bool:
    return zipfile.is_zipfile(local_copy(url))


def _torch_arrays(url: str) -> dict[str, Any]:
    try:
        import torch
    except ImportError:
        raise InputError(f'{redacted(url)} needs PyTorch: pip install ".[torch]"') from None
    try:
        saved = torch.load(
            local_copy(url), map_location="cpu", weights_only=True, mmap=_can_be_mapped(url)
        )
    except pickle.UnpicklingError:
        raise InputError(
            f"{redacted(url)} holds more than tensors, lists and dictionaries, so loading it could "
            f"run code. {SAVE_AGAIN}"
        ) from None
    return flattened(saved)
