"""Reading a space's vectors and items, exactly as a run would."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import NDArray

from embedgeom.api.keywords import spelled_out
from embedgeom.api.options import SpaceOptions
from embedgeom.ingest import open_source, stored_items
from embedgeom.ingest.contents import Array
from embedgeom.ingest.source import Rows, Source, row_blocks
from embedgeom.schemas.errors import InputError
from embedgeom.study.loading import check_single, load_study

if TYPE_CHECKING:
    import pandas as pd


class LazyRows:
    """A read-only array that reads only the rows that an index asks for."""

    ndim = 2

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self.shape = rows.shape

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return self._rows.read(0, 1).dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[NDArray[Any]]:
        for block in row_blocks(self.shape):
            yield from np.array(self._rows.read(*block))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[:], dtype)

    def __getitem__(self, index: Any) -> Any:
        first, *others = index if isinstance(index, tuple) and index else (index,)
        if first is None or first is Ellipsis:
            return self[:][index]
        if isinstance(first, slice):
            wanted = np.arange(*first.indices(len(self)))
            return self._take(wanted)[slice(None), *others]
        wanted = np.arange(len(self))[first]
        return self._take(wanted.ravel())[np.arange(wanted.size).reshape(wanted.shape), *others]

    def _take(self, wanted: NDArray[Any]) -> NDArray[Any]:
        taken = np.empty((len(wanted), self.shape[1]), self.dtype)
        order = np.argsort(wanted, kind="stable")
        cuts = np.searchsorted(wanted[order], [stop for _, stop in row_blocks(self.shape)])
        for places in filter(len, np.split(order, cuts)):
            rows = wanted[places]
            taken[places] = self._rows.read(int(rows[0]), int(rows[-1]) + 1)[rows - rows[0]]
        return taken

    def __repr__(self) -> str:
        return f"<{self.shape[0]:,} x {self.shape[1]:,} rows of {self.dtype}, read when indexed>"


@dataclass(frozen=True, eq=False, repr=False)
class OpenedSpace:
    """What `read_space` returns. It serves as a source, and prints as how it was read."""

    _source: Source
    _contents: Array

    @property
    def vectors(self) -> LazyRows:
        """The rows as saved, before `normalize`. For a matrix, its distances."""
        return LazyRows(self._source.rows)

    @cached_property
    def items(self) -> "pd.DataFrame":
        """A row for each vector: `item` and `label` if there are any, then the other columns."""
        import pandas as pd

        found = self._source.items
        texts = {"item": found.ids, "label": found.labels}
        columns = {name: cells.to_pandas() for name, cells in texts.items() if cells is not None}
        for name, cells in found.texts.items():
            if name != found.id_column:
                columns.setdefault(name, cells.to_pandas())
        for name, values in found.features.items():
            columns.setdefault(name, values)
        return pd.DataFrame(columns, pd.RangeIndex(self._source.n_items))

    def __repr__(self) -> str:
        return f"{self._source.origin}: {self._source.summary}"


@spelled_out()
def read_space(source: Any, **settings: Unpack[SpaceOptions]) -> OpenedSpace:
    """Open a stored space, or any other source of vectors or distances.

    >>> import pandas as pd
    >>> space = read_space(pd.DataFrame({"word": ["cat", "dog"], "emb": [[0.5, 1], [2, 0.5]]}))
    >>> space.vectors[-1].tolist(), space.items["item"].tolist()
    ([2.0, 0.5], ['cat', 'dog'])
    """
    check_single(source)
    (spec,) = load_study({"source": source}, None, settings).space
    opened = open_source(spec)
    if opened.kind not in ("vectors", "distance"):
        raise InputError(f"{opened.origin} holds no vectors or distances. Give it to a run.")
    about = stored_items.to_frame(opened.items)
    contents = Array(opened.rows, about, opened.block_hashes, dimensions=opened.dimensions)
    return OpenedSpace(opened, contents)
