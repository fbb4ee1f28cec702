"""Where torch runs."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from embedgeom.schemas.errors import InputError


def torch_device(device: str) -> torch.device:
    """The device for `auto`, `cpu` or `gpu`."""
    if device == "cpu" or (device == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise InputError("torch finds no GPU. Install its CUDA build, or use the CPU.")
    # Convolutions would otherwise round to 10 bits, and a GPU's vectors differ from a CPU's.
    torch.backends.cudnn.allow_tf32 = False
    return torch.device("cuda")


@contextmanager
def one_thread() -> Iterator[None]:
    """For tiny operations, on which torch's threads only wait for each other."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def placed(tensor: torch.Tensor, device: torch.device, dtype: torch.dtype) -> torch.Tensor:
    """An input for a model whose weights are there, and of that type."""
    return tensor.to(device, dtype if tensor.is_floating_point() else None)
