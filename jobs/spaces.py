"""Spaces and pairs, as a job sees them while planning."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, wraps
from typing import Any, Literal, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from embedgeom.jobs.config import Config
from embedgeom.jobs.steps import Context, NotApplicable, Step
from embedgeom.schemas.records import Array, Record

Kind = Literal["vectors", "distance", "dissimilarity", "graph"]
"""Dissimilarities are stored as distances, but only their order and correlations mean anything."""

_DESCRIPTIONS = {
    "vectors": "vectors",
    "distance": "a distance matrix",
    "dissimilarity": "a matrix with negative values",
    "graph": "a graph",
}


class Prepared(Record):
    """A space's values, normalised, with its items in order of id.

    `values` is n x width for vectors (float64, or float32 where that loses nothing) and n x n for
    distances. For a graph it has one float64 row (source, target, length) an edge, sorted, with
    source < target.
    """

    kind: Kind
    n: int
    values: Array
    magnitude: float = 1.0
    """For vectors: the largest size of any value."""
    fingerprints: Array | None = None
    """For vectors: a hash of each row, by which a grown space recognises its old rows."""


def write_vectors(context: Context, vectors: NDArray[Any]) -> Prepared:
    """Store a block of rows. `join_vectors` makes a space of the blocks."""
    from embedgeom.jobs.kernels.rows import fingerprints

    vectors = np.ascontiguousarray(vectors)
    hashes, magnitude = fingerprints(vectors)
    return Prepared(
        "vectors", len(vectors), context.write(vectors), magnitude, context.write(hashes)
    )


def join_vectors(blocks: list[Prepared]) -> Prepared:
    values = Array.concatenate(block.values for block in blocks)
    hashes = Array.concatenate(b.fingerprints for b in blocks if b.fingerprints is not None)
    return Prepared("vectors", len(values), values, max(b.magnitude for b in blocks), hashes)


@dataclass(frozen=True, eq=False)
class Labels:
    names: pa.Array
    """The distinct labels, sorted."""
    codes: NDArray[np.int32]
    """Each row's position in `names`, or -1 for no label."""


class OnDemand[T](Mapping[str, T]):
    """Columns of items, which are loaded and worked on only if a job asks for them."""

    def __init__(self, names: Callable[[], Iterable[str]], make: Callable[[str], T]) -> None:
        self._names, self._make = names, cache(make)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, name: str) -> T:
        return self._make(name)


class Trials(NamedTuple):
    pairs: NDArray[np.int32]
    """Two rows a trial."""
    same: NDArray[np.bool_]
    n_dropped: int


class Stack(NamedTuple):
    """The subjects whose group a space stands for."""

    kind: Kind
    rows: Mapping[str, Step]
    """As `Space.rows`, by the subject's name."""

    def map(self, derive: Callable[[Step], Step]) -> "Stack":
        return Stack(self.kind, {name: derive(rows) for name, rows in self.rows.items()})


@dataclass(frozen=True, eq=False)
class Space:
    name: str
    kind: Kind
    n: int
    width: int | None
    rows: Step
    """The step whose result is the space's `Prepared` values."""
    config: Config
    duplicate_tolerance: float
    trials: Callable[[str], Trials]
    """Reads a file of trials between the items of the whole space."""
    ids: pa.Array | None = None
    """Millions stay on the workers, and then have only `take`. `item_names` is always an array."""
    row_numbers: NDArray[Any] | None = None
    """Each row's number in the source, if some were moved or left out."""
    n_dropped: int = 0
    labels: Labels | None = None
    features: Mapping[str, NDArray[np.float64]] = field(default_factory=dict)
    """The numeric columns of `items`, in the order of the rows; NaN where a cell is empty."""
    texts: Mapping[str, pa.Array] = field(default_factory=dict)
    """Its columns of text, in the source's order: `numbers` picks the rows'."""
    is_cut: bool = False
    """Whether it was cut to a pair's units."""
    is_by_label: bool = False
    """Whether its rows are the means of labels."""
    stack: Stack | None = None

    @cached_property
    def subjects(self) -> list["Space"]:
        """A space for each subject. One that is no stack is its own only subject."""
        if self.stack is None:
            return [self]
        kind, rows = self.stack
        return [replace(self, kind=kind, rows=each, stack=None) for each in rows.values()]

    @property
    def title(self) -> str:
        return f"{self.name!r}, cut to the units of its pair," if self.is_cut else repr(self.name)

    @property
    def numbers(self) -> NDArray[Any]:
        return np.arange(self.n) if self.row_numbers is None else self.row_numbers

    @cached_property
    def item_names(self) -> pa.Array:
        """The ids or, without any, the row numbers as text."""
        return self.ids if isinstance(self.ids, pa.Array) else self.names_of(np.arange(self.n))

    def names_of(self, rows: NDArray[Any]) -> pa.Array:
        """`item_names` of some rows, at no cost for the others."""
        if self.ids is not None:
            return self.ids.take(rows)
        numbers = rows if self.row_numbers is None else self.row_numbers[rows]
        return pa.array(numbers).cast(pa.string())

    def require(self, *kinds: Kind, rows: int = 1) -> None:
        """Raise `NotApplicable` unless the space is of one of these kinds and has enough rows."""
        if self.kind not in kinds:
            wanted = " or ".join(_DESCRIPTIONS[kind] for kind in kinds if kind != "dissimilarity")
            raise NotApplicable(
                "wrong_kind", f"Needs {wanted}, and {self.name!r} is {_DESCRIPTIONS[self.kind]}."
            )
        if self.n < rows:
            raise NotApplicable(
                "too_few_rows", f"Needs at least {rows} rows, and {self.title} has {self.n}."
            )


def once_a_space[T](make: Callable[[Space], T]) -> Callable[[Space], T]:
    """Plan a space's own step once, however many pairs ask for it."""
    made: WeakKeyDictionary[Space, T] = WeakKeyDictionary()

    @wraps(make)
    def remembered(space: Space) -> T:
        if space not in made:
            made[space] = make(space)
        return made[space]

    return remembered


@dataclass(frozen=True, eq=False)
class Pair:
    """Two spaces. `a` and `b` are cut to the units that they share: row i is one unit in both."""

    whole_a: Space
    whole_b: Space
    cut: Callable[[], tuple[Space, Space]]
    """Called on first use, so that a job on the whole spaces needs no shared units."""

    @cached_property
    def _units(self) -> tuple[Space, Space]:
        return self.cut()

    @property
    def a(self) -> Space:
        return self._units[0]

    @property
    def b(self) -> Space:
        return self._units[1]

    @property
    def n(self) -> int:
        return self.a.n

    @property
    def config(self) -> Config:
        return self.whole_a.config

    def require(self, *kinds: Kind, units: int = 1) -> None:
        """Raise `NotApplicable` unless both spaces are of these kinds and share enough units."""
        self.whole_a.require(*kinds)
        self.whole_b.require(*kinds)
        if self.n < units:
            raise NotApplicable(
                "too_few_units", f"Needs at least {units} units, and the pair has {self.n}."
            )


@dataclass(frozen=True, eq=False)
class Dataset:
    """One dataset's spaces and pairs, for a job that needs more than two spaces at once."""

    spaces: Sequence[Space]
    pairs: Sequence[Pair]
    every_name: Sequence[str]
    """Of the spaces of the whole study."""
    is_named: bool = True
    """Whether the job was asked for, rather than run by default."""

    @property
    def config(self) -> Config:
        return self.spaces[0].config
