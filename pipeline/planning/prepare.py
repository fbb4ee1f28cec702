"""From a source's bytes to a `Space`: hash and check, then normalise and order by id."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from embedgeom.ingest.names import is_distinct
from embedgeom.ingest.source import (
    Arranged,
    Items,
    Rows,
    Source,
    hash_block,
    label_codes,
    only,
    row_blocks,
)
from embedgeom.jobs.config import Config
from embedgeom.jobs.kernels.rows import (
    ColumnMoments,
    as_floats,
    column_moments,
    invalid_rows,
    merge_moments,
    standardise,
    unit_rows,
)
from embedgeom.jobs.spaces import (
    Labels,
    OnDemand,
    Prepared,
    Space,
    Stack,
    join_vectors,
    write_vectors,
)
from embedgeom.jobs.steps import ALL, Context, Layout, Rounds, Shard, Step, step
from embedgeom.jobs.units import is_whole, join_blocks, moving_blocks, subgraph, take_rows
from embedgeom.planning.trials import TrialList, locate_trials, read_trials
from embedgeom.schemas.errors import InputError
from embedgeom.schemas.records import Array, Record, digest
from embedgeom.schemas.space import Normalize, SpaceSpec

Order = NDArray[np.int32] | None
"""The source's row for each of the space's, or None if they are the same."""


class Scan(Record):
    """What one pass over a source found."""

    hashes: Sequence[str]
    not_finite: NDArray[np.int64]
    zero: NDArray[np.int64]
    subjects: Sequence["Scan"] = ()

    @property
    def every_hash(self) -> list[str]:
        return [each for found in (self, *self.subjects) for each in found.hashes]


@dataclass(frozen=True)
class Input:
    source: Source
    scan: Scan
    is_read: bool = True
    """False when `plan` has only assumed what the source holds."""


@dataclass(frozen=True, eq=False)
class Content:
    """A source's rows, known by their hashes."""

    rows: Rows
    origin: str
    hashes: Sequence[str]
    is_checked: bool = True

    @cached_property
    def key(self) -> str:
        return digest(self.hashes)

    @property
    def blocks(self) -> list["_Block"]:
        hashes = self.hashes if self.is_checked else repeat(None)
        return [
            _Block(only(self.rows, *span), span, self.origin, each, f"{self.key} {span}")
            for span, each in zip(row_blocks(self.rows.shape), hashes, strict=False)
        ]


@dataclass(frozen=True, eq=False)
class _Block:
    rows: Rows
    span: tuple[int, int]
    origin: str
    hash: str | None
    key: str

    def read(self) -> NDArray[Any]:
        values = self.rows.read(*self.span)
        if self.hash is not None and hash_block(values) != self.hash:
            raise InputError(f"{self.origin} changed during the run. Run again.")
        return as_floats(values)


def scan(sources: Sequence[Source], executor: Executor, *, hashed: bool = True) -> list[Scan]:
    """Hash and check every block, on the workers."""
    futures = [
        [
            executor.submit(
                _scan_block, only(source.rows, *block), *block, source.kind == "vectors", hashed
            )
            for block in row_blocks(source.rows.shape)
        ]
        for source in sources
    ]
    nothing, scans = np.empty(0, np.int64), []
    for source, pending in zip(sources, futures, strict=True):
        blocks = [future.result() for future in pending]
        subjects = scan([*source.subjects.values()], executor, hashed=hashed)
        scans.append(
            Scan(
                [each for block in blocks for each in block.hashes],
                np.concatenate([nothing, *(block.not_finite for block in blocks)]),
                np.unique(np.concatenate([nothing, *(each.zero for each in blocks + subjects)])),
                subjects,
            )
        )
    return scans


def _scan_block(rows: Rows, start: int, stop: int, is_vectors: bool, hashed: bool) -> Scan:
    values = rows.read(start, stop)
    masks = invalid_rows(as_floats(values)) if is_vectors else np.zeros((2, 0), bool)
    not_finite, zero = (np.flatnonzero(mask) + start for mask in masks)
    return Scan([hash_block(values)] if hashed else [], not_finite, zero)


def make_space(
    spec: SpaceSpec,
    source: Source,
    found: Scan,
    config: Config,
    read: Callable[[str], TrialList] = read_trials,
) -> Space:
    kept = _kept_rows(spec, source, found)
    items = source.many.arranged if source.many else _arrange_here(source.items)
    items = items if kept is None else _only_kept(items, kept)
    order, codes = items.order, items.label_codes
    n = source.n_items if order is None else len(order)
    moved = None if order is None or is_whole(order, source.n_items) else order

    def columns() -> Items:
        return source.all_items if source.items.features or source.items.texts else source.items

    def feature(name: str) -> NDArray[np.float64]:
        return columns().features[name][ALL if moved is None else moved]

    return Space(
        spec.name,
        source.kind,
        n,
        source.rows.shape[1] if source.kind == "vectors" else None,
        _prepare(spec, source, found, moved),
        config,
        spec.duplicate_tolerance,
        partial(locate_trials, read, source, moved),
        ids=items.ids,
        row_numbers=moved,
        n_dropped=source.n_items - n,
        labels=Labels(items.label_names, codes)
        if codes is not None and len(items.label_names)
        else None,
        features=OnDemand(lambda: columns().features, feature),
        texts=OnDemand(lambda: columns().texts, lambda name: columns().texts[name]),
        stack=_stack(spec, source, found, moved) if source.subjects else None,
    )


def _arrange_here(items: Items) -> Arranged:
    """Samples and ties go by row, so no result may depend on the order a file was saved in."""
    keys = filter(is_distinct, items.keys.values()) if items.ids is None else iter([items.ids])
    key = next(keys, None)
    order = None if key is None else pc.sort_indices(key).to_numpy().astype(np.int32)
    ids = None if items.ids is None else items.ids.take(order)
    if items.labels is None:
        return Arranged(order, ids, pa.array([], pa.string()), None)
    names = pc.unique(items.labels).drop_null().sort()
    codes = label_codes(items.labels, names)
    return Arranged(order, ids, names, codes if order is None else codes[order])


def _only_kept(items: Arranged, kept: NDArray[np.int32]) -> Arranged:
    order, names, codes = items.order, items.label_names, items.label_codes
    places = kept if order is None else np.flatnonzero(np.isin(order, kept, kind="table"))
    if codes is not None:
        is_left = np.bincount(codes[places] + 1, minlength=len(names) + 1)[1:] > 0
        # The last entry is for -1, which stands for no label.
        renumbered = np.append(np.cumsum(is_left) - 1, -1).astype(np.int32)
        names, codes = names.filter(is_left), renumbered[codes[places]]
    ids = None if items.ids is None else items.ids.take(places)
    return Arranged(kept if order is None else order[places], ids, names, codes)


def _prepare(spec: SpaceSpec, source: Source, found: Scan, moved: Order) -> Step:
    hashes = found.hashes or [f"{spec.name} {id(source)}"]
    content = Content(source.rows, source.origin, hashes, is_checked=bool(found.hashes))
    if source.kind == "graph":
        order = np.arange(source.n_items, dtype=np.int32) if moved is None else moved
        rows = _prepare_graph(content, order).costing(memory=100 * source.rows.shape[0])
    elif source.kind != "vectors":
        rows = _prepare_matrix(content, moved)
    else:
        rows = _prepare_vectors(content, moved, spec.normalize)
        rows = rows.costing(flops=1500 * source.n_items * source.rows.shape[1])
    return replace(rows, space=spec.name)


def _stack(spec: SpaceSpec, source: Source, found: Scan, order: Order) -> Stack:
    # A source that `plan` has not read has no scans of its subjects.
    scans = found.subjects or [replace(found, hashes=())] * len(source.subjects)
    rows = {
        name: _prepare(spec, subject, own, order)
        for (name, subject), own in zip(source.subjects.items(), scans, strict=True)
    }
    is_signed = any(subject.kind == "dissimilarity" for subject in source.subjects.values())
    return Stack("dissimilarity" if is_signed else source.kind, rows)


def _kept_rows(spec: SpaceSpec, source: Source, found: Scan) -> Order:
    faults = {"hold NaN, infinity or values beyond 1e290": found.not_finite}
    if spec.normalize == "l2":
        faults['are all zero, so normalize = "l2" cannot scale them'] = found.zero
    for fault, rows in faults.items():
        if len(rows) and spec.on_invalid == "error":
            ids = source.all_items.ids
            first = rows[:5].tolist() if ids is None else ids.take(rows[:5]).to_pylist()
            raise InputError(
                f"{source.origin}: {len(rows)} of {source.n_items} rows {fault} "
                f"({'rows' if ids is None else 'items'} {', '.join(map(str, first))}"
                f'{", ..." if len(rows) > 5 else ""}). Fix them, or set on_invalid = "drop".'
            )
    if source.n_items and not any(map(len, faults.values())):
        return None
    kept = np.delete(np.arange(source.n_items, dtype=np.int32), np.concatenate([*faults.values()]))
    if not len(kept):
        raise InputError(f"{source.origin} has no valid rows. Check how it was saved.")
    return kept


@step("prepare", version=1)
def _prepare_vectors(
    layout: Layout, source: Content, order: NDArray[Any] | None, normalize: Normalize
) -> Rounds[Prepared]:
    if order is None and normalize != "zscore":
        return join_vectors((yield [Shard(_convert, block, normalize) for block in source.blocks]))
    raw = Array.concatenate((yield [Shard(_copy, block) for block in source.blocks]))
    spans = moving_blocks(layout, len(raw if order is None else order), 8 * raw.shape[1])
    parts = [span if order is None else order[span] for span in spans]
    moments = None
    if normalize == "zscore":
        moments = merge_moments((yield [Shard(_moments, raw, part) for part in parts]))
    return join_vectors((yield [Shard(_arrange, raw, part, normalize, moments) for part in parts]))


def _convert(context: Context, block: _Block, normalize: Normalize) -> Prepared:
    rows = block.read()
    return write_vectors(context, unit_rows(rows) if normalize == "l2" else rows)


def _copy(context: Context, block: _Block) -> Array:
    return context.write(block.read())


def _rows(context: Context, raw: Array, rows: NDArray[Any] | slice) -> NDArray[Any]:
    return context.read(raw, rows) if isinstance(rows, slice) else context.take(raw, rows)


def _moments(context: Context, raw: Array, rows: NDArray[Any] | slice) -> ColumnMoments:
    return column_moments(_rows(context, raw, rows))


def _arrange(
    context: Context,
    raw: Array,
    rows: NDArray[Any] | slice,
    normalize: Normalize,
    moments: ColumnMoments | None,
) -> Prepared:
    block = _rows(context, raw, rows)
    if moments is not None:
        block = standardise(block, moments)
    return write_vectors(context, unit_rows(block) if normalize == "l2" else block)


@step("prepare", version=1)
def _prepare_matrix(
    layout: Layout, source: Content, order: NDArray[Any] | None
) -> Rounds[Prepared]:
    raw = Array.concatenate((yield [Shard(_copy_as_doubles, block) for block in source.blocks]))
    if order is None:
        return Prepared("distance", len(raw), raw)
    parts = moving_blocks(layout, len(order), raw.row_bytes)
    return join_blocks("distance", (yield [Shard(take_rows, raw, order[p], order) for p in parts]))


def _copy_as_doubles(context: Context, block: _Block) -> Array:
    return context.write(block.read().astype(np.float64, copy=False))


@step("prepare", version=1)
def _prepare_graph(context: Context, source: Content, order: NDArray[Any]) -> Prepared:
    edges = np.concatenate([np.empty((0, 3)), *(block.read() for block in source.blocks)])
    return subgraph(context, edges, len(order), order)
