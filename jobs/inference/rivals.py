"""Every two of some spaces, on the units that both have.

Spaces with the same units are *twins*, and each is measured once however many it meets. Any other
meeting needs both measured again, so a study that did not ask for contrasts gets few of those.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import combinations

import numpy as np

from embedgeom.jobs.kernels.types import Ints
from embedgeom.jobs.spaces import Space
from embedgeom.jobs.steps import Note
from embedgeom.jobs.units import subset

type Shared = tuple[Ints, Ints] | None
"""The rows, in each of two spaces, of the units that both have."""

_MOST_LISTS = 4
_TOO_MANY = Note(
    "not_contrasted",
    f"The spaces have over {_MOST_LISTS} different lists of items, so only those with the same "
    "list are contrasted. Name contrasts in jobs to measure every two on what they share.",
)


def meetings(
    units: Sequence[Space],
    spaces: Sequence[Space],
    shared_rows: Callable[[Space, Space], Shared],
    notes: list[Note],
    *,
    is_named: bool,
) -> Iterator[tuple[Space, Space, Space]]:
    """Each of `spaces` has the rows of its own `units`. Yields those units, and the two spaces."""
    twins, shared = _first_twins(units), cache(shared_rows)
    may_cut = is_named or len(set(twins)) <= _MOST_LISTS
    notes += [_TOO_MANY] * (not may_cut)

    @cache
    def cut(space: Space, side: int, *both: Space) -> Space:
        rows = shared(*both)
        assert rows is not None
        return subset(space, rows[side])

    for (ours, a), (theirs, b) in combinations(zip(twins, spaces, strict=True), 2):
        if ours is theirs:
            yield ours, a, b
        elif may_cut and shared(*(both := (ours, theirs))):
            labelled = 0 if ours.labels or not theirs.labels else 1
            yield cut(both[labelled], labelled, *both), cut(a, 0, *both), cut(b, 1, *both)


def _first_twins(spaces: Sequence[Space]) -> list[Space]:
    twins: list[Space] = []
    for space in spaces:
        twins.append(next((s for s in dict.fromkeys(twins) if _are_twins(s, space)), space))
    return twins


def _are_twins(a: Space, b: Space) -> bool:
    if a.labels is None or b.labels is None:
        return a.labels is b.labels and a.item_names.equals(b.item_names)
    return np.array_equal(a.labels.codes, b.labels.codes) and a.item_names.equals(b.item_names)
