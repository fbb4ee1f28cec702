"""SPACE.zarr: the vectors, items and provenance that `import`, `embed` and `align` write.

    zarr.json           the format's version, and which array is the current one
    vectors/zarr.json   its shape, with provenance, hashes and the name of the items file
    vectors/c/N/0       one chunk a block of rows, each ending in its crc32c
    vectors/items-N.parquet

Nothing counts until one of the two `zarr.json` files names it, and each is replaced atomically.
An append commits with the inner one. A replacement is a new array, and commits with the outer.
"""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedgeom.ingest import stored_items
from embedgeom.ingest.arrays import SlicedRows, is_real, to_numpy
from embedgeom.ingest.chunk_writer import (
    Chunk,
    are_unchanged,
    block_rows,
    commit_array,
    write_chunks,
)
from embedgeom.ingest.contents import Array
from embedgeom.ingest.source import Items, Rows, row_blocks
from embedgeom.ingest.strict_zarr import open_strict, without_attributes
from embedgeom.schemas.errors import InputError
from embedgeom.storage.files import is_partial, reading, write_whole
from embedgeom.storage.urls import Location, locate, redacted

FORMAT_VERSION = 1
MARK = "embedgeom_space"


@dataclass(frozen=True, eq=False)
class StoredSpace:
    rows: Rows
    dtype: np.dtype[Any]
    items: Items
    provenance: dict[str, Any]
    chunks: list[Chunk] | None
    """None if a chunk is no longer the one that was written."""

    @property
    def block_hashes(self) -> tuple[str, ...] | None:
        return None if self.chunks is None else tuple(chunk.block_hash for chunk in self.chunks)

    def as_array(self) -> Array:
        about, named = stored_items.to_frame(self.items), self.provenance.get("dimensions")
        return Array(self.rows, about, self.block_hashes, dimensions=named and tuple(named))


def has_space(url: Location) -> bool:
    """Whether a whole space is there. Raises `InputError` if something else is."""
    return bool(_generation(os.fspath(url)))


def read_space(url: Location) -> StoredSpace:
    url = os.fspath(url).rstrip("/")
    generation = _generation(url)
    if not generation:
        raise InputError(
            f"{redacted(url)} holds no space: its writing never finished. Run it again."
        )
    folder = _array_url(url, generation)
    with reading(folder):
        array: Any = open_strict(folder)
        record = array.attrs[MARK]
        chunks = [Chunk(*chunk) for chunk in record["chunks"]]
        same_layout = record["layout"] == _layout(array.shape, array.dtype)
        unchanged = same_layout and are_unchanged(folder, chunks)
    items = Items() if record["items"] is None else stored_items.read(f"{folder}/{record['items']}")
    rows = SlicedRows(without_attributes(array), array.shape, redacted(url))
    return StoredSpace(
        rows, array.dtype, items, record["provenance"], chunks if unchanged else None
    )


def write_space(
    to: Location,
    blocks: Iterable[NDArray[Any]],
    items: Items,
    *,
    provenance: Mapping[str, Any],
    append: bool = False,
    replace: bool = False,
) -> None:
    """Store blocks of rows, of any lengths, with the items that they describe.

    With `append`, they follow the rows of the space at `to`, if there is one, and `provenance`
    replaces the old one. A block must not be changed after it is handed over.
    """
    url = os.fspath(to).rstrip("/")
    origin = redacted(url)
    json.dumps(provenance)  # Fail before the work, rather than after it.
    generation = _generation(url)
    if generation and not (append or replace):
        raise InputError(f"{origin} already holds a space. Use --append, or delete it first.")
    old = read_space(url) if generation and append else None
    stored_items.check_distinct(items, origin)
    checked = _Checked(blocks, items, old, origin)
    if old is not None:
        items = stored_items.joined(old.items, old.rows.shape[0], items, origin)
    try:
        if old and old.chunks and old.rows.shape[0] >= block_rows(old.rows.shape[1]):
            kept = old.chunks[: old.rows.shape[0] // block_rows(old.rows.shape[1])]
            _write_array(_array_url(url, generation), old, kept, checked, items, provenance)
        else:
            _write_generation(url, generation or 0, old, checked, items, provenance)
    except OSError as error:
        raise InputError(f"{origin} cannot be written ({redacted(str(error))}).") from None


class _Checked:
    """New blocks, held to one width and type, and to the number of their items."""

    def __init__(
        self, blocks: Iterable[NDArray[Any]], items: Items, old: StoredSpace | None, origin: str
    ) -> None:
        self.blocks, self.items, self.origin = blocks, items, origin
        self.width = old.rows.shape[1] if old else 0
        self.dtype = old.dtype if old else np.dtype(np.float32)

    def __iter__(self) -> Iterator[NDArray[Any]]:
        n_rows = 0
        for block in map(to_numpy, self.blocks):
            self._check(block)
            n_rows += len(block)
            yield block.astype(self.dtype, copy=False)
        stored_items.check_count(self.items, n_rows, self.origin)

    def _check(self, block: NDArray[Any]) -> None:
        if block.ndim != 2 or not block.shape[1] or not is_real(block):
            raise InputError(
                f"{self.origin} takes rows of numbers, not {block.dtype} of shape {block.shape}."
            )
        if not self.width:
            self.width, self.dtype = block.shape[1], block.dtype
        if block.shape[1] != self.width:
            raise InputError(
                f"{self.origin} has width {self.width}, and the new rows {block.shape[1]}. "
                "Write them to a space of their own."
            )
        if not np.can_cast(block.dtype, self.dtype):
            raise InputError(
                f"{self.origin} holds {self.dtype}, which would round the new {block.dtype} rows. "
                f"Convert them to {self.dtype} first."
            )


def _write_generation(
    url: str,
    current: int,
    old: StoredSpace | None,
    blocks: _Checked,
    items: Items,
    provenance: Mapping[str, Any],
) -> None:
    folder = _array_url(url, current + 1)
    if not current:
        _commit_root(url, 0)  # Marks the folder as ours, so that a killed write can be redone.
    _remove(folder)
    try:
        _write_array(folder, old, [], blocks, items, provenance)
    except BaseException:
        _remove(folder)
        if not current:
            _remove(f"{url}/zarr.json")
            filesystem, path = locate(url)
            with suppress(OSError):
                filesystem.rmdir(path)
        raise
    _commit_root(url, current + 1)
    if current:
        _remove(_array_url(url, current))


def _write_array(
    folder: str,
    old: StoredSpace | None,
    kept: list[Chunk],
    blocks: _Checked,
    items: Items,
    provenance: Mapping[str, Any],
) -> None:
    """Write what follows the `kept` chunks: the rest of the old rows, then the new ones."""
    carried = blocks_from(old.rows, len(kept)) if old else ()
    chunks = kept + write_chunks(folder, chain(carried, blocks), first=len(kept))
    shape = sum(chunk.n_rows for chunk in chunks), blocks.width
    if not shape[0]:
        raise InputError(f"There are no rows to write to {blocks.origin}.")
    table = stored_items.to_table(items)
    name = f"items-{shape[0]}.parquet" if table.num_columns else None
    if name:
        stored_items.write(f"{folder}/{name}", table)
    record = {
        "layout": _layout(shape, blocks.dtype),
        "items": name,
        "chunks": [list(chunk) for chunk in chunks],
        "provenance": dict(provenance),
    }
    commit_array(folder, shape, blocks.dtype, {MARK: record})
    if old and old.rows.shape != shape:
        _remove(f"{folder}/items-{old.rows.shape[0]}.parquet")


def blocks_from(rows: Rows, first: int) -> Iterator[NDArray[Any]]:
    return (rows.read(start, stop) for start, stop in row_blocks(rows.shape)[first:])


def _layout(shape: tuple[int, int], dtype: np.dtype[Any]) -> list[Any]:
    return [*shape, dtype.name, block_rows(shape[1])]


def _array_url(url: str, generation: int) -> str:
    return f"{url}/{_array_name(generation)}"


def _array_name(generation: int) -> str:
    return "vectors" if generation == 1 else f"vectors-{generation}"


def _generation(url: str) -> int:
    """How many times a space has been written whole at `url`; 0 if there is none."""
    filesystem, path = locate(url)
    with reading(url):
        filesystem.invalidate_cache()
        root = f"{path}/zarr.json"
        if not filesystem.exists(path) or (
            filesystem.isdir(path) and all(map(is_partial, filesystem.ls(path, detail=False)))
        ):
            return 0
        metadata = json.loads(filesystem.cat_file(root)) if filesystem.exists(root) else {}
        record = metadata.get("attributes", {}).get(MARK)
        if record is None:
            raise InputError(
                f"{redacted(url)} exists and is not a space that embedgeom wrote. "
                "Choose another path."
            )
        if record["format"] > FORMAT_VERSION:
            raise InputError(
                f"{redacted(url)} has format {record['format']}, and this version of embedgeom "
                "reads "
                f"up to {FORMAT_VERSION}. Upgrade embedgeom."
            )
        return int(record["generation"])


def _commit_root(url: str, generation: int) -> None:
    array = _array_name(generation) if generation else None
    record = {"format": FORMAT_VERSION, "generation": generation, "array": array}
    group = {"zarr_format": 3, "node_type": "group", "attributes": {MARK: record}}
    write_whole(f"{url}/zarr.json", json.dumps(group, indent=2).encode())


def _remove(url: str) -> None:
    filesystem, path = locate(url)
    if filesystem.exists(path):
        filesystem.rm(path, recursive=True)
