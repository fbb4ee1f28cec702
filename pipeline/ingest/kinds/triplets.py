"""Odd-one-out trials, and the similarities that they imply."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from embedgeom.ingest import names
from embedgeom.ingest.cells import place
from embedgeom.ingest.contents import Array, Contents, Request, Table
from embedgeom.ingest.formats.text import with_header
from embedgeom.ingest.identity.roles import id_table, number_ids
from embedgeom.ingest.kinds.matrices import Matrix
from embedgeom.ingest.limits import check_matrix_size
from embedgeom.schemas.errors import InputError

_FORM = "item_a,item_b,item_c,odd"


class Triplets(NamedTuple):
    ids: pa.Array
    """Distinct strings, in the order in which they first appear."""
    trials: NDArray[np.int64]
    """One row a trial, of positions in `ids`: the two that go together, then the odd one."""


def triplets_of(contents: Contents, request: Request) -> Triplets:
    origin = request.origin
    table = _four_columns(contents, origin)
    ids, cells = number_ids(table, origin)
    shown, is_odd = cells[:, :3], cells[:, :3] == cells[:, 3:]
    if (repeats := (shown == np.roll(shown, 1, axis=1)).any(axis=1)).any():
        raise InputError(
            f"{origin}, {place(table, int(repeats.argmax()))} shows one item twice. "
            "Remove the trial, or correct its ids."
        )
    if (strays := ~is_odd.any(axis=1)).any():
        row = int(strays.argmax())
        raise InputError(
            f"{origin}, {place(table, row)}: the odd one, {ids[cells[row, 3]].as_py()!r}, is not "
            f"among {names.listing(ids.take(shown[row]))}. The columns are {_FORM}, and `odd` "
            "repeats the id that was picked, not its position."
        )
    return Triplets(ids, np.take_along_axis(shown, np.argsort(is_odd, kind="stable"), axis=1))


def similarities(triplets: Triplets, origin: str) -> Matrix:
    """For each pair, the share of the trials showing both in which neither was the odd one."""
    ids, trials = triplets
    n_items = len(ids)
    ends = np.sort(trials[:, [[0, 1], [0, 2], [1, 2]]], axis=2)
    pairs = ends[..., 0] * n_items + ends[..., 1]
    seen, position, times = np.unique(pairs, return_inverse=True, return_counts=True)
    if len(seen) < (n_pairs := math.comb(n_items, 2)):
        raise InputError(
            f"{origin} shows {len(seen):,} of the {n_pairs:,} pairs of its {n_items:,} items "
            f"together ({math.floor(1e4 * len(seen) / n_pairs) / 100:g}%), so the others have no "
            "similarity. Learn a space from the trials with `embedgeom align`, and use that."
        )
    check_matrix_size(n_items, origin)
    values = np.full((n_items, n_items), np.nan)
    values.flat[seen] = np.bincount(position.reshape(-1, 3)[:, 0], minlength=len(seen)) / times
    return Matrix(values, id_table(ids), ordered=False)


def _four_columns(contents: Contents, origin: str) -> pd.DataFrame:
    if isinstance(contents, Array) and contents.rows.shape[1] == 4:
        return pd.DataFrame(contents.load())
    if not isinstance(contents, Table):
        raise InputError(f"{origin} does not have four columns. Triplets are {_FORM}.")
    cells = contents.whole().cells
    if not contents.named:
        first = cells.iloc[0].fillna("").tolist()
        if len(first) >= 4 and first[3] in first[:3]:
            return cells.iloc[:, :4]
        cells = with_header(cells, origin)
    if columns := names.find_all(list(cells), names.TRIPLET_NAMES):
        return cells[columns]
    # Any names will do: `odd` must repeat one of the three, which no other layout does.
    others = [name for name in cells if not names.is_index(name)]
    if len(others) == 4:
        return cells[others]
    raise InputError(
        f"{origin} starts with {names.listing(list(cells))}. Triplets need the header {_FORM}, "
        "where `odd` repeats the id that was picked."
    )
