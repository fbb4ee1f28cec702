"""A strict stand-in for CuPy. NumPy does the sums, and what CuPy refuses is refused here too.

Its arrays never turn into NumPy's unasked, and do not mix with them. It has only the functions
listed below, each of which CuPy has. New arrays are filled with rubbish.
"""

import operator
import os
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import kernels_on_host
import numpy as np
from kernels_on_host import RawModule  # noqa: F401
from numpy import bool_, finfo, float16, float32, float64, inf, int32, int64, nan  # noqa: F401

__version__ = "stand-in"

FUNCTIONS = """
    abs add all any arange arctan2 argmax argmin argpartition argsort ascontiguousarray clip
    concatenate copysign copyto count_nonzero cumsum diag diagonal divide dot einsum exp eye
    full full_like hstack hypot isfinite isnan log log10 matmul max maximum mean min minimum
    multiply ones ones_like outer round sign sort sqrt square stack subtract sum swapaxes
    take_along_axis tensordot trace var vdot vstack where zeros zeros_like
""".split()  # noqa: SIM905
LINALG = "cholesky eigh eigvalsh inv lstsq norm qr slogdet solve svd".split()  # noqa: SIM905
METHODS = """
    all any argmax argmin astype clip copy diagonal dot fill max mean min partition ravel reshape
    std sum swapaxes trace transpose var view
""".split()  # noqa: SIM905

card = SimpleNamespace(free=8 * 10**9, largest_array=float("inf"), refusals=0, uploaded=0)
"""What tests may set and read."""


class OutOfMemoryError(MemoryError):
    pass


class ndarray:
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, values):
        self._values = values = np.asarray(values)
        if values.base is None and values.nbytes > card.largest_array:
            card.refusals += 1
            raise OutOfMemoryError(f"Out of memory allocating {values.nbytes} bytes")

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    def __getattr__(self, name):
        if name in METHODS:
            return _strict(getattr(self._values, name))
        if name in ("shape", "dtype", "ndim", "size", "nbytes", "itemsize", "flags", "T", "mT"):
            return _wrap(getattr(self._values, name))
        raise AttributeError(name)

    @property
    def data(self):
        return SimpleNamespace(ptr=self._values.ctypes.data)

    def get(self):
        return self._values.copy(order="C")

    def item(self):
        return self._values.item()

    def __len__(self):
        return len(self._values)

    def __bool__(self):
        return bool(self._values)

    def __int__(self):
        return int(self._values)

    def __float__(self):
        return float(self._values)

    def __getitem__(self, key):
        return ndarray(self._values[_index(key)])

    def __setitem__(self, key, value):
        self._values[_index(key)] = _unwrap(value)


def _index(key):
    """CuPy takes an index from either side."""
    return tuple(map(_index, key)) if isinstance(key, tuple) else getattr(key, "_values", key)


def _unwrap(value):
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, list | tuple):
        return type(value)(map(_unwrap, value))
    return value._values if isinstance(value, ndarray) else value


def _wrap(value):
    if isinstance(value, tuple):
        return tuple(map(_wrap, value))
    return ndarray(value) if isinstance(value, np.ndarray | np.generic) else value


def _strict(function):
    def call(*args, **kwargs):
        if kwargs.keys() & {"where", "initial"}:
            raise TypeError("CuPy's functions take neither `where` nor `initial`.")
        return _wrap(function(*_unwrap(args), **{k: _unwrap(v) for k, v in kwargs.items()}))

    return call


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or"):
    _operation = getattr(operator, f"__{_name}__")
    setattr(ndarray, f"__{_name}__", _strict(_operation))
    setattr(ndarray, f"__r{_name}__", _strict(lambda a, b, operation=_operation: operation(b, a)))
    setattr(ndarray, f"__i{_name}__", _strict(getattr(operator, f"__i{_name}__")))
for _name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert"):
    setattr(ndarray, f"__{_name}__", _strict(getattr(operator, _name)))

globals().update({name: _strict(getattr(np, name)) for name in FUNCTIONS})
linalg = SimpleNamespace(
    LinAlgError=np.linalg.LinAlgError,
    **{name: _strict(getattr(np.linalg, name)) for name in LINALG},
)


def asarray(values, dtype=None):
    if isinstance(values, ndarray):
        return values.astype(dtype or values.dtype, copy=False)
    copy = np.array(values, dtype)
    card.uploaded += copy.nbytes
    return ndarray(copy)


def empty(shape, dtype=float):
    return ndarray(np.full(shape, np.nan if np.dtype(dtype).kind == "f" else 77, dtype))


def empty_like(values):
    return empty(values.shape, values.dtype)


def get_default_memory_pool():
    return SimpleNamespace(free_all_blocks=lambda: None, malloc="pooled")


class _Thread(threading.local):
    stream = allocator = None


current = _Thread()


class Stream:
    def __init__(self, *, non_blocking):
        assert non_blocking

    def __enter__(self):
        current.stream = self

    def __exit__(self, *error):
        current.stream = None

    def synchronize(self):
        pass


@contextmanager
def using_allocator(allocator):
    current.allocator = allocator
    try:
        yield
    finally:
        current.allocator = None


def _count_devices():
    if not (visible := os.environ.get("CUDA_VISIBLE_DEVICES", "0")):
        raise RuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
    return len(visible.split(","))


cuda = SimpleNamespace(
    Stream=Stream,
    get_current_stream=lambda: current.stream,
    using_allocator=using_allocator,
    cublas=kernels_on_host,
    get_cublas_handle=lambda: 1,
    runtime=SimpleNamespace(
        CUDA_R_16F=kernels_on_host.CUDA_R_16F,
        CUDA_R_32F=kernels_on_host.CUDA_R_32F,
        getDeviceCount=_count_devices,
        getDevice=lambda: _count_devices() * 0,
        getDeviceProperties=lambda device: {"name": b"Stand-in"},
        memGetInfo=lambda: (card.free, card.free),
    ),
)
