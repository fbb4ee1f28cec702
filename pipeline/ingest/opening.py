"""From a space's settings to its `Source`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pyarrow.compute as pc

from embedgeom.ingest import names
from embedgeom.ingest.arrays import sparse_in
from embedgeom.ingest.contents import (
    Array,
    Bundle,
    Contents,
    Folder,
    Network,
    Parsed,
    Request,
    Table,
)
from embedgeom.ingest.formats import registry
from embedgeom.ingest.formats.memory import from_memory
from embedgeom.ingest.identity.labels import classes_only
from embedgeom.ingest.kinds.bundles import chosen_array
from embedgeom.ingest.kinds.errors import not_vectors
from embedgeom.ingest.kinds.vectors import matrix_kind, vectors_of
from embedgeom.ingest.limits import check_stack_size
from embedgeom.ingest.source import ArrayRows, Items, Source, with_columns
from embedgeom.schemas.errors import InputError
from embedgeom.schemas.space import EdgeValues, SpaceSpec
from embedgeom.storage.urls import Location

if TYPE_CHECKING:
    from embedgeom.ingest.kinds.triplets import Triplets

# The modules for tables, matrices and graphs need pandas, so each is imported where it is used.


def open_source(
    spec: SpaceSpec, unnamed: EdgeValues | None = None, parsed: Parsed | None = None
) -> Source:
    """Check a space's source and items, and open it. Large binary files are not read yet.

    `unnamed` is what a graph's values are when neither their name nor the space says.
    """
    return with_classes(open_as_saved(spec, unnamed, parsed), spec)


def open_sources(specs: Iterable[SpaceSpec], unnamed: EdgeValues | None = None) -> list[Source]:
    """Spaces whose dimensions have the same names get them in one order, that of the first."""
    parsed: Parsed = {}
    sources = [open_source(spec, unnamed, parsed) for spec in specs]
    orders: dict[frozenset[str], Sequence[str]] = {}
    for at, source in enumerate(sources):
        own = source.dimensions
        if own and (first := orders.setdefault(frozenset(own), own)) != own:
            rows = with_columns(source.rows, names.column_order(first, own))
            sources[at] = replace(source, rows=rows, block_hashes=None)
    return sources


def with_classes(source: Source, spec: SpaceSpec) -> Source:
    """Without the labels that mean no label, and with the decisions about its items."""
    items, counts = source.items, None
    if items.labels is not None:
        labels = classes_only(items.labels, spec.unlabelled, source.origin)
        items = replace(items, labels=labels)
        counts = pc.count_distinct(labels).as_py(), labels.null_count
    decisions = (*source.decisions, *about_items(items, counts))
    return replace(source, items=items, decisions=decisions, is_file=_is_path(spec))


def open_as_saved(
    spec: SpaceSpec, unnamed: EdgeValues | None = None, parsed: Parsed | None = None
) -> Source:
    """As `open_source`, with every label as it was saved."""
    request, contents = _read(spec)
    parsed = {} if parsed is None else parsed
    if request.may_be_stack:
        from embedgeom.ingest.kinds.stacks import subjects_of

        if subjects := subjects_of(contents, request):
            return _stack(subjects, request, spec, parsed)
    return _one_space(_resolved(contents, request), request, spec, parsed, unnamed)


def _one_space(
    contents: Array | Table | Network,
    request: Request,
    spec: SpaceSpec,
    parsed: Parsed,
    unnamed: EdgeValues | None = None,
) -> Source:
    if spec.kind == "graph" or (spec.kind is None and _is_graph(contents)):
        return _graph(contents, request, spec, parsed, unnamed)
    if isinstance(contents, Network):
        raise InputError(f'{request.origin} is a graph, not {spec.kind}. Set kind = "graph".')
    if spec.kind in (None, "vectors"):
        return _vectors(vectors_of(contents, request), request, spec, parsed)
    return _distances(contents, request, spec, parsed)


def read_contents(spec: SpaceSpec) -> tuple[Request, Array | Table | Network]:
    """What a source holds, once a folder's parts are stacked and a bundle's array is chosen."""
    request, contents = _read(spec)
    return request, _resolved(contents, request)


def _read(spec: SpaceSpec) -> tuple[Request, Contents]:
    is_path = _is_path(spec)
    url = os.fspath(spec.source) if is_path else f"space {spec.name!r}"
    settings = spec.key, spec.kind, spec.label, spec.id, spec.dtype, spec.unlabelled, spec.stack
    request = Request(url, *settings)
    return request, registry.read(request) if is_path else from_memory(spec.source, request)


def _resolved(contents: Contents, request: Request) -> Array | Table | Network:
    if isinstance(contents, Folder):
        from embedgeom.ingest.kinds.folders import folder_table, folder_vectors

        stack = folder_vectors if request.kind in (None, "vectors") else folder_table
        contents = stack(contents, request)
    if isinstance(contents, Bundle):
        contents = chosen_array(contents, request)
    assert not isinstance(contents, Folder)
    return contents


def read_triplets(path: Location) -> "Triplets":
    from embedgeom.ingest.kinds.triplets import triplets_of

    request, contents = read_contents(SpaceSpec(name="triplets", source=path, kind="triplets"))
    return triplets_of(contents, request)


def suggested_kind(contents: Array | Table | Network) -> str:
    """The kind that a source looks like, for a study that its author will check."""
    if _is_graph(contents):
        return "graph"
    if isinstance(contents, Table):
        from embedgeom.ingest.kinds.headers import kind_by_header

        return kind_by_header(contents) or "vectors"
    assert isinstance(contents, Array)
    return matrix_kind(contents.rows) or "vectors"


def _is_path(spec: SpaceSpec) -> bool:
    return isinstance(spec.source, str | os.PathLike)


def _is_graph(contents: Array | Table | Network) -> bool:
    if isinstance(contents, Array):
        return sparse_in(contents) is not None and len(set(contents.rows.shape)) == 1
    return isinstance(contents, Network)


def _vectors(array: Array, request: Request, spec: SpaceSpec, parsed: Parsed) -> Source:
    if spec.kind is None and (kind := matrix_kind(array.rows)):
        raise not_vectors(request.origin, kind)
    n_items, width = array.rows.shape
    items, ways = _items(array.about, n_items, request, spec, parsed, array)
    what = f"{n_items:,} x {width:,} vectors" + (f" from {array.part}" if array.part else "")
    return Source(
        "vectors",
        request.origin,
        n_items,
        array.rows,
        items,
        array.block_hashes,
        (what, *ways),
        array.passed_over,
        array.dimensions,
    )


def _distances(
    contents: Array | Table, request: Request, spec: SpaceSpec, parsed: Parsed
) -> Source:
    from embedgeom.ingest.kinds.distances import to_distances
    from embedgeom.ingest.kinds.matrices import matrix_of
    from embedgeom.ingest.kinds.triplets import similarities, triplets_of

    origin = request.origin
    if spec.kind == "triplets":
        matrix = similarities(triplets_of(contents, request), origin)
    else:
        matrix = matrix_of(contents, request)
    n_items, array = len(matrix.values), contents if isinstance(contents, Array) else None
    items, ways = _items(matrix.about, n_items, request, spec, parsed, array, matrix.ordered)
    is_signed = to_distances(matrix.values, items.ids, origin, spec)
    what = "triplets" if spec.kind == "triplets" else f"a {spec.kind} matrix"
    what += f" of {n_items:,} items" + (f" from {array.part}" if array and array.part else "")
    decisions = (f"{what}, with negative values" if is_signed else what, *ways)
    kind: Any = "dissimilarity" if is_signed else "distance"
    return Source(kind, origin, n_items, ArrayRows(matrix.values), items, decisions=decisions)


def _stack(
    parts: Mapping[str, Contents], request: Request, spec: SpaceSpec, parsed: Parsed
) -> Source:
    from embedgeom.ingest.kinds import stacks
    from embedgeom.ingest.kinds.distances import to_distances

    subjects: dict[str, Source] = {}
    for name, part in parts.items():
        key = name if "*" in (request.key or "") and isinstance(part, Bundle) else request.key
        own = replace(request, url=f"{request.origin} (subject {name})", key=key)
        subjects[name] = source = _one_space(_resolved(part, own), own, spec, parsed)
        if source.kind == "graph":
            raise InputError(f"{own.origin} is a graph, and a stack holds matrices or vectors.")
        if source.kind != "vectors":
            check_stack_size(len(parts) * source.n_items**2, request.origin)
    first, *others = (subjects := stacks.in_one_order(subjects)).values()
    if not others:
        return first
    kind: Any = "vectors"
    if first.kind == "vectors":
        rows = stacks.side_by_side([each.rows for each in subjects.values()])
    else:
        rows = ArrayRows(mean := stacks.mean_matrix([first, *others]))
        as_distances = spec.model_copy(update={"kind": "distance"})
        is_signed = to_distances(mean, first.items.ids, request.origin, as_distances)
        kind = "dissimilarity" if is_signed else "distance"
    what, *ways = first.decisions
    decisions = (f"a stack of {len(subjects):,} subjects, the first {what}", *ways)
    origin, items = request.origin, first.items
    return Source(kind, origin, first.n_items, rows, items, None, decisions, subjects=subjects)


def _graph(
    contents: Array | Table | Network,
    request: Request,
    spec: SpaceSpec,
    parsed: Parsed,
    unnamed: EdgeValues | None,
) -> Source:
    from embedgeom.ingest.identity.items import read_sheets
    from embedgeom.ingest.kinds.graphs import graph_of
    from embedgeom.ingest.kinds.lengths import Lengths

    lengths = Lengths(request.origin, spec.key, spec.values, unnamed)
    edges, n_nodes, items, ways = graph_of(
        contents, read_sheets(spec.items, request, parsed), lengths, request
    )
    decisions = (f"a graph of {n_nodes:,} nodes and {len(edges):,} edges", *ways)
    return Source("graph", request.origin, n_nodes, ArrayRows(edges), items, decisions=decisions)


def _items(
    about: Any,
    n_items: int,
    request: Request,
    spec: SpaceSpec,
    parsed: Parsed,
    array: Array | None,
    ordered: bool = True,
) -> tuple[Items, Sequence[str]]:
    index, unread = (array.index, array.unread) if array else ((), ())
    if about is None and not (spec.items or spec.label or spec.id):
        return Items(unread=unread), ()
    import pandas as pd

    from embedgeom.ingest.identity.items import Sheet, describe, read_sheets

    own = Sheet.of(pd.DataFrame() if about is None else about, request.origin, request, index)
    own = replace(own, items=replace(own.items, unread=unread))
    return describe(
        own, read_sheets(spec.items, request, parsed), n_items, request, ordered=ordered
    )


def about_items(items: Items, counts: tuple[int, int] | None) -> list[str]:
    """With labels, `counts` are those of the classes and of the unlabelled items."""
    found = ["no ids" if items.ids is None else f"ids from {names.title(items.id_column)}"]
    if counts is None:
        found.append("no labels")
    else:
        unlabelled = f", {counts[1]:,} unlabelled" if counts[1] else ""
        found.append(f"labels from {items.label_column!r} ({counts[0]:,} classes{unlabelled})")
    if items.features:
        found.append(f"features {names.listing(list(items.features))}")
    return found
