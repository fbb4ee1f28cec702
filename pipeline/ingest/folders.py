"""A folder or glob of files, each holding one item's vector or a batch of them."""

import glob
import posixpath
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from embedgeom.ingest import registry
from embedgeom.ingest.contents import Array, Contents, Request, Table
from embedgeom.ingest.names import listing
from embedgeom.ingest.source import Rows
from embedgeom.ingest.vector_tables import table_vectors
from embedgeom.schemas.errors import InputError
from embedgeom.storage.urls import is_local, locate, suffix


@dataclass(frozen=True, eq=False)
class _FileRows:
    """One row a file. A file is first opened when its row is read."""

    request: Request
    names: Sequence[str]
    shape: tuple[int, int]

    def read(self, start: int, stop: int) -> NDArray[Any]:
        return np.array([self._vector(name) for name in self.names[start:stop]])

    def _vector(self, name: str) -> NDArray[Any]:
        array = _read_one(self.request, name)
        if _vector_width(array) != self.shape[1]:
            raise InputError(
                f"{self.request.origin}/{name} has shape {array.rows.shape}, but {self.names[0]} "
                f"is one vector of {self.shape[1]}. Give each item one vector of that width."
            )
        return array.load().ravel()


@dataclass(frozen=True, eq=False)
class _StackedRows:
    parts: Sequence[Rows]
    starts: Sequence[int]
    shape: tuple[int, int]

    def read(self, start: int, stop: int) -> NDArray[Any]:
        blocks = []
        for at in range(bisect_right(self.starts, start) - 1, len(self.parts)):
            part, first = self.parts[at], self.starts[at]
            if first >= stop:
                break
            blocks.append(part.read(max(start - first, 0), min(stop - first, part.shape[0])))
        return np.concatenate(blocks) if blocks else np.empty((0, self.shape[1]))


def read_many(request: Request) -> Contents:
    root, names = _listing(request)
    inside = replace(request, url=root)
    if not request.wants_vectors:
        parts = [registry.read_file(replace(inside, url=f"{root}/{name}")) for name in names]
        return _one_table(parts, request)
    first, last = _read_one(inside, names[0]), _read_one(inside, names[-1])
    width = _vector_width(first)
    if width is not None and _vector_width(last) is not None:
        return Array(_FileRows(inside, names, (len(names), width)), _from_paths(names))
    return _stacked([_read_one(inside, name) for name in names], names, request)


def _listing(request: Request) -> tuple[str, list[str]]:
    """The folder, and the paths within it in natural order (`2` before `10`)."""
    filesystem, path = locate(request.url)
    root = path
    if filesystem.isdir(path):
        found = filesystem.find(path)
    elif glob.has_magic(path):
        while glob.has_magic(root) and not filesystem.isdir(root):
            root = posixpath.dirname(root)
        found = [
            name for name, info in filesystem.glob(path, detail=True).items() if _is_file(info)
        ]
    else:
        raise FileNotFoundError
    names = [name.removeprefix(root).lstrip("/") for name in found]
    names = [name for name in names if not re.search(r"(^|/)(\.|__MACOSX|cache-\w+\.arrow)", name)]
    ending = _main_ending(Counter(map(suffix, names)), request.origin)
    names = sorted((name for name in names if suffix(name) == ending), key=_natural_order)
    if is_local(request.url):
        return root, names
    return request.url.rstrip("/").removesuffix(path.removeprefix(root).rstrip("/")), names


def _is_file(info: dict[str, Any]) -> bool:
    return bool(info["type"] != "directory")


def _natural_order(name: str) -> tuple[list[Any], str]:
    parts = re.split(r"(\d+)", name)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], name


def _main_ending(endings: Counter[str], origin: str) -> str:
    """Text files beside binary ones are notes or items files, unless most files are unknown."""
    known = [
        ending for ending in endings if ending in (*registry.readers(), *registry.PICKLE_ENDINGS)
    ]
    binary = [ending for ending in known if ending not in registry.TEXT_ENDINGS]
    candidates = binary or [ending for ending in known if 2 * endings[ending] >= endings.total()]
    if len(candidates) == 1:
        return candidates[0]
    if candidates:
        raise InputError(
            f"{origin} holds files of several formats: {listing(candidates)}. "
            f"Pick one with a glob, such as *{candidates[0]}."
        )
    if not endings:
        raise InputError(f"{origin} matches no files. Check the path.")
    raise InputError(
        f"{origin} holds no embeddings, but {endings.most_common(1)[0][0] or 'other'} files. To "
        "make embeddings from images, audio or text, set `encoder`, or run `embedgeom embed`."
    )


def _read_one(folder: Request, name: str) -> Array:
    request = replace(folder, url=f"{folder.url}/{name}", kind="vectors")
    contents = registry.read_file(request)
    if isinstance(contents, Table):
        return table_vectors(contents, request)
    if not isinstance(contents, Array):
        raise InputError(f"{request.origin} is a graph. Give each graph a space of its own.")
    return contents


def _vector_width(array: Array) -> int | None:
    """The width, if this is a single vector with no id of its own."""
    n_rows, width = array.rows.shape
    return n_rows * width if min(n_rows, width) == 1 and array.about is None else None


def _from_paths(names: Sequence[str]) -> pd.DataFrame:
    about = pd.DataFrame({"item": [name[: name.lower().rindex(suffix(name))] for name in names]})
    if any("/" in name for name in names):
        about["label"] = [name.partition("/")[0] if "/" in name else None for name in names]
    return about


def _stacked(batches: Sequence[Array], names: Sequence[str], request: Request) -> Array:
    width, columns = batches[0].rows.shape[1], _columns(batches[0])
    for name, batch in zip(names, batches, strict=True):
        if batch.rows.shape[1] != width or _columns(batch) != columns:
            raise InputError(
                f"In {request.origin}, {name} has width {batch.rows.shape[1]} and columns "
                f"{listing(_columns(batch))}, but {names[0]} has {width} and {listing(columns)}. "
                "Use a glob that picks the batches of one space."
            )
    *starts, n_rows = accumulate((batch.rows.shape[0] for batch in batches), initial=0)
    rows = _StackedRows([batch.rows for batch in batches], starts, (n_rows, width))
    abouts = [batch.about for batch in batches if batch.about is not None]
    return Array(rows, pd.concat(abouts, ignore_index=True) if abouts else None)


def _columns(array: Array) -> list[str]:
    return [] if array.about is None else sorted(map(str, array.about))


def _one_table(parts: Sequence[Contents], request: Request) -> Contents:
    """Pairs, triplets or edges in parts, as Dask and Spark write them."""
    if len(parts) == 1:
        return parts[0]
    tables = [part for part in parts if isinstance(part, Table)]
    if len(tables) < len(parts) or any(list(t.cells) != list(tables[0].cells) for t in tables):
        raise InputError(
            f"{request.origin} matches {len(parts)} files that are not parts of one table. "
            "Give each a space of its own."
        )
    return Table(pd.concat([table.cells for table in tables], ignore_index=True), tables[0].named)
