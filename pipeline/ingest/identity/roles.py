"""What each column of a table about items is for."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from embedgeom.ingest import names
from embedgeom.ingest.cells import (
    holds_whole_numbers,
    numeric_share,
    place,
    to_floats,
    to_text,
)
from embedgeom.ingest.contents import Request
from embedgeom.ingest.identity.spelling import refuse_lookalikes
from embedgeom.ingest.limits import MAX_ID_LENGTH
from embedgeom.ingest.names import counts_rows, find, is_distinct
from embedgeom.ingest.source import Certainty, Items
from embedgeom.schemas.errors import InputError


def items_of(
    table: pd.DataFrame, origin: str, request: Request, index: Collection[str] = ()
) -> Items:
    """Every column is kept as what it could be. `index` lists those that the source set apart."""
    label = label_column(table, request.label)
    declared = declared_id_column(table, request)
    features, texts, keys = {}, {}, {}
    for name, column in table.items():
        if name in (label, declared):
            continue
        if is_numeric := _is_numeric(column):
            if not (names.is_index(name) or name in index):
                features[str(name)] = to_floats(column, origin)
            if not holds_whole_numbers(column):
                continue
        elif not _holds_scalars(column):
            continue
        cells = to_text(column)
        is_grouping = name in index and not is_distinct(cells)
        if (is_grouping or not is_numeric) and not names.is_index(name):
            texts[str(name)] = cells
        if _could_identify(name, cells) and name != label_column(table, None):
            keys[str(name)] = cells
    if len(levels := [name for name in index if name in table]) > 1:
        joined = pc.binary_join_element_wise(*(to_text(table[name]) for name in levels), "/")
        if is_distinct(joined):
            name = "index levels" if any(map(names.is_index, levels)) else "/".join(levels)
            keys[name], index = joined, [name, *index]
    if declared is None:
        chosen, certainty = _likeliest(table, keys, texts, index)
    else:
        chosen, is_set = declared, request.id and find([declared], request.id)
        certainty = Certainty.SET if is_set else Certainty.NAMED
        keys[chosen] = checked_ids(table[chosen], origin)
    if chosen is not None and (certainty > Certainty.FOUND or names.is_id_like(chosen)):
        features.pop(chosen, None)
    labels = None if label is None else to_text(table[label])
    if labels is not None:
        refuse_lookalikes(labels, origin)
    return Items(
        ids=None if chosen is None else keys[chosen],
        labels=labels,
        features=features,
        texts=texts,
        keys=keys,
        id_column=chosen or "",
        certainty=certainty,
        label_column=str(label),
    )


def label_column(table: pd.DataFrame, label: str | None) -> str | None:
    return find(table, label) if label else find(table, *names.LABEL_NAMES)


def declared_id_column(table: pd.DataFrame, request: Request) -> str | None:
    """The column that must hold ids: the one that `id` names, or else one named `item` or `id`."""
    return find(table, *filter(None, [request.id]), *names.FIRM_ID_NAMES)


def checked_ids(column: pd.Series, origin: str) -> pa.Array:
    ids = _filled_text(column, origin)
    if not is_distinct(ids):
        second = int(np.argmax(ids.to_pandas().duplicated()))
        first = pc.index(ids, ids[second]).as_py()
        raise InputError(
            f"{origin} has the id {ids[second].as_py()!r} twice, at {place(column, first)} and "
            f"{place(column, second)}. Give each item its own id."
        )
    return ids


def number_ids(table: pd.DataFrame, origin: str) -> tuple[pa.Array, NDArray[np.int64]]:
    """The ids in all of a table's cells, as they first appear, and each cell's position there."""
    cells = pa.concat_arrays([_filled_text(column, origin) for _, column in table.items()])
    row_by_row = np.arange(len(cells)).reshape(table.shape[::-1]).T.ravel()
    encoded = cells.take(row_by_row).dictionary_encode()
    refuse_lookalikes(encoded.dictionary, origin)
    return encoded.dictionary, encoded.indices.to_numpy().astype(np.int64).reshape(table.shape)


def id_table(ids: pa.Array) -> pd.DataFrame:
    return pd.DataFrame({"item": pd.arrays.ArrowExtensionArray(ids)})


def _could_identify(name: Any, cells: pa.Array) -> bool:
    """An index that counts or restarts says nothing. Other columns may have a few faults."""
    if names.is_index(name):
        return is_distinct(cells) and not counts_rows(cells)
    return bool(2 * pc.count_distinct(cells).as_py() > len(cells))


def _likeliest(
    table: pd.DataFrame,
    keys: Mapping[str, pa.Array],
    texts: Collection[str],
    index: Collection[str],
) -> tuple[str | None, Certainty]:
    """Which of the keys names the rows in the results. Joins weigh all of them."""
    usable = [
        n for n, cells in keys.items() if is_distinct(cells) and _longest(cells) <= MAX_ID_LENGTH
    ]
    columns = [name for name in table if not names.is_index(name)]
    named = [
        find(usable, *names.ID_NAMES),
        *(name for name in usable if names.is_index(name) and not _is_a_slice(table[name])),
        *(name for name in columns[:1] if table.shape[1] > 1 and name in usable and name in texts),
    ]
    if firm := [name for name in named if name is not None]:
        return firm[0], Certainty.NAMED
    likely = [name for name in usable if name in index or names.is_id_like(name) or name in texts]
    ranked = sorted(
        likely,
        key=lambda name: (names.is_index(name), name not in index, not names.is_id_like(name)),
    )
    return next(iter(ranked), None), Certainty.FOUND


def _is_a_slice(index: pd.Series) -> bool:
    """Evenly stepped numbers are what is left of pandas' own index after `table[10:]`."""
    return _is_numeric(index) and len(np.unique(np.diff(to_floats(index, "")))) == 1


def _filled_text(column: pd.Series, origin: str) -> pa.Array:
    cells = to_text(column)
    where = f"column {column.name!r}"
    if cells.null_count:
        row = pc.index(cells.is_null(), True).as_py()
        raise InputError(
            f"{origin}, {place(column, row)} has no id in {where}. Fill it in, or remove the row."
        )
    if _longest(cells) > MAX_ID_LENGTH:
        raise InputError(
            f"{origin}, {where} has an id of {_longest(cells):,} characters, and an id may have "
            f"{MAX_ID_LENGTH:,}. Give the items shorter ids, and that column another name."
        )
    if column.dtype.kind == "f":
        kind = getattr(column.dtype, "numpy_dtype", column.dtype)
        if np.spacing(np.asarray(column.abs().max(), kind)) > 1:
            raise InputError(
                f"{origin}, {where} has ids that are too large for {kind}, which has rounded "
                "them. Save them as text or as integers."
            )
    return cells


def _longest(cells: pa.Array) -> int:
    return int(pc.max(pc.utf8_length(cells)).as_py() or 0)


def _is_numeric(column: pd.Series) -> bool:
    return numeric_share(column) in (0, 1) and numeric_share(column.dropna(), sample=None) == 1


def _holds_scalars(column: pd.Series) -> bool:
    filled = column.dropna()
    return len(filled) > 0 and not isinstance(filled.iloc[0], dict) and not np.ndim(filled.iloc[0])
