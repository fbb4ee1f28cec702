"""Files of verification trials: two items, and whether they are the same."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from embedgeom.ingest.names import find, find_ends, listing
from embedgeom.ingest.source import Source
from embedgeom.jobs.spaces import Trials
from embedgeom.jobs.steps import NotApplicable
from embedgeom.schemas.errors import InputError
from embedgeom.storage.files import reading
from embedgeom.storage.urls import redacted, suffix

if TYPE_CHECKING:
    import pandas as pd

_SAME = pa.array(["1", "1.0", "true", "target", "tgt"])
_DIFFERENT = pa.array(["0", "0.0", "-1", "false", "nontarget", "imp"])
_FORMS = "Give the columns item_a,item_b,same, or lines such as `1 a b` or `a b target`."


class TrialList(NamedTuple):
    origin: str
    names: pa.Array
    pairs: NDArray[np.int32]
    """Positions in `names`."""
    same: NDArray[np.bool_]


def read_trials(path: str) -> TrialList:
    """From a table with a header, or from lines as VoxCeleb or Kaldi writes them."""
    from embedgeom.ingest.cells import place, to_text

    table, origin = _columns(path), redacted(path)
    a, b, verdicts = (to_text(column) for _, column in table.items())
    is_clear = pc.and_(_are_verdicts(verdicts), pc.and_(a.is_valid(), b.is_valid()))
    if (at := pc.index(is_clear, False).as_py()) >= 0:
        cells = " ".join(str(each[at].as_py() or "_") for each in (a, b, verdicts))
        raise InputError(f"{origin}, {place(table, at)}: `{cells}` is not a trial. {_FORMS}")
    same = pc.is_in(pc.utf8_lower(verdicts), _SAME).to_numpy(zero_copy_only=False)
    if same.all() or not same.any():
        kind = "impostor" if same.any() else "genuine"
        raise InputError(f"{origin} has no {kind} trials. Error rates need both kinds.")
    ends = pa.concat_arrays([a, b]).dictionary_encode()
    return TrialList(origin, ends.dictionary, ends.indices.to_numpy().reshape(2, -1).T, same)


def _are_verdicts(cells: pa.Array) -> pa.Array:
    return pc.is_in(pc.utf8_lower(cells), pa.concat_arrays([_SAME, _DIFFERENT]))


def _columns(path: str) -> "pd.DataFrame":
    """The two items and the verdict, in that order."""
    import pandas as pd

    from embedgeom.ingest.cells import to_text
    from embedgeom.ingest.formats.text import read_cells, with_header

    origin = redacted(path)
    with reading(path):
        table = pd.read_parquet(path) if suffix(path) == ".parquet" else read_cells(path)
    if len(table) and find_ends(table.iloc[0].tolist()):
        table = with_header(table, origin)
    if (ends := find_ends(list(table))) and (verdict := find(table, "same", "target", "label")):
        return table[[*ends, verdict]]
    if table.shape[1] != 3 or table.empty:
        raise InputError(f"{origin} is not a list of trials. {_FORMS}")
    first, last = (pc.sum(_are_verdicts(to_text(table.iloc[:, at]))).as_py() for at in (0, 2))
    if first == last == len(table):
        raise InputError(f"{origin}: the first or the last column may be the verdict. {_FORMS}")
    return table.iloc[:, [1, 2, 0]] if first > last else table


def locate_trials(
    read: Callable[[str], TrialList], source: Source, order: NDArray[np.int32] | None, path: str
) -> Trials:
    """The trials, between the rows of a space that has the source's rows in this order."""
    from embedgeom.ingest.identity.spelling import positions

    listed, ids = read(path), source.all_items.ids
    ids = pa.array(np.arange(source.n_items)).cast(pa.string()) if ids is None else ids
    found = positions(listed.names, ids)
    if (is_absent := found < 0).any():
        message = (
            f"{listed.origin} names {is_absent.sum():,} items that {source.origin} lacks: "
            f"{listing(listed.names.filter(is_absent), 3)}. Its own are {listing(ids, 3)}."
        )
        if is_absent.all():  # The list may be for the study's other spaces.
            raise NotApplicable("trials_elsewhere", message)
        raise InputError(f"{message} Add those items, or remove their trials.")
    order = np.arange(source.n_items, dtype=np.int32) if order is None else order
    rows = np.full(source.n_items, -1, np.int32)
    rows[order] = np.arange(len(order))
    pairs = rows[found][listed.pairs]
    is_kept = (pairs >= 0).all(axis=1)
    return Trials(pairs[is_kept], listed.same[is_kept], int(np.count_nonzero(~is_kept)))
