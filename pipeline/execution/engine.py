"""The engine: runs the rounds of all ready steps together, and commits each step as it ends."""

import heapq
import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass, field, replace
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from embedgeom.execution import compiling, placement
from embedgeom.execution.batches import batch_rounds
from embedgeom.execution.cluster import Workers
from embedgeom.execution.owners import owner
from embedgeom.execution.parcels import Post
from embedgeom.execution.pool import Inline, Pool
from embedgeom.execution.worker import Failure, Report, ShardContext, Skipped, call_step, run_shard
from embedgeom.jobs.steps import Device, Layout, NotApplicable, Rounds, Shard, Step, single_shard
from embedgeom.planning.batches import Batch, has_rounds
from embedgeom.planning.step_graph import Node, StepGraph
from embedgeom.schemas.records import stored_paths
from embedgeom.storage.outages import RESUME, Outage, lost_scheduler
from embedgeom.storage.store import Store, step_folder

# Long enough for a queue or an autoscaler to replace the workers.
SECONDS_WITHOUT_WORKERS = 900.0
_SECONDS_BETWEEN_CHECKS = 2.0

# A few milliseconds of work, of which a second thread would save less than it costs.
_SMALLEST_SHARED_FLOPS = 2e8


@dataclass
class Effort:
    """What it took to compute a step."""

    device: Device = "cpu"
    seconds: float = 0.0
    """Summed over its shards."""
    shards: int = 0
    workers: set[str] = field(default_factory=set)
    is_typical: bool = True
    """False if its time says little of the next: it compiled, resumed, or built on a result."""
    calls: Any = None
    """For a batch: the positions of the calls that were not reused."""


@dataclass(eq=False)
class _Lane:
    """The steps of one device."""

    pool: Pool | None
    """None while the cards start."""
    homes: Mapping[str, int] = field(default_factory=dict)
    ready: list[int] = field(default_factory=list)
    queued: list[tuple[int, int, "_Running", int, Shard]] = field(default_factory=list)
    in_flight: int = 0


@dataclass(eq=False)
class _Running:
    node: Node
    priority: int
    lane: _Lane
    rounds: Rounds[Any]
    committed: dict[str, Any] = field(default_factory=dict)
    """Shard records left by an earlier attempt."""
    work: Effort = field(default_factory=Effort)
    results: list[Any] = field(default_factory=list)
    waiting: int = 0
    in_flight: int = 0
    written: set[str] = field(default_factory=set)
    is_over: bool = False
    share_left: float = 1
    """Of the step's weight, what progress does not show yet."""
    share_a_shard: float = 0
    has_rounds: bool = True


Observer = Callable[[Step, float], None]
"""Told of each finished shard: its step, and the share of the whole plan that is done."""


class Engine:
    def __init__(
        self,
        store: Store,
        workers: Workers,
        chunk_rows: int | None = None,
        observer: Observer | None = None,
    ) -> None:
        self.store = store
        self.workers = workers
        self.chunk_rows = chunk_rows
        self.observer = observer
        self.work: dict[str, Effort] = {}
        """For each step that was computed rather than reused."""
        self.checks: Mapping[str, Callable[[Any], None]] = {}
        """By a step's key: raises if its result is not what its job declares."""
        self.post: Post | None = None
        """Keeps the tasks of worker processes small."""
        self._repaired: set[str] = set()

    def run(self, graph: StepGraph, known: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Each root's result, by key. It may be a `Skipped` or a `Failure`."""
        known = known or {}
        checked = set(known)
        while True:
            results = {**graph.stored(self.store, graph.roots.keys() - known.keys()), **known}
            if self._forget_undeclared(graph, results, checked):
                continue
            _Pass(self, graph.missing(results), results).run()
            failures = [result for result in results.values() if isinstance(result, Failure)]
            damaged = {failure.damaged for failure in failures if failure.damaged is not None}
            if not self.repair(graph, damaged):
                return results
            known = {}

    def checked(self, node: Node, result: Any) -> Any:
        """The result, or a `Failure` that tells the job's author what is wrong with it."""
        if node.step.key in self.checks and not isinstance(result, Failure | Skipped):
            try:
                self.checks[node.step.key](result)
            except Exception as error:
                # Or a mended job would be handed the same shards' results again.
                self.store.forget_all(node.shard_folder)
                return Failure.of(error)
        return result

    def _forget_undeclared(
        self, graph: StepGraph, stored: Mapping[str, Any], seen: set[str]
    ) -> bool:
        """A stored result may be older than its job's declaration. True if any was."""
        nodes = [graph.nodes[key] for key in stored.keys() - seen]
        seen.update(stored)
        outdated = [n for n in nodes if isinstance(self.checked(n, stored[n.step.key]), Failure)]
        for node in outdated:
            self.store.forget(node.record)
        return bool(outdated)

    def repair(self, graph: StepGraph, paths: set[str]) -> bool:
        """Forget every record that points to a damaged array. False if that has been tried."""
        if not (paths := paths - self._repaired) or len(self._repaired) > 4 * len(graph.nodes):
            return False
        self._repaired |= paths
        nodes = graph.nodes.values()
        for node, commit in zip(nodes, self.store.load_many(n.record for n in nodes), strict=True):
            if paths.intersection(stored_paths(commit)):
                self.store.forget(node.record)
            if paths.intersection(stored_paths(node.earlier(self.store))):
                self.store.forget(node.version_record)
            # All of them: damage seldom comes alone, and each find would cost another pass.
            if paths.intersection(stored_paths(self.store.load_all(node.shard_folder))):
                self.store.forget_all(node.shard_folder)
        return True


class _Pass:
    """One attempt at a list of steps. Earlier ones go first, so a space is used while loaded."""

    def __init__(self, engine: Engine, nodes: Sequence[Node], results: dict[str, Any]) -> None:
        self.engine, self.store, self.workers = engine, engine.store, engine.workers
        self.nodes, self.results = nodes, results
        self.children: dict[str, list[int]] = defaultdict(list)
        self.blockers = [0] * len(nodes)
        for priority, node in enumerate(nodes):
            for key in {parent.key for parent in node.step.parents} - results.keys():
                self.children[key].append(priority)
                self.blockers[priority] += 1
        dense = self.workers.cards.choose([node.step for node in nodes], self.workers)
        self.dense = {step.key: step for step in dense}
        self.host, self.cards = _Lane(self.workers), _Lane(None)
        # A run's own thread stays free to answer signals and show progress. A lone call's need not.
        self.may_work = not self.store.is_lasting and self.workers.client is None
        if self.may_work and sum(node.step.flops for node in nodes) < _SMALLEST_SHARED_FLOPS:
            self.host = _Lane(Pool(Inline(), replace(self.workers.resources, slots=1, cores=1)))
        for priority, count in enumerate(self.blockers):
            if not count:
                self._make_ready(priority)
        self.serial = itertools.count()
        self.in_flight: dict[Future[Report], tuple[_Running, int]] = {}
        self.memory_in_use = 0
        self.finished: SimpleQueue[Future[Any]] = SimpleQueue()
        self.total_weight, self.done_weight = sum(map(_weight, nodes)), 0.0

    def run(self) -> None:
        if starting := self.workers.cards.pool if self.dense else None:
            starting.add_done_callback(self.finished.put)
        try:
            while self._fill():
                if (future := self._next_finished()) is starting:
                    self._open_cards(future.result())
                else:
                    self._receive(*self.in_flight.pop(future), _report_of(future))
        finally:
            for future in self.in_flight:
                future.cancel()

    def _open_cards(self, pool: Pool | None) -> None:
        self.cards.pool = pool or self.workers
        if pool is not None and pool.count > 1:
            self.cards.homes = placement.homes([*self.dense.values()], pool.count)

    def _make_ready(self, priority: int) -> None:
        lane = self.cards if self.nodes[priority].step.key in self.dense else self.host
        heapq.heappush(lane.ready, priority)

    def _next_finished(self) -> Future[Any]:
        client, last_seen = self.workers.client, time.monotonic()
        while True:
            try:
                return self.finished.get(timeout=_SECONDS_BETWEEN_CHECKS)
            except Empty:
                if client is not None and client.status != "running":
                    raise lost_scheduler() from None
            if client is None or client.nthreads():
                last_seen = time.monotonic()
            elif time.monotonic() > last_seen + SECONDS_WITHOUT_WORKERS:
                raise Outage(f"The Dask scheduler has lost all its workers. {RESUME}")

    def _fill(self) -> bool:
        """Hand out all the work that there is room for. False when none is left."""
        while any([self._feed(lane) for lane in (self.cards, self.host)]):  # noqa: C419
            pass
        return bool(self.in_flight or self.cards.ready)

    def _feed(self, lane: _Lane) -> bool:
        """Begin one step or submit one shard, if there is one and there is room."""
        if lane.pool is None or lane.in_flight >= lane.pool.room:
            return False
        if lane.ready and not (lane.queued and lane.queued[0][0] < lane.ready[0]):
            self._begin(heapq.heappop(lane.ready), lane, lane.pool)
        elif lane.queued and self._fits(lane.queued[0][2]):
            self._submit(lane.pool, *heapq.heappop(lane.queued)[2:])
        else:
            return False
        return True

    def _fits(self, running: _Running) -> bool:
        """Dask's resources count by the task, but a step's shards share what they load."""
        available = self.workers.count * self.workers.resources.memory
        needed = self.memory_in_use + running.node.step.memory
        return running.in_flight > 0 or not self.in_flight or needed <= available / 2

    def _count(self, running: _Running, change: int) -> None:
        """Note that a shard has left, or come back."""
        was_idle = not running.in_flight
        running.in_flight += change
        running.lane.in_flight += change
        if was_idle or not running.in_flight:
            self.memory_in_use += change * running.node.step.memory

    def _begin(self, priority: int, lane: _Lane, pool: Pool) -> None:
        node = self.nodes[priority]
        step = node.step
        for parent in () if isinstance(step, Batch) else step.parents:
            if isinstance(result := self.results[parent.key], Failure | Skipped):
                if isinstance(result, Skipped):
                    node.commit(self.store, result)
                self._end(node, result, Effort())
                return
        arguments = step.resolve(self.results)
        if has_rounds(step):
            resources, earlier = pool.resources, node.earlier(self.store)
            earlier = None if isinstance(earlier, Skipped) else earlier
            layout = Layout(
                resources.shard_memory,
                pool.slots,
                self.engine.chunk_rows,
                earlier,
                resources.device,
                resources.kept_memory,
                pool.count,
            )
            due = None
            if isinstance(step, Batch):
                known, due = step.recall(node.earlier_batches(self.store))
                rounds = batch_rounds(layout, step, arguments["values"], known, due)
            else:
                rounds = step.kind.function(layout, **arguments)
            committed = self.store.load_all(node.shard_folder)
            work = Effort(is_typical=not committed and earlier is None, calls=due)
            running = _Running(node, priority, lane, rounds, committed, work)
        else:
            rounds = single_shard(call_step, step.kind, arguments)
            running = _Running(node, priority, lane, rounds, has_rounds=False)
        running.work.device = pool.resources.device
        self._advance(running, None)

    def _advance(self, running: _Running, results: list[Any] | None) -> None:
        """Hand a step its round's results, and queue its next round."""
        while not running.waiting:
            if results and running.has_rounds:
                running.written.update(stored_paths(results))
            try:
                shards = next(running.rounds) if results is None else running.rounds.send(results)
            except StopIteration as stop:
                return self._conclude(running, stop.value)
            except NotApplicable as reason:
                return self._conclude(running, Skipped(reason.note))
            except Exception as error:
                return self._conclude(running, Failure.of(error))
            running.results = results = [None] * len(shards)
            # Single shards plan or merge. More rounds may follow, so some is always held back.
            running.share_a_shard = 0.75 * running.share_left / len(shards) if shards[1:] else 0
            for position, shard in enumerate(shards):
                if running.committed and shard.key in running.committed:
                    results[position] = running.committed[shard.key]["result"]
                else:
                    running.waiting += 1
                    entry = (running.priority, next(self.serial), running, position, shard)
                    heapq.heappush(running.lane.queued, entry)
        return None

    def _submit(self, pool: Pool, running: _Running, position: int, shard: Shard) -> None:
        if running.is_over:
            return
        node, lane = running.node, running.lane
        context = ShardContext(self.store, pool.resources, node.step.key)
        is_resumable = self.store.is_lasting and running.has_rounds
        record = f"{node.shard_folder}/{shard.key}" if is_resumable else None
        task: Callable[[], Report] = partial(run_shard, shard, context, record)
        if pool.client is not None and self.engine.post is not None:
            task = self.engine.post.pack(task)
        if self.may_work and not (self.in_flight or self.dense or lane.ready or lane.queued):
            future = Inline().submit(task)
        else:
            own = owner(position, len(running.results), pool.count, pool.slots)
            future = pool.submit(task, -running.priority, lane.homes.get(node.step.key, own))
        self._count(running, 1)
        self.in_flight[future] = running, position
        future.add_done_callback(self.finished.put)

    def _receive(self, running: _Running, position: int, report: Report) -> None:
        self._count(running, -1)
        if report.has_compiled:
            compiling.announce()
            running.work.is_typical = False
        if running.is_over:
            return
        running.work.seconds += report.seconds
        running.work.shards += 1
        running.work.workers.add(report.worker)
        running.waiting -= 1
        running.share_left -= running.share_a_shard
        self.done_weight += running.share_a_shard * _weight(running.node)
        running.results[position] = report.result
        if isinstance(report.result, Failure | Skipped):
            self._conclude(running, report.result)
        elif not running.waiting:
            self._advance(running, running.results)
        if self.engine.observer is not None:
            self.engine.observer(running.node.step, min(self.done_weight / self.total_weight, 1))

    def _conclude(self, running: _Running, result: Any) -> None:
        running.is_over = True
        node = running.node
        result = self.engine.checked(node, result)
        if isinstance(result, Failure):
            if result.outage is not None:
                raise result.outage
        else:
            try:
                node.commit(self.store, result)
            except TypeError as error:  # The job returned something that no record can hold.
                result = Failure.of(error)
            else:
                self._tidy(running, result)
        self._end(node, result, running.work, running.share_left)

    def _tidy(self, running: _Running, result: Any) -> None:
        """Delete what only the step's own later rounds needed."""
        if running.has_rounds:
            self.store.forget_all(running.node.shard_folder)
        own = step_folder(running.node.step.key)
        for path in running.written and running.written.difference(stored_paths(result)):
            if path.startswith(own):
                self.store.delete(path)

    def _end(self, node: Node, result: Any, work: Effort, share_left: float = 1) -> None:
        key = node.step.key
        self.results[key], self.engine.work[key] = result, work
        self.done_weight += share_left * _weight(node)
        for priority in self.children[key]:
            self.blockers[priority] -= 1
            if not self.blockers[priority]:
                self._make_ready(priority)


def _weight(node: Node) -> float:
    return node.step.flops + 1e9


def _report_of(future: Future[Report]) -> Report:
    try:
        return future.result()
    except CancelledError:
        raise lost_scheduler() from None
    except Exception as error:  # Each worker that took the shard died.
        return Report(Failure.of(error))
