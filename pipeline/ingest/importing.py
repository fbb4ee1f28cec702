"""Copying a source into a SPACE.zarr."""

import numpy as np
import pyarrow.compute as pc

from embedgeom.ingest.names import column_order
from embedgeom.ingest.opening import open_as_saved, with_classes
from embedgeom.ingest.source import Rows, Source, hash_block, row_blocks, with_columns
from embedgeom.ingest.stored import StoredSpace, blocks_from, has_space, read_space, write_space
from embedgeom.schemas.errors import InputError
from embedgeom.schemas.records import digest
from embedgeom.schemas.space import SpaceSpec
from embedgeom.storage.urls import Location, redacted


def import_space(
    spec: SpaceSpec, to: Location, append: bool = False, replace: bool = False
) -> Source:
    """Copy a source's vectors and items, and return the source."""
    old = read_space(to) if has_space(to) and append else None
    source = with_classes(saved := open_as_saved(spec), spec)
    if source.kind != "vectors":
        raise InputError(
            f"{source.origin} does not hold vectors, and only vectors are imported. "
            "Give it to `embedgeom run` as it is."
        )
    earlier = old.provenance if old else {}
    fingerprint = _fingerprint(source.rows, 0, source.rows.shape)
    if old and not source.items.has_declared_ids and _holds(old, source, fingerprint):
        raise InputError(
            f"{redacted(to)} already has the rows of {source.origin}. Append only new items."
        )
    dimensions = earlier.get("dimensions") if old else source.dimensions
    provenance = earlier | {
        "imported": [*earlier.get("imported", []), source.origin],
        "fingerprints": [*earlier.get("fingerprints", []), fingerprint],
        "dimensions": dimensions,
    }
    blocks = blocks_from(with_columns(source.rows, column_order(dimensions, source.dimensions)), 0)
    # Whether -1 is a class depends on the other labels, which an append may add to.
    items = source.items if spec.unlabelled else saved.items
    write_space(to, blocks, items, provenance=provenance, append=append, replace=replace)
    return source


def _holds(old: StoredSpace, source: Source, fingerprint: str) -> bool:
    """Whether these rows were imported before, are the space's last, or have only known names."""
    (n_old, width), items = old.rows.shape, source.items
    known = old.items.texts.get(items.id_column)
    return (
        fingerprint in old.provenance.get("fingerprints", ())
        or (known is not None and bool(pc.all(pc.is_in(items.ids, known)).as_py()))
        or (
            n_old >= source.n_items
            and fingerprint
            == _fingerprint(old.rows, n_old - source.n_items, (source.n_items, width))
        )
    )


def _fingerprint(rows: Rows, first: int, shape: tuple[int, int]) -> str:
    """Of the first and last blocks only, so that it costs no pass over a large source."""
    blocks = row_blocks(shape)
    ends = (
        rows.read(first + start, first + stop) for start, stop in sorted({blocks[0], blocks[-1]})
    )
    return digest([shape, *(hash_block(block.astype(np.float32)) for block in ends)])
