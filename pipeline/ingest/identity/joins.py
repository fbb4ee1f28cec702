"""Which rows of two tables are the same item: a source and its items file, or a pair of spaces.

Any two columns that hold the same values are evidence, whatever they are called. Position counts
only when there is no evidence, and nothing speaks against it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from embedgeom.ingest import names
from embedgeom.ingest.identity import spelling
from embedgeom.ingest.names import counts_rows, is_distinct
from embedgeom.ingest.source import Certainty, Items
from embedgeom.schemas.errors import InputError


@dataclass(frozen=True, eq=False)
class Key:
    """A column that could identify rows."""

    name: str
    cells: pa.Array
    is_declared: bool

    @cached_property
    def is_text(self) -> bool:
        return not pc.all(pc.match_substring_regex(self.cells, r"^[-+]?\d[\d.eE+]*$")).as_py()

    @cached_property
    def counts_rows(self) -> bool:
        return counts_rows(self.cells)

    @property
    def is_id_like(self) -> bool:
        return self.is_declared or self.is_text or names.is_id_like(self.name)


@dataclass(frozen=True, eq=False)
class Join:
    left: Key
    right: Key

    @classmethod
    def of_ids(cls, a: Items, b: Items) -> "Join":
        return cls(Key(a.id_column, a.ids, True), Key(b.id_column, b.ids, True))

    @cached_property
    def positions(self) -> NDArray[np.int64]:
        """For each row on the left, its row on the right, or -1."""
        return spelling.positions(self.left.cells, self.right.cells)

    @property
    def n_shared(self) -> int:
        return int(np.count_nonzero(self.positions >= 0))

    @property
    def is_by_position(self) -> bool:
        """Whether both columns only count their rows."""
        return self.left.counts_rows and self.right.counts_rows

    @property
    def has_one_name(self) -> bool:
        return names.plain(self.left.name) == names.plain(self.right.name)

    @property
    def rank(self) -> int:
        """Lower is stronger evidence: text before numbers, and one name before two."""
        return 2 * (not (self.left.is_text and self.right.is_text)) + (not self.has_one_name)

    @property
    def is_evidence(self) -> bool:
        """Names may overlap in part. Other numbers overlap by chance, so they must all be found."""
        fewer = min(len(self.left.cells), len(self.right.cells))
        share = 0.5 if self.left.is_id_like and self.right.is_id_like else 1
        return not self.is_by_position and self.n_shared >= share * fewer

    def __str__(self) -> str:
        left, right = names.title(self.left.name), names.title(self.right.name)
        return left if left == right else f"{left} = {right}"


def find_join(a: Items, b: Items, both: str) -> Join | None:
    """The columns that pair the rows, if any do. Raises if two would pair them differently.

    Ids that both sides declare give a join even if they share nothing.
    """
    joins = [Join(*keys) for keys in product(_distinct_keys(a), _distinct_keys(b))]
    declared = next((j for j in joins if j.left.is_declared and j.right.is_declared), None)
    found = [declared] if declared and declared.n_shared else []
    # Ids that name things yield only to a like-named text. Mere numbers yield to more.
    is_firm = found and (found[0].rank < 2 or _are_named_ids(found[0]))
    for rank in range(1 if is_firm else 3 if found else 4):
        if more := [j for j in joins if j is not declared and j.rank == rank and j.is_evidence]:
            found += sorted(more, key=lambda join: -join.n_shared)
            break
    for other in found[1:]:
        if _disagree(found[0], other):
            raise InputError(
                f"The rows of {both} pair one way by {found[0]}, and another by {other}. "
                'Set id = "COLUMN" to the one that names the items.'
            )
    if not found:
        return declared
    best = found[0]
    if not (best.has_one_name or best.left.is_id_like or best.right.is_id_like):
        if _moves_rows(best):
            raise InputError(
                f"In {both}, {best} hold the same numbers in another order. If they are ids, "
                'set id = "COLUMN" for each; if not, remove one.'
            )
        return None
    return best


def check_positions(a: Items, b: Items, both: str, otherwise: str) -> None:
    """Raise if anything shows that the rows of two tables of one length are not in one order."""
    for one, other in ((a, b), (b, a)):
        if one.unread and (other.unread or other.keys):
            raise InputError(
                f"The rows of {both} may be named by {names.listing(one.unread)}, which cannot be "
                f"read. Save that again as plain text or numbers. {otherwise}"
            )
    for shown, cause in _signs_of_another_order(a, b):
        raise InputError(
            f"The rows of {both} are not in one order, going by {shown}, and cannot be joined on "
            f'it: {cause}. Give both a column with one id a row, and set id = "COLUMN". {otherwise}'
        )


def _signs_of_another_order(a: Items, b: Items) -> Iterator[tuple[str, str]]:
    if Certainty.SET == a.certainty == b.certainty:
        return
    for join in (Join(*keys) for keys in product(_keys(a), _keys(b))):
        left, right = join.left, join.right
        if join.is_by_position or left.cells.equals(right.cells):
            continue
        if left.is_text or right.is_text:
            is_telling = not (left.counts_rows or right.counts_rows)
            folds = spelling.RESEMBLANCES
        else:
            are_distinct = (
                join.has_one_name and is_distinct(left.cells) and is_distinct(right.cells)
            )
            is_telling = are_distinct or (left.is_id_like and right.is_id_like)
            folds = spelling.RESEMBLANCES[:1]
        for fold in folds if is_telling else ():
            are_alike = join.rank == 0 and fold is spelling.canonical
            if (row := _misplaced(fold(left.cells), fold(right.cells), are_alike)) is not None:
                ours, theirs = (key.cells[row].as_py() for key in (left, right))
                cause = "its values repeat, are missing, are spelt differently or mostly differ"
                yield f"{join} (row {row} has {ours!r:.80} and {theirs!r:.80})", cause
    for name in sorted(_columns(a).keys() & _columns(b).keys()):
        if _is_shuffled(_columns(a)[name], _columns(b)[name]):
            yield repr(name), "it does not hold ids"
    for one, other in ((a, b), (b, a)):
        groupings = [*other.texts.values(), *([] if other.labels is None else [other.labels])]
        for name, cells in one.texts.items():
            is_in_order = any(cells.equals(each) for each in groupings)
            if not is_in_order and any(_is_shuffled(cells, each) for each in groupings):
                yield repr(name), "it does not hold ids"


def _is_shuffled(ours: pa.Array, theirs: pa.Array) -> bool:
    is_other = ours.type == theirs.type and not ours.equals(theirs)
    return bool(is_other and ours.sort().equals(theirs.sort()))


def _misplaced(ours: pa.Array, theirs: pa.Array, are_alike: bool) -> int | None:
    """A row whose value stands elsewhere in the other column, if that is more than chance.

    Between texts under one name, a few tell, unless more stand in their place.
    """
    if 2 * pc.count_distinct(ours).as_py() <= len(ours):
        return None
    is_shared = np.asarray(pc.is_in(ours, theirs, skip_nulls=True))
    moved = np.flatnonzero(is_shared & ~np.asarray(pc.equal(ours, theirs).fill_null(False)))
    is_telling = 2 * is_shared.sum() >= len(ours) or 10 * len(moved) >= len(ours)
    is_telling |= are_alike and 2 * len(moved) > is_shared.sum()
    return int(moved[0]) if len(moved) > 1 and is_telling else None


def _columns(items: Items) -> dict[str, pa.Array]:
    numbers = {name: pa.array(values, from_pandas=True) for name, values in items.features.items()}
    return numbers | dict(items.texts)


def _keys(items: Items) -> list[Key]:
    keys = dict(items.keys) if items.certainty < Certainty.SET else {}
    keys |= {} if items.ids is None else {items.id_column: items.ids}
    return [
        Key(name, cells, items.has_declared_ids and name == items.id_column)
        for name, cells in keys.items()
    ]


def _distinct_keys(items: Items) -> Sequence[Key]:
    return [key for key in _keys(items) if key.cells is items.ids or is_distinct(key.cells)]


def _are_named_ids(join: Join) -> bool:
    sides = (names.plain(key.name) in names.FIRM_ID_NAMES for key in (join.left, join.right))
    return all(sides) and not join.is_by_position


def _disagree(one: Join, other: Join) -> bool:
    in_both = (one.positions >= 0) & (other.positions >= 0)
    return bool((one.positions != other.positions)[in_both].any())


def _moves_rows(join: Join) -> bool:
    return not np.array_equal(join.positions, np.arange(len(join.right.cells)))
