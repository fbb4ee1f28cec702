"""Stacks: sources that hold the same items once for each subject."""

import math
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from embedgeom.ingest import names
from embedgeom.ingest.arrays import is_real, sparse_in, to_numpy
from embedgeom.ingest.cells import to_text
from embedgeom.ingest.contents import Array, Bundle, Contents, Folder, Request, Sliceable, Table
from embedgeom.ingest.formats import registry
from embedgeom.ingest.formats.folders import partition_values
from embedgeom.ingest.formats.text import with_header
from embedgeom.ingest.identity.spelling import positions
from embedgeom.ingest.kinds.bundles import chosen_array, chosen_name, is_one_vector_an_item
from embedgeom.ingest.kinds.matrices import expanded, matrix_of
from embedgeom.ingest.kinds.vectors import vectors_of
from embedgeom.ingest.limits import check_stack_size
from embedgeom.ingest.source import ArrayRows, Rows, Source
from embedgeom.schemas.errors import InputError
from embedgeom.storage.files import reading
from embedgeom.storage.urls import suffix

_SUBJECT_NAMES = ("subject", "subjects", "subj", "subject_id", "participant", "participant_id")

Parts = Sequence[tuple[str, Contents]]
"""Each subject's name, and what a file of that subject alone would hold."""


def subjects_of(contents: Contents, request: Request) -> dict[str, Contents]:
    """Empty if the source is no stack."""
    parts: Parts = ()
    if isinstance(contents, Folder):
        parts = _from_folder(contents, request)
    elif isinstance(contents, Bundle):
        parts = _from_bundle(contents, request)
    elif isinstance(contents, Table):
        parts = _from_table(contents, request)
    elif isinstance(contents, Array) and not sparse_in(contents):
        parts = _from_rows(contents, request)
    if request.stack and not parts:
        raise InputError(
            f"{request.origin} is no stack. Give an array with the subjects along its first axis, "
            "a table with a column `subject`, or a glob of one file a subject."
        )
    if len(found := dict(parts)) < len(parts):
        twice = next(name for name, part in parts if found[name] is not part)
        raise InputError(
            f"{request.origin} has the subject {twice!r} twice. Average a subject's sessions."
        )
    return found


def _from_folder(folder: Folder, request: Request) -> Parts:
    def read(name: str) -> Contents:
        return registry.read_file(replace(request, url=f"{folder.url}/{name}"))

    files = folder.names
    if not request.stack and (len(files) < 2 or _are_parts(*map(read, files[:2]), request=request)):
        return ()
    stems = [name[: name.lower().rindex(suffix(name))] for name in files]
    # Where each subject has a folder, the files in them may all have one name.
    folders = [posixpath.dirname(name) for name in files]
    called = [", ".join(map(str, partition_values(name).values())) for name in files]
    subjects = next(each for each in (called, folders, stems, files) if _are_names(each))
    return list(zip(subjects, map(read, files), strict=True))


def _are_names(texts: Sequence[str]) -> bool:
    return all(texts) and len(set(texts)) == len(texts)


def _are_parts(*files: Contents, request: Request) -> bool:
    """Whether these are pieces of one table, rather than each a matrix."""
    if not all(isinstance(each, Table) for each in files):
        return False
    try:
        matrices = [matrix_of(each, request) for each in files if isinstance(each, Table)]
    except InputError:
        return True
    return min(len(matrix.values) for matrix in matrices) < 3


def _from_bundle(bundle: Bundle, request: Request) -> Parts:
    arrays, key = bundle.arrays, request.key
    if key is None and is_one_vector_an_item(arrays):
        return _from_rows(chosen_array(bundle, request), request)
    subjects = names.find(arrays, *_SUBJECT_NAMES)
    beside = {
        name: array for name, array in arrays.items() if name != subjects and len(_axes(array)) < 2
    }
    spaces = [name for name, array in arrays.items() if is_real(array) and len(_axes(array)) > 1]
    if key and "*" in key:
        if not (spaces := [name for name in arrays if fnmatchcase(name, key.strip("/"))]):
            known = names.listing(list(arrays))
            raise InputError(f"No array of {request.origin} matches {key!r}. It has {known}.")
    elif key or not request.stack or len(spaces) < 2:
        name = chosen_name({n: each for n, each in arrays.items() if n != subjects}, request)
        with reading(request.origin):
            layers = _layers(arrays[name], request)
            called = to_numpy(arrays[subjects][:]).ravel() if subjects else ()
        return _named(called, [Bundle({name: each, **beside}) for each in layers])
    # An array that is another subject's must not be taken for this one's items.
    beside = {name: array for name, array in beside.items() if name not in spaces}
    return [(name, Bundle({name: arrays[name], **beside})) for name in spaces]


def _axes(array: Sliceable) -> list[int]:
    return [size for size in array.shape if size > 1]


def _layers(array: Sliceable, request: Request) -> list[NDArray[Any]]:
    """One array a subject. MATLAB's users put the subjects last."""
    axes = _axes(array)
    if len(axes) > 3:
        raise InputError(
            f"{request.origin} has shape {tuple(array.shape)}, but a stack is subjects x items x "
            "items. Average over the other axis, such as a subject's sessions, and save that."
        )
    if len(axes) < 2 or hasattr(array, "compressed") or not is_real(array):
        return []
    if len(axes) == 2 and len(array.shape) < 3 and not _is_condensed(axes, request):
        return []
    check_stack_size(math.prod(axes), request.origin)
    values = to_numpy(array[:]).reshape(axes)
    if len(axes) == 2:
        is_condensed = _is_condensed(axes, request)
        return [expanded(row, request.origin) for row in values] if is_condensed else [values]
    is_last = request.holds_matrices and axes[0] == axes[1] != axes[2]
    return list(np.moveaxis(values, -1, 0) if is_last else values)


def _is_condensed(shape: Sequence[int], request: Request) -> bool:
    """A table with more rows than this is likelier a mistake than a stack, unless it is told."""
    n_rows, width = shape
    is_triangle = math.isqrt(8 * width + 1) ** 2 == 8 * width + 1
    return request.holds_matrices and is_triangle and (request.stack or 1 < n_rows < width - 2)


def _from_rows(array: Array, request: Request) -> Parts:
    if not _is_condensed(array.rows.shape, request):
        return ()
    check_stack_size(math.prod(array.rows.shape), request.origin)
    about = pd.DataFrame() if array.about is None else array.about
    column = names.find(about, *_SUBJECT_NAMES, "item")
    layers = [Array(ArrayRows(expanded(row, request.origin))) for row in array.load()]
    return _named(() if column is None else about[column].to_numpy(), layers)


def _from_table(table: Table, request: Request) -> Parts:
    first = list(table.cells) if table.named else table.cells.iloc[0].dropna().tolist()
    if names.find(first, *_SUBJECT_NAMES) is None:
        n_rows, width = table.cells.shape
        may_be_rows = request.stack or (n_rows < width - 2 and not names.find_ends(first))
        return _from_wide(table, request) if may_be_rows else ()
    cells = table.whole().cells
    cells = cells if table.named else with_header(cells, request.origin)
    subjects = to_text(cells[column := names.find(cells, *_SUBJECT_NAMES)])
    if subjects.null_count:
        raise InputError(f"{request.origin} has rows with no {column!r}. Fill it in.")
    groups = cells.drop(columns=column).groupby(subjects.to_numpy(zero_copy_only=False), sort=False)
    if len(groups) == len(cells):
        return _from_wide(table, request)
    # One matrix may describe its items by a column of this name, as with photos of people.
    if not (request.stack or names.find_ends(first) or len(cells) > cells.shape[1]):
        return ()
    index = tuple(name for name in table.index if name != column)
    return [(str(name), Table(rows, index=index)) for name, rows in groups]


def _from_wide(table: Table, request: Request) -> Parts:
    try:
        array = vectors_of(table, replace(request, kind="vectors", id=None, label=None))
    except InputError:
        return ()  # Its faults are then told as a matrix's.
    return _from_rows(array, request)


def _named(subjects: Any, layers: Sequence[Contents]) -> Parts:
    called = to_text(pd.Series(subjects if len(subjects) == len(layers) else range(len(layers))))
    return list(zip(map(str, called.to_pylist()), layers, strict=True))


def in_one_order(subjects: Mapping[str, Source]) -> dict[str, Source]:
    """Every subject with the first one's items, in its order."""
    first, found = next(iter(subjects.values())), {}
    for name, source in subjects.items():
        ours, theirs = first.items.ids, source.items.ids
        if source.n_items != first.n_items or (ours is None) != (theirs is None):
            one, other = (
                f"{each.n_items:,} items {'without' if each.items.ids is None else 'with'} ids"
                for each in (source, first)
            )
            raise InputError(
                f"{source.origin} has {one}, but {first.origin} has {other}. "
                "Give every subject the same items."
            )
        if ours is not None and theirs is not None and not ours.equals(theirs):
            if (missing := (order := positions(ours, theirs)) < 0).any():
                raise InputError(
                    f"{source.origin} lacks {names.listing(ours.filter(missing), 3)}, which "
                    f"{first.origin} has. Give every subject the same items."
                )
            values = source.rows.read(0, source.n_items)[order]
            rows = ArrayRows(values if source.kind == "vectors" else values[:, order])
            source = replace(source, rows=rows, block_hashes=None)
        found[name] = replace(source, items=first.items)
    return found


def mean_matrix(subjects: Sequence[Source]) -> NDArray[np.float64]:
    """Of the values as they were given, before any were raised above 0."""
    n = subjects[0].n_items
    total = np.zeros((n, n))
    for source in subjects:
        total += (values := source.rows.read(0, n))
        if source.kind == "dissimilarity":
            total -= 2 * values.min(where=~np.eye(n, dtype=bool), initial=np.inf)
    np.fill_diagonal(total, 0)
    return total / len(subjects)


@dataclass(frozen=True, eq=False)
class _SideBySide:
    parts: Sequence[Rows]
    shape: tuple[int, int]

    def read(self, start: int, stop: int) -> NDArray[Any]:
        return np.hstack([part.read(start, stop) for part in self.parts])


def side_by_side(parts: Sequence[Rows]) -> Rows:
    """Vectors whose squared distances are the sum of the subjects'."""
    n_rows = parts[0].shape[0]
    joined = _SideBySide(parts, (n_rows, sum(part.shape[1] for part in parts)))
    is_held = any(isinstance(part, ArrayRows) for part in parts)
    return ArrayRows(joined.read(0, n_rows)) if is_held else joined
