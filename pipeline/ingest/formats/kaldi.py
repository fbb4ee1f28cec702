"""Kaldi archives and script files with one vector an utterance.

kaldiio gets only open files, and only entries that are plain numbers: left to itself it would
run piped commands and unpickle entries.
"""

import io
import posixpath
import re
import struct
from dataclasses import dataclass, replace
from itertools import groupby
from typing import IO, Any

import numpy as np
import pandas as pd
from kaldiio import matio
from numpy.typing import NDArray

from embedgeom.ingest.arrays import as_array
from embedgeom.ingest.contents import Array, NoRows, Request
from embedgeom.ingest.limits import check_loaded_size
from embedgeom.ingest.paths import open_binary
from embedgeom.ingest.source import ArrayRows
from embedgeom.schemas.errors import InputError
from embedgeom.storage.files import reading
from embedgeom.storage.urls import locate, redacted

_BINARY = b"\0B"
_VECTOR_HEADER = struct.Struct("<6si")
_VECTOR_TYPES: dict[bytes, np.dtype[Any]] = {
    b"\0BFV \4": np.dtype("<f4"),
    b"\0BDV \4": np.dtype("<f8"),
}


@dataclass(frozen=True, eq=False)
class _Entries:
    archives: tuple[str, ...]
    places: NDArray[np.int64]
    """For each row, its archive's number and its byte offset there."""
    shape: tuple[int, int]
    dtype: Any

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        vectors = []
        for archive, places in groupby(self.places[rows].tolist(), key=lambda place: place[0]):
            url = self.archives[archive]
            with reading(url), _buffered(url) as file:
                for _, offset in places:
                    file.seek(offset)
                    vectors.append(_vector(file, url, self.shape[1]))
        return np.array(vectors)


def read_ark(request: Request) -> Array:
    # Finding a place in a packed file means unpacking all before it, so that is read only once.
    is_packed = not request.origin.lower().endswith(".ark")
    ids, places = [], []
    kept: list[NDArray[Any]] = []
    with _buffered(request.url) as file:
        while key := (matio.read_token(file) or "").strip():
            ids.append(key)
            places.append((0, file.tell()))
            vector = _vector(file, request.url, len(kept[0]) if kept else None)
            if is_packed:
                check_loaded_size(file.tell(), request.origin)
                kept.append(vector)
    array = _array(ids, [request.url], places, request.origin)
    return replace(array, rows=ArrayRows(np.array(kept))) if is_packed else array


def read_scp(request: Request) -> Array:
    with open_binary(request.url) as file:
        lines = file.read().decode("utf-8-sig").splitlines()
    ids, places = [], []
    archives: dict[str, int] = {}
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line:
            continue
        entry = re.fullmatch(r"(\S+)\s+([^|].*?)(?::(\d+))?", line)
        if entry is None or line.endswith(("|", "]")):
            raise InputError(
                f"{request.origin}, line {number} is not `ID FILE.ark:OFFSET`. Piped commands are "
                "never run: write their output with copy-vector, and give that."
            )
        ids.append(entry[1])
        places.append((archives.setdefault(entry[2], len(archives)), int(entry[3] or 0)))
    return _array(ids, [_found(path, request) for path in archives], places, request.origin)


def _buffered(url: str) -> IO[bytes]:
    """Entries take many small reads, each of which would otherwise be a call into fsspec."""
    raw: Any = open_binary(url, compression="infer")
    return io.BufferedReader(raw, 2**16)


def _array(ids: list[str], urls: list[str], places: list[tuple[int, int]], origin: str) -> Array:
    if not ids:
        raise NoRows(f"{origin} is empty. Check the path, or save it again.")
    with reading(urls[0]), _buffered(urls[0]) as file:
        file.seek(places[0][1])
        first = _vector(file, urls[0])
    entries = _Entries(tuple(urls), np.array(places), (len(ids), len(first)), first.dtype)
    return replace(as_array(entries, origin), about=pd.DataFrame({"item": ids}))


def _found(archive: str, request: Request) -> str:
    """Kaldi's paths start from the recipe's folder, which is above the script file."""
    candidates = [archive] if posixpath.isabs(archive) else []
    folder = beside = posixpath.dirname(request.url)
    while not posixpath.isabs(archive) and folder.strip("/") and not folder.endswith(":"):
        candidates.append(f"{folder}/{archive}")
        folder = posixpath.dirname(folder)
    for url in (*candidates, posixpath.join(beside, posixpath.basename(archive))):
        filesystem, path = locate(url)
        if filesystem.isfile(path):
            return url
    raise InputError(
        f"{request.origin} points to {redacted(archive)}, which does not exist. "
        "Put that archive beside it, or correct the path."
    )


def _vector(file: IO[bytes], url: str, width: int | None = None) -> NDArray[Any]:
    start = file.read(_VECTOR_HEADER.size)
    if len(start) == _VECTOR_HEADER.size:
        # Nearly every entry is of this kind, over which kaldiio takes several times as long.
        kind, size = _VECTOR_HEADER.unpack(start)
        if kind in _VECTOR_TYPES and size > 0 and width in (None, size):
            dtype = _VECTOR_TYPES[kind]
            return np.frombuffer(file.read(size * dtype.itemsize), dtype, size)
    offset = file.seek(-len(start), io.SEEK_CUR)
    if start.startswith(_BINARY):
        values: NDArray[Any] = matio.read_matrix_or_vector(file)
    elif start[:2].lstrip(b" ")[:1] in (b"[", b""):
        values = _text_entry(file)
    else:
        raise InputError(
            f"{redacted(url)}, byte {offset} is not a Kaldi vector. Pickled entries and audio are "
            "never loaded; save plain vectors with kaldiio.save_ark."
        )
    if values.ndim > 1 and len(values) > 1:
        raise InputError(
            f"{redacted(url)}, byte {offset} holds a matrix of shape {values.shape}, but a space "
            "has one vector an item. Average its frames, and save that."
        )
    if width not in (None, values.size):
        raise InputError(
            f"{redacted(url)}, byte {offset} has {values.size} values, and the first entry "
            f"{width}. Give each item one width."
        )
    return values.ravel()


def _text_entry(file: IO[bytes]) -> NDArray[Any]:
    # kaldiio would take a vector that starts with a bare 0 for integers, and fail.
    lines = [file.readline()]
    while b"]" not in lines[-1]:
        lines.append(file.readline())
        if not lines[-1]:
            raise EOFError("it ends within an entry")
    rows = [line.strip(b" []\r\n").split() for line in lines]
    return np.array([row for row in rows if row]).astype(np.float32)
