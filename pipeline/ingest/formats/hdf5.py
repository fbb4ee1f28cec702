"""HDF5. A dataset's name is its path within the file."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import h5py

from embedgeom.ingest.arrays import Reopened
from embedgeom.ingest.contents import Bundle, Request, Sliceable
from embedgeom.ingest.formats.anndata import anndata_bundle, is_anndata
from embedgeom.ingest.paths import open_binary
from embedgeom.schemas.errors import InputError
from embedgeom.storage.urls import is_local, locate, redacted


def read_hdf5(request: Request) -> Bundle:
    arrays: dict[str, Sliceable] = {}
    groups = {}
    with open_hdf5(request.url) as file:
        for name, member in members(file, request.url):
            if isinstance(member, h5py.Group):
                groups[name] = dict(member.attrs) if "obs" in file else {}
            elif member.shape:
                opened = partial(_opened, request.url, name, _lack(member, request.url))
                arrays[name] = Reopened(opened, member.shape, member.dtype)
    return anndata_bundle(arrays, groups, request.key) if is_anndata(groups) else Bundle(arrays)


@contextmanager
def open_hdf5(url: str) -> Iterator[h5py.File]:
    """By its path where it has one: only then does HDF5 follow references to other files."""
    if is_local(url):
        with h5py.File(locate(url)[1], "r", locking="best-effort") as file:
            yield file
    else:
        with open_binary(url) as raw, h5py.File(raw, "r") as file:
            yield file


def members(file: h5py.File, url: str) -> Iterator[tuple[str, Any]]:
    """Each group and dataset once, those in linked files included."""
    pending, seen = [("", file)], {file["/"]}
    for prefix, group in pending:
        for name in group:
            link = group.get(name, getlink=True)
            if isinstance(link, h5py.SoftLink):
                continue
            is_outside = isinstance(link, h5py.ExternalLink)
            member = None if is_outside and not is_local(url) else group.get(name)
            if member is None:
                raise InputError(f"{redacted(url)}: {prefix}{name} {_elsewhere(link.filename)}")
            if isinstance(member, h5py.Group | h5py.Dataset) and member not in seen:
                seen.add(member)
                yield prefix + name, member
                if isinstance(member, h5py.Group):
                    pending.append((f"{prefix}{name}/", member))


def _lack(dataset: h5py.Dataset, url: str) -> str | None:
    """Why some of a dataset's values are not there. HDF5 would make them up as zeros."""
    if dataset.is_virtual:
        sources = dataset.virtual_sources()
        for source in sources:
            if not _has_source(dataset, source.file_name, source.dset_name, url):
                return _elsewhere(source.file_name)
        is_whole = sum(source.vspace.get_select_npoints() for source in sources) >= dataset.size
    elif dataset.chunks:
        steps = zip(dataset.shape, dataset.chunks, strict=True)
        is_whole = dataset.id.get_num_chunks() >= math.prod(-(-n // step) for n, step in steps)
    else:
        is_whole = dataset.id.get_storage_size() > 0 or not dataset.size
    return None if is_whole else "has parts that were never written. Write it again."


def _has_source(dataset: h5py.Dataset, file_name: str, name: str, url: str) -> bool:
    if file_name == ".":
        return name in dataset.file
    path = os.path.join(os.path.dirname(dataset.file.filename), file_name)
    if not (is_local(url) and os.path.exists(path)):
        return False
    with open_hdf5(path) as file:
        return name in file and _lack(file[name], path) is None


def _elsewhere(file_name: str) -> str:
    return f"is kept in {file_name}, which cannot be read from here. Put both in one local folder."


@contextmanager
def _opened(url: str, name: str, lack: str | None) -> Iterator[Any]:
    if lack:
        raise InputError(f"{redacted(url)}: {name} {lack}")
    with open_hdf5(url) as file:
        dataset = file[name]
        yield dataset.asstr("utf-8") if h5py.check_string_dtype(dataset.dtype) else dataset
