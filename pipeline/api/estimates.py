"""A whole run's time and memory, from its steps' own estimates and the work around them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from embedgeom.execution.calibration import speeds
from embedgeom.execution.worker import Resources
from embedgeom.ingest.names import listing
from embedgeom.jobs import search
from embedgeom.jobs.graphs.graph import likely_edges
from embedgeom.jobs.spaces import Space
from embedgeom.jobs.steps import Step
from embedgeom.planning.batches import has_rounds
from embedgeom.planning.planner import Plan
from embedgeom.planning.prepare import Input
from embedgeom.schemas.tables import DEFAULT_VARIANT

# The calling process's own work, in the units of `Step.costing`: starting Python and drawing the
# report; and planning, recording and publishing for each step, pair and space.
_START_FLOPS = 1.4e11
_STEP_FLOPS, _PAIR_FLOPS, _SPACE_FLOPS = 2e8, 6e6, 3e8

# Loading a kind of step's kernels, hashing a source's value, and a row of a large table.
_KIND_FLOPS, _VALUE_FLOPS, _ROW_FLOPS = 5e8, 300, 4e4

# The interpreter and its libraries; an item's id and label; a pair's rows; and a row's candidates.
_BASE_MEMORY, _ITEM_BYTES, _PAIR_BYTES, _LIST_BYTES = 4.2e8, 190, 4000, 4000
_BLOCK_BYTES, _SHARE_REACHED = 5 * 10**7, 0.6
_HOLD_A_SPACE = ("neighbors", "labels")

_SECONDS_WORTH_SAYING = 3600


class Estimate(NamedTuple):
    seconds: float
    core_seconds: float
    memory: float
    """The most that one worker should need."""


def estimate(
    plan: Plan,
    inputs: Sequence[Input],
    due: Mapping[Step, float],
    resources: Resources,
    n_workers: int,
) -> Estimate:
    """`due` has the seconds of each step that must run, with parents before their children."""
    cores = resources.cores * n_workers
    n_pairs = sum(len(each.calls) for each in plan.batches.values())
    own = _START_FLOPS + _PAIR_FLOPS * n_pairs + _SPACE_FLOPS * len(plan.spaces)
    own += _STEP_FLOPS * (len(plan.graph.nodes) + len(due)) / 2
    own += _KIND_FLOPS * len({step.kind.name for step in due})
    unhashed = (each.source for each in inputs if not each.source.block_hashes)
    shared: float = _VALUE_FLOPS * sum(math.prod(source.rows.shape) for source in unhashed)
    shared += _ROW_FLOPS * _table_rows(plan) * bool(due)
    own, shared, steps = own / speeds().scalar, shared / speeds().scalar, sum(due.values())
    seconds = own + shared / cores + max(steps / cores, _longest_chain(due, resources.cores, cores))
    return Estimate(seconds, own + shared + steps, _memory(plan, list(due), resources))


def _table_rows(plan: Plan) -> int:
    has_edges = any("edges" in job.columns for job in plan.jobs)
    spaces = (space for subject, space in plan.spaces.items() if subject.variant == DEFAULT_VARIANT)
    return sum(space.n + has_edges * likely_edges(space) // 2 for space in spaces)


def _longest_chain(due: Mapping[Step, float], own_cores: int, cores: int) -> float:
    """No number of workers gets through steps that wait for each other any sooner."""
    ends: dict[str, float] = {}
    for step, seconds in due.items():
        if has_rounds(step):
            seconds /= cores
        elif step.kind.dense:  # A lone solve borrows its worker's cores, and gains less than that.
            seconds /= math.sqrt(own_cores)
        ends[step.key] = seconds + max((ends.get(each.key, 0) for each in step.parents), default=0)
    return max(ends.values(), default=0)


def _memory(plan: Plan, due: Sequence[Step], resources: Resources) -> float:
    spaces = {space.name: space for space in plan.spaces.values()}
    held = sum(_ITEM_BYTES * space.n for space in spaces.values() if space.ids is not None)
    held += _PAIR_BYTES * (len(plan.cells) - len(plan.spaces))
    whole: dict[str, int] = {}
    needs = []
    for step in due:
        own = [spaces[name] for name in step.spaces]
        size = max((8 * space.n * (space.width or 0) for space in own), default=0)
        # Blocks of rows, of which a step holds a few at a time.
        working = min(2 * size, _BLOCK_BYTES)
        if step.kind.job in _HOLD_A_SPACE and own:
            whole |= dict.fromkeys(step.spaces, size)
            working = own[0].n * (_LIST_BYTES + 4 * (own[0].width or 0)) // (2 * resources.slots)
        needs += [min(working, resources.shard_memory)] * (
            resources.slots if has_rounds(step) else 1
        )
        # A step's own figure is a limit to refuse by, which it reaches only for a moment.
        needs.append(int(_SHARE_REACHED * step.memory))
    sizes = sorted(size for size in whole.values() if size < resources.resident_memory)
    resident = min(max(sum(sizes[-2:]), min(sum(sizes), 2**29)), resources.resident_memory)
    at_once = max([sum(sorted(needs)[-resources.slots :]), *(step.memory for step in due)])
    return min(_BASE_MEMORY + held + resident + at_once, resources.memory)


def whole_space(plan: Plan, step: Step) -> Space | None:
    """The space that a search is of, unless it is of a pair's units or of labels' centroids."""
    return next(
        (each for each in plan.spaces.values() if each.rows.key == step.parents[0].key), None
    )


def advice(plan: Plan, due: Mapping[Step, float], cores: int) -> Iterator[str]:
    """What would make the run much shorter."""
    saved, names = 0.0, dict[str, None]()
    for step, seconds in due.items():
        space = whole_space(plan, step) if step.kind.name == "neighbors.search" else None
        if space is not None and space.kind == "vectors":
            share = search.approximate_flops(space, step.capacity) / step.flops
            if share < 0.5:
                saved += (1 - share) * seconds / cores
                names[repr(space.name)] = None
    if saved > _SECONDS_WORTH_SAYING:
        yield (
            f"The exact search of {listing(list(names), 3)} is slow. With "
            f'neighbors.method = "approximate" it would take about {saved / 3600:.0f} h less, and '
            "find the share of neighbours that neighbors.recall asks for."
        )
