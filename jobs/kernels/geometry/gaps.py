"""Where local spectra divide into tangent and noise, over a ladder of neighbourhood sizes."""

from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.types import Floats

# Ratios of one variance to the next.
_CLEAR, _STRONG, _DECISIVE = 2.0, 3.0, 10.0
_FLOOR, _FEW = 3, 60


class Rung(NamedTuple):
    """Medians over the anchors, at one size of neighbourhood."""

    k: int
    variances: Floats
    """As many as that size can tell apart."""
    bandwidth: float
    participation: float
    unimodality: float

    def drop(self, m: int) -> float:
        if m >= len(self.variances) or self.variances[m - 1] == 0:
            return 0.0
        return float(self.variances[m - 1] / self.variances[m]) if self.variances[m] else np.inf

    def drops(self) -> list[int]:
        """A drop at the end of a long decline marks the rows' rank, and not a tangent."""
        last = min(len(self.variances) - 1, int(1.4 * self.participation + 0.5))
        found = [m for m in range(1, last + 1) if self.drop(m) >= _CLEAR]
        strong = [m for m in found if _STRONG <= self.drop(m) < np.inf]
        # Among a few neighbours, a slight drop before a strong one may be chance.
        return found[found.index(strong[0]) :] if strong and self.k < _FEW else found

    @property
    def is_clumped(self) -> bool:
        """Whether the first direction only leads from the anchor's cluster to the others."""
        return self.unimodality < 1.4 and self.drop(1) >= _CLEAR


class Gap(NamedTuple):
    m: int
    first: Rung
    last: Rung
    """The finest and the coarsest of the consecutive rungs that show it."""

    @property
    def fills_span(self) -> bool:
        return self.first.drop(self.m) == np.inf

    @property
    def is_decisive(self) -> bool:
        return max(self.first.drop(self.m), self.last.drop(self.m)) >= _DECISIVE


def find_gap(rungs: Sequence[Rung], whole: Rung, is_hollow: Callable[[], bool]) -> Gap | None:
    """The first drop at the finest size that has one. `whole` is the spectrum of all the rows."""

    def is_tangent(rung: Rung, m: int) -> bool:
        """As against a flat cloud that is merely narrower in its next direction."""
        bends = m < len(whole.variances) and whole.variances[m] > 2.5 * rung.variances[m]
        return bends or any(_DECISIVE <= each.drop(m) < np.inf for each in rungs)

    found = list(_drops(rungs))
    if not found:
        return None
    # Too few directions beyond a drop cannot show the even floor that noise would leave.
    rank = [m for rung, m in found if rung.drop(m) == np.inf and m < found[0][1] + _FLOOR]
    sheets = [(rung, m) for rung, m in found if is_tangent(rung, m) or m in rank]
    rung, m = (sheets or found)[0]
    # Points that fill their span may still be a thick sheet, which a coarser size shows. The edge
    # of a solid looks the same, but a sheet that bends leaves a hollow.
    if rung.drop(m) == np.inf and is_hollow():
        for coarser, fewer in _drops(growing(rungs)):
            spreads = coarser.variances[fewer - 1] > coarser.bandwidth / 2
            if fewer < m and spreads and is_tangent(coarser, fewer):
                return _lasting(rungs, coarser, fewer)
    return _lasting(rungs, rung, m)


def growing(rungs: Sequence[Rung]) -> list[Rung]:
    """Those before the neighbourhoods run out of their own cluster, and widen less than asked."""
    return list(takewhile(lambda rung: 1.5 * rung.variances[0] > rung.bandwidth, rungs))


def spans(rungs: Sequence[Rung], gap: Gap) -> list[Gap]:
    """The drops that may hold the tangent and its normals, beyond this gap."""
    wider = {m: rung for rung, m in reversed(list(_drops(rungs))) if gap.m < m <= 2 * gap.m}
    return [_lasting(rungs, wider[m], m) for m in sorted(wider)]


def _drops(rungs: Sequence[Rung]) -> Iterator[tuple[Rung, int]]:
    return ((rung, m) for rung in rungs for m in rung.drops())


def _lasting(rungs: Sequence[Rung], first: Rung, m: int) -> Gap:
    last = first
    for rung in rungs:
        if rung.k > first.k:
            if rung.drop(m) < _CLEAR:
                break
            last = rung
    return Gap(m, first, last)
