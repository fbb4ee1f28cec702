"""CuPy's `RawModule` and cuBLAS's `gemmEx`, on the host. The real CUDA source is what runs."""

import ctypes
import subprocess
import tempfile
import threading
from functools import cache
from pathlib import Path

import numpy as np

most_threads = 8
"""Blocks are cut down to this, for speed."""

CUDA_R_32F, CUDA_R_16F = 0, 2
CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT = 0, 1, 68, -1

_one_launch = threading.Lock()


@cache
def _build(code, names):
    entries = "".join(
        f'extern "C" int kernel{number}(const char* types, int blocks, int threads, void** values)'
        f"{{ return host::call({name}, types, blocks, threads, values); }}\n"
        for number, name in enumerate(names)
    )
    header = Path(__file__).with_name("cuda_on_host.h")
    # Fortified builds refuse the jumps between stacks.
    options = ["-std=c++17", "-O1", "-U_FORTIFY_SOURCE", "-shared", "-fPIC", "-include", header]
    with tempfile.TemporaryDirectory() as folder:
        command = ["g++", *options, "-x", "c++", "-", "-o", f"{folder}/kernels.so"]
        subprocess.run(command, input=code + entries, text=True, check=True)
        return ctypes.CDLL(f"{folder}/kernels.so")


class RawModule:
    def __init__(self, *, code, name_expressions):
        self._code, self._names = code, tuple(name_expressions)

    def get_function(self, name):
        def launch(grid, block, arguments):
            types, values = zip(*map(_argument, arguments), strict=True)
            places = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
            assert grid[0] > 0, "CUDA refuses an empty grid"
            with _one_launch:
                entry = _build(self._code, self._names)[f"kernel{self._names.index(name)}"]
                status = entry("".join(types).encode(), *grid, min(*block, most_threads), places)
            assert status != 1, f"{name} does not take {types}"
            assert status != 2, f"the threads of {name} diverge at a barrier"

        return launch


def _argument(value):
    """As in CuPy, an array passes its address, and a Python number takes 64 bits."""
    if isinstance(value, int | float | np.generic):
        return f"{np.array(value).dtype} ", np.array(value)
    assert value.flags.c_contiguous, "a kernel sees no strides"
    return f"{value.dtype}* ", np.array(value.data.ptr, np.uintp)


def _matrix(address, kind, n_rows, n_columns, leading):
    assert leading >= n_rows
    dtype = np.dtype({CUDA_R_32F: np.float32, CUDA_R_16F: np.float16}[kind])
    memory = (ctypes.c_char * (n_columns * leading * dtype.itemsize)).from_address(address)
    return np.frombuffer(memory, dtype).reshape(n_columns, leading).T[:n_rows]


def gemmEx(handle, transa, transb, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta, c, c_type, ldc, compute_type, algorithm):  # fmt: skip  # noqa: E501
    assert compute_type == CUBLAS_COMPUTE_32F
    left = _matrix(a, a_type, k, m, lda).T if transa else _matrix(a, a_type, m, k, lda)
    right = _matrix(b, b_type, n, k, ldb).T if transb else _matrix(b, b_type, k, n, ldb)
    gain, keep = (ctypes.c_float.from_address(each).value for each in (alpha, beta))
    out = _matrix(c, c_type, m, n, ldc)
    out[:] = gain * (left.astype(np.float32) @ right.astype(np.float32)) + (keep and keep * out)
