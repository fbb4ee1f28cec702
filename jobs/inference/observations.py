"""The rows that `correlate` works on: a study's pairs or spaces, with the user's own outcomes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedgeom.jobs.job import Row
from embedgeom.jobs.steps import Note
from embedgeom.schemas.errors import InputError

POOLED = "pooled"
NAME_COLUMNS = ("dataset", "variant", "matched_on", "modality", "space", "space_a", "space_b")


def names_of(row: Row) -> tuple[Any, ...]:
    return (row.get("space_a"), row.get("space_b")) if "space_a" in row else (row.get("space"),)


def with_outcomes(
    rows: Sequence[Row], outcomes: Sequence[Row], origin: str
) -> tuple[Sequence[Row], list[Note]]:
    """The rows, with the outcomes' columns. A pair may be named in either order."""
    joined = [dict(row) for row in rows]
    by_names: dict[frozenset[Any], list[int]] = {}
    for position, row in enumerate(rows):
        by_names.setdefault(frozenset(names_of(row)), []).append(position)
    filled: set[int] = set()
    unused = []
    for outcome in outcomes:
        names = " and ".join(map(repr, names_of(outcome)))
        found = [
            position
            for position in by_names.get(frozenset(names_of(outcome)), ())
            if outcome.get("dataset") in (None, rows[position]["dataset"])
        ]
        if filled.intersection(found):
            raise InputError(f"{origin} has two rows for {names}. Keep one.")
        if len(found) > 1:
            raise InputError(f"{origin}: {names} is in several datasets. Add a dataset column.")
        for position in found:
            joined[position] |= {k: v for k, v in outcome.items() if k not in NAME_COLUMNS}
        filled.update(found)
        if not found:
            unused.append(names)
    if not filled:
        example = " and ".join(map(repr, names_of(rows[0]))) if rows else "nothing"
        raise InputError(f"{origin} names none of the study's rows, such as {example}.")
    if not unused:
        return joined, []
    message = f"{len(unused)} rows of {origin} name nothing in the study, such as {unused[0]}."
    return joined, [Note("unused_outcomes", message)]


@dataclass(frozen=True)
class Group:
    """Rows that may be compared: matched in one way, from one dataset or pooled."""

    dataset: str
    matched_on: str | None
    rows: Sequence[Row]

    def complete(self, columns: Sequence[str]) -> "Group":
        rows = [row for row in self.rows if all(row.get(name) is not None for name in columns)]
        return Group(self.dataset, self.matched_on, rows)

    def values(self, column: str) -> NDArray[np.float64]:
        return np.array([row[column] for row in self.rows], np.float64)

    def design(self) -> tuple[NDArray[Any], NDArray[Any]] | None:
        """Each row's dataset and two encoders, and each encoder's modality, all as numbers.

        None if the rows are not named. A space stands as a pair with itself.
        """
        ends = [(names_of(row)[0], names_of(row)[-1]) for row in self.rows]
        if any(None in pair for pair in ends):
            return None
        encoders, numbers = np.unique(ends, return_inverse=True)
        datasets = np.unique([row["dataset"] for row in self.rows], return_inverse=True)[1]
        modality = {
            name: str(kind)
            for pair, row in zip(ends, self.rows, strict=True)
            for name, kind in zip(pair, row.get("modalities", (None, None)), strict=True)
        }
        kinds = np.unique([modality[name] for name in encoders], return_inverse=True)[1]
        return np.column_stack([datasets, numbers.reshape(-1, 2)]), kinds


def groups(rows: Sequence[Row]) -> Iterator[Group]:
    for matched_on in dict.fromkeys(row.get("matched_on") for row in rows):
        alike = [row for row in rows if row.get("matched_on") == matched_on]
        datasets = dict.fromkeys(row["dataset"] for row in alike)
        for dataset in datasets:
            yield Group(dataset, matched_on, [row for row in alike if row["dataset"] == dataset])
        if len(datasets) > 1:
            yield Group(POOLED, matched_on, alike)
