"""What a reader is asked for and what it returns, before the space's kind gives it a meaning."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol

from numpy.typing import NDArray

from embedgeom.ingest.source import Rows
from embedgeom.schemas.errors import InputError
from embedgeom.schemas.space import Kind
from embedgeom.storage.urls import redacted

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Request:
    """A file to read, and the settings of its space that bear on reading."""

    url: str
    key: str | None = None
    kind: Kind | None = None
    label: str | None = None
    id: str | None = None
    dtype: str | None = None
    unlabelled: tuple[str, ...] | None = None
    stack: bool = False

    @property
    def holds_matrices(self) -> bool:
        return self.kind in ("distance", "similarity")

    @property
    def may_be_stack(self) -> bool:
        return self.stack or self.holds_matrices

    @property
    def origin(self) -> str:
        return redacted(self.url)


type Parsed = dict[str, pd.DataFrame]
"""The text files of items read so far. The spaces of one study often share them."""


class NoRows(InputError):
    """A file is whole, but has no rows. Among the parts of a folder, it is passed over."""


class Sliceable(Protocol):
    """An array that gives a range of its first axis."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> Any: ...

    def __getitem__(self, rows: slice, /) -> Any: ...


@dataclass(frozen=True, eq=False)
class Array:
    """Numbers in rows."""

    rows: Rows
    about: pd.DataFrame | None = None
    """The source's own columns about its rows, as in an items file."""
    block_hashes: tuple[str, ...] | None = None
    part: str = ""
    """What part of the source the numbers are, such as `the column 'emb'`."""
    dimensions: tuple[str, ...] | None = None
    """The names of its columns, if they have any."""
    passed_over: tuple[str, ...] = ()
    """What else the source holds that is not in `about`."""
    unread: tuple[str, ...] = ()
    """Those of them that have a value for each row, and so may be ids, but cannot be read."""
    index: tuple[str, ...] = ()
    """The columns of `about` that the source set apart as its rows' names."""

    def load(self) -> NDArray[Any]:
        return self.rows.read(0, self.rows.shape[0])


@dataclass(frozen=True, eq=False)
class Bundle:
    """Arrays under names. A `/` in a name separates groups."""

    arrays: Mapping[str, Sliceable]
    axes: Mapping[str, str] = field(default_factory=dict)
    """The name of an array's first axis, where the format has one."""


class TableFile(Protocol):
    """The rest of a table of which only the first rows have been read."""

    def whole(self) -> pd.DataFrame: ...

    def split(
        self, table: Table, columns: Sequence[Any], width: int, dtype: str | None
    ) -> tuple[Rows, pd.DataFrame] | None:
        """The vectors in these of `table`'s columns, and its other columns.

        None if they cannot be had without a look at each cell.
        """


@dataclass(frozen=True, eq=False)
class Table:
    """Cells in columns: text from a text file, or the types that the source gave them."""

    cells: pd.DataFrame
    named: bool = True
    """False if the first row of `cells` may be either a header or data."""
    index: tuple[str, ...] = ()
    """The columns that the source set apart as its rows' names."""
    file: TableFile | None = None
    """If set, `cells` may be only the first rows."""

    def whole(self) -> Table:
        return self if self.file is None else replace(self, cells=self.file.whole(), file=None)


@dataclass(frozen=True, eq=False)
class Network:
    """Edges between nodes that are numbered from 0, possibly with repeats and loops."""

    ends: NDArray[Any]
    lengths: NDArray[Any]
    n_nodes: int
    about: pd.DataFrame | None = None
    attributes: Sequence[Mapping[str, Any]] = ()
    """Each edge's named values, any of which a space may choose in place of `lengths`."""


@dataclass(frozen=True, eq=False)
class Folder:
    """Files of one format, none of which has been opened."""

    url: str
    names: Sequence[str]


type Contents = Array | Bundle | Table | Network | Folder
type Reader = Callable[[Request], Contents]
