"""From the parts that workers wrote to a SPACE.zarr."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import pyarrow as pa

from embedgeom.encoders.corpus import Corpus, Item
from embedgeom.encoders.parts import Parts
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
    url: str,
    parts: Parts,
    corpus: Corpus,
    hashed: Sequence[tuple[Item, str]],
    provenance: Mapping[str, Any],
) -> None:
    """Write the vectors of these (item, hash) rows, unless the space holds just that already."""
    rows_of = defaultdict(list)
    for row, (_, content_hash) in enumerate(hashed):
        rows_of[content_hash].append(row)
    needed = [
        path for path, hashes in parts.index().items() if not rows_of.keys().isdisjoint(hashes)
    ]

    items = _describe(corpus, [item for item, _ in hashed])
    features = {name: values.tolist() for name, values in items.features.items()}
    contents = digest([provenance, features, [(i.id, i.label, h) for i, h in hashed]])
    if current_provenance(url, "embed").get("contents") != contents:
        stored = parts.read(needed)
        first = next(stored)
        shape = len(hashed), first.vectors.shape[1]
        # Parts are in order of size and rows in order of id, and neither need fit in memory.
        with TemporaryFile() as scratch:
            vectors = np.memmap(scratch, np.float32, "w+", shape=shape)
            for part in chain([first], stored):
                for content_hash, vector in zip(part.hashes, part.vectors, strict=True):
                    vectors[rows_of.pop(content_hash, [])] = vector
            if rows_of:
                raise InputError(
                    f"Another run is changing {redacted(url)}. Run again when it ends."
                )
            blocks = (np.array(vectors[start:stop]) for start, stop in row_blocks(shape))
            record = {**first.facts, **provenance, "contents": contents}
            write_space(url, blocks, items, provenance=record, replace=True)
    parts.keep_only(needed)


def _describe(corpus: Corpus, items: Sequence[Item]) -> Items:
    labels = [item.label for item in items]
    rows = [item.row for item in items]
    return Items(
        ids=pa.array([item.id for item in items], pa.string()),
        labels=pa.array(labels, pa.string()) if any(labels) else None,
        features={name: values[rows] for name, values in corpus.features.items()},
    )
