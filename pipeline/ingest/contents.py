"""What a reader is asked for and what it returns, before the space's kind gives it a meaning."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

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

    @property
    def origin(self) -> str:
        return redacted(self.url)

    @property
    def wants_vectors(self) -> bool:
        return self.kind in (None, "vectors")

    @property
    def wants_graph(self) -> bool:
        return self.kind in (None, "graph")


@dataclass(frozen=True, eq=False)
class Array:
    """Numbers in rows."""

    rows: Rows
    about: pd.DataFrame | None = None
    """The source's own columns about its rows, as in an items file."""
    flat: bool = False
    """Whether it was stored with one dimension; `rows` then has one column."""
    block_hashes: tuple[str, ...] | None = None

    def load(self) -> NDArray[Any]:
        return self.rows.read(0, self.rows.shape[0])


@dataclass(frozen=True, eq=False)
class Table:
    """Cells in columns: text from a text file, or the types that the source gave them."""

    cells: pd.DataFrame
    named: bool = True
    """False if the first row of `cells` may be either a header or data."""


@dataclass(frozen=True, eq=False)
class Network:
    """Edges between nodes that are numbered from 0, possibly with repeats and loops."""

    ends: NDArray[Any]
    lengths: NDArray[Any]
    n_nodes: int
    about: pd.DataFrame | None = None


Contents: TypeAlias = Array | Table | Network
Reader: TypeAlias = Callable[[Request], Contents]


def not_vectors(origin: str, kind: str) -> InputError:
    return InputError(
        f'{origin} looks like kind = "{kind}" rather than vectors. Set that (--kind {kind}), or '
        'kind = "vectors" if each row really is one item\'s vector.'
    )
