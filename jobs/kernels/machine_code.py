"""Where compiled kernels are cached.

Left to itself, Numba checks only a kernel's own file, though the code of its callees is part of it,
and processors of different kinds race for the same file names. So each module's kernels get a
folder named after the processor and after every file that the module imports.
"""

import hashlib
import os
import re
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding
from platformdirs import user_cache_path

config: Any = numba.config

_KERNELS = Path(__file__).parent
_IMPORT = re.compile(rb"^\s*(?:from|import) embedgeom\.jobs\.kernels([\w.]*)", re.MULTILINE)


@cache
def root() -> Path | None:
    """`NUMBA_CACHE_DIR`, or else the user's cache. None if neither can be written to."""
    for folder in filter(None, [config.CACHE_DIR, user_cache_path("embedgeom", False) / "kernels"]):
        try:
            os.makedirs(folder, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError:
            continue
        return Path(folder).absolute()
    return None


@cache
def folder_name(module: Path) -> str:
    sources = sorted(hashlib.sha256(_source(each)).hexdigest() for each in _imported_by(module))
    cpu = config.CPU_NAME or binding.get_host_cpu_name(), config.CPU_FEATURES, cpu_features()
    return hashlib.sha256(repr([numba.__version__, cpu, sources]).encode()).hexdigest()[:16]


@cache
def cpu_features() -> tuple[str, ...]:
    """The extensions that Numba compiles for, as LLVM names them."""
    if config.CPU_FEATURES is not None:
        flags = config.CPU_FEATURES
    else:
        try:
            flags = binding.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot tell on every system.
            flags = ""
    names = sorted(flag[1:] for flag in flags.split(",") if flag.startswith("+"))
    return tuple(name for name in names if config.ENABLE_AVX or not name.startswith("avx"))


def _imported_by(module: Path) -> set[Path]:
    """The module, and the kernels' files that it imports, directly or not."""
    found, pending = set(), [module]
    while pending:
        if (path := pending.pop()) not in found:
            found.add(path)
            pending += _imports(path)
    return found


@cache
def _imports(module: Path) -> list[Path]:
    paths: list[Path] = []
    for name in _IMPORT.findall(_source(module)):
        place = _KERNELS.joinpath(*name.decode().split("."))
        paths += place.glob("*.py") if place.is_dir() else [place.with_suffix(".py")]
    return paths


@cache
def _source(module: Path) -> bytes:
    return module.read_bytes()
