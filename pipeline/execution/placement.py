"""Which steps go to a GPU. A card is started only for work that repays its start."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass

from embedgeom.execution.pool import Pool
from embedgeom.jobs.steps import Step

# What a usual core does in a second, in the units of `Step.costing`.
_CORE_FLOPS = 6e10

# A smaller step would spend its time on transfers and launches.
_SMALLEST_FLOPS = _CORE_FLOPS / 4

# What it takes to load CUDA and its libraries, and to start a process for each card.
_START_SECONDS = 2.0
_CLUSTER_SECONDS = 15.0
_CARD_FLOPS = 2e13

# cuDF takes seconds to load, in which pandas builds a table this long.
_SMALLEST_TABLE = 2**25


@dataclass
class Cards:
    start: Callable[[bool], Future[Pool | None]] | None = None
    """Begins to start all the cards, or else just one. Its result is None if they do not work."""
    pool: Future[Pool | None] | None = None
    is_forced: bool = False
    """Whether every dense step goes to them, whatever its size."""

    def choose(self, steps: Sequence[Step], host: Pool) -> list[Step]:
        """The steps that should wait for `pool`."""
        least = 0 if self.is_forced else _SMALLEST_FLOPS
        chosen = [step for step in steps if step.kind.dense and step.flops >= least]
        flops = sum(step.flops for step in chosen)
        if flops > _START_SECONDS * _CORE_FLOPS * host.resources.cores:
            self._begin(flops > _CLUSTER_SECONDS * _CARD_FLOPS)
        return [] if self.pool is None else chosen

    def for_table(self, n_rows: int) -> Pool | None:
        is_repaid = self.is_forced or n_rows >= _SMALLEST_TABLE
        return self.pool.result() if self.pool is not None and is_repaid else None

    def all(self) -> Pool | None:
        """Every card, for work of unknown size."""
        self._begin(True)
        return None if self.pool is None else self.pool.result()

    def _begin(self, is_every_card: bool) -> None:
        if self.pool is None and self.start is not None:
            self.pool = self.start(is_every_card)


def homes(steps: Sequence[Step], n_cards: int) -> dict[str, int]:
    """A card for each step of one space, so that the space is loaded once.

    Spaces that are too few or too unequal to keep the cards busy are left to spread over them all.
    """
    flops: dict[tuple[str, ...], float] = {}
    for step in steps:
        if len(step.spaces) == 1:
            flops[step.spaces] = flops.get(step.spaces, 0) + step.flops + 1
    share, loads, cards = sum(flops.values()) / n_cards, [0.0] * n_cards, {}
    for space in sorted(flops, key=flops.__getitem__, reverse=True):
        if flops[space] <= 1.25 * share:
            cards[space] = card = loads.index(min(loads))
            loads[card] += flops[space]
    return {step.key: cards[step.spaces] for step in steps if step.spaces in cards}
