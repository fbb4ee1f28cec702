"""From the vectors that workers cached to a SPACE.zarr."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import pyarrow as pa

from embedgeom.encoders.corpus import Corpus, Item
from embedgeom.encoders.vector_cache import VectorCache
from embedgeom.ingest import stored_items
from embedgeom.ingest.source import Items, row_blocks
from embedgeom.ingest.stored import has_space, read_space, write_space
from embedgeom.schemas.errors import InputError
from embedgeom.schemas.records import digest
from embedgeom.storage.urls import redacted


def current_provenance(url: str, command: str) -> dict[str, Any]:
    """What an intact space at `url` says of itself. Refuses one that `command` did not write."""
    if not has_space(url):
        return {}
    space = read_space(url)
    if space.provenance.get("command") != command or "imported" in space.provenance:
        raise InputError(
            f"{redacted(url)} holds vectors that `{command}` did not write. "
            "Choose another path, or delete it first."
        )
    return {} if space.chunks is None else space.provenance


def assemble(
    cache: VectorCache,
    corpus: Corpus,
    hashed: Sequence[tuple[Item, str]],
    provenance: Mapping[str, Any],
) -> None:
    """Write the vectors of these (item, hash) rows, unless the space holds just that already."""
    url, rows_of = cache.space, defaultdict(list)
    for row, (_, content_hash) in enumerate(hashed):
        rows_of[content_hash].append(row)
    needed = {
        name: rows
        for name, rows in cache.index().items()
        if not rows_of.keys().isdisjoint(rows.hashes)
    }
    if rows_of.keys() - {content_hash for rows in needed.values() for content_hash in rows.hashes}:
        raise InputError(f"Another run is changing {redacted(url)}. Run again when it ends.")

    items = describe_items(corpus, [item for item, _ in hashed])
    columns = stored_items.to_table(items).to_pydict()
    contents = digest(
        [provenance, columns, sorted(needed), [content_hash for _, content_hash in hashed]]
    )
    if current_provenance(url, "embed").get("contents") != contents:
        first = next(iter(needed))
        shape = len(hashed), cache.read(first).shape[1]
        # The cache is in order of size and rows are not, and neither need fit in memory.
        with TemporaryFile() as scratch:
            vectors = np.memmap(scratch, np.float32, "w+", shape=shape)
            for name, rows in needed.items():
                for content_hash, vector in zip(rows.hashes, cache.read(name), strict=True):
                    vectors[rows_of.pop(content_hash, [])] = vector
            blocks = (np.array(vectors[start:stop]) for start, stop in row_blocks(shape))
            record = {**needed[first].facts, **provenance, "contents": contents}
            write_space(url, blocks, items, provenance=record, replace=True)
    cache.keep_only(needed)


def describe_items(corpus: Corpus, items: Sequence[Item]) -> Items:
    labels = [item.label for item in items]
    rows, about = [item.row for item in items], corpus.about
    texts = {
        name: cells
        for name, cells in {**about.keys, **about.texts}.items()
        if name != about.id_column
    }
    has_ids = corpus.has_ids or len(items) < len(corpus.items)  # Places no longer say who is who.
    return Items(
        ids=pa.array([item.id for item in items], pa.string()) if has_ids else None,
        labels=pa.array(labels, pa.string()) if any(labels) else None,
        features={name: values[rows] for name, values in about.features.items()},
        texts={name: cells.take(rows) for name, cells in texts.items()},
    )
