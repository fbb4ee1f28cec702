"""safetensors, and PyTorch files loaded as weights only."""

import pickle
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from embedgeom.ingest.arrays import SAVE_AGAIN, Reopened, Sliceable, to_numpy
from embedgeom.ingest.containers import choose, flattened
from embedgeom.ingest.contents import Array, Request
from embedgeom.ingest.paths import local_copy
from embedgeom.ingest.source import BLOCK_VALUES
from embedgeom.schemas.errors import InputError
from embedgeom.storage.urls import redacted


def read_safetensors(request: Request) -> Array:
    arrays: dict[str, Sliceable] = {}
    with _safetensors(request.url) as file:
        for name in file.offset_keys():
            tensor = file.get_slice(name)
            # Only whether the type is real matters here; a read has the true one.
            dtype = np.dtype(np.complex64 if tensor.get_dtype().startswith("C") else np.float32)
            opened = partial(_safetensor, request.url, name)
            arrays[name] = Reopened(opened, tuple(tensor.get_shape()), dtype)
    return choose(arrays, request)


def read_torch(request: Request) -> Array:
    arrays: dict[str, Sliceable] = {}
    for name, values in _torch_arrays(request.url).items():
        if np.prod(values.shape) > BLOCK_VALUES and _can_be_mapped(request.url):
            opened = partial(_torch_tensor, request.url, name)
            arrays[name] = Reopened(opened, tuple(values.shape), to_numpy(values[:1]).dtype)
        else:
            arrays[name] = np.array(to_numpy(values))
    return choose(arrays, request)


def _safetensors(url: str) -> Any:
    import ml_dtypes  # noqa: F401  Importing it teaches NumPy bfloat16.
    from safetensors import safe_open

    return safe_open(local_copy(url), framework="numpy")


@contextmanager
def _safetensor(url: str, name: str) -> Iterator[Any]:
    with _safetensors(url) as file:
        yield file.get_slice(name)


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
