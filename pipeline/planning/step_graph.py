"""A plan's steps as a graph, and which of them the store already has."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from embedgeom.jobs.steps import Step
from embedgeom.planning.batches import Batch, BatchResult
from embedgeom.schemas.errors import InputError
from embedgeom.schemas.records import Record, digest
from embedgeom.storage.store import Store, step_folder

# Studies that share a store take turns at a batch's lineage, so its last result is not enough.
_OLDER_BATCHES = 8


class Commit(Record):
    """A finished step."""

    result: Any
    capacity: int
    """-1 for a batch with failed calls, which serves only to spare the next one the others."""


class Version(Record):
    """The last time that a step ran for the same spaces."""

    key: str
    recipe: Mapping[str, str]
    older: Sequence[str] = ()
    """For a batch: the keys before that one, the latest first."""


@dataclass
class Node:
    step: Step
    lineage: str
    """Names the step's place in the study, whatever its data and settings."""

    @property
    def record(self) -> str:
        return result_record(self.step.key)

    @property
    def shard_folder(self) -> str:
        return f"{step_folder(self.step.key)}/shards"

    @property
    def version_record(self) -> str:
        return f"latest/{self.lineage}"

    def commit(self, store: Store, result: Any) -> None:
        step, older = self.step, []
        is_whole = not (isinstance(result, BatchResult) and result.outcomes.has_failed.any())
        if isinstance(step, Batch):
            older = [key for key in self._earlier_keys(store) if key != step.key][:_OLDER_BATCHES]
        # The hint goes second, so that a kill in between leaves growth its earlier result.
        store.save(self.record, Commit(result, step.capacity if is_whole else -1))
        store.save(self.version_record, Version(step.key, step.recipe, older))

    def earlier(self, store: Store) -> Any:
        """The result that an incremental step may build on. It may be a `Skipped`."""
        keys = self._earlier_keys(store) if self.step.kind.incremental else []
        commit = store.load(result_record(keys[0])) if keys else None
        return commit and commit.result

    def earlier_batches(self, store: Store) -> Iterator[BatchResult]:
        for key in self._earlier_keys(store):
            if (commit := store.load(result_record(key))) is not None:
                yield commit.result

    def _earlier_keys(self, store: Store) -> list[str]:
        last = store.load(self.version_record)
        is_same = last is not None and last.recipe["version"] == self.step.recipe["version"]
        return [last.key, *last.older] if is_same else []


def result_record(key: str) -> str:
    return f"{step_folder(key)}/result"


class StepGraph:
    """One node a key, at the largest capacity asked for, with parents before their children."""

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.roots: dict[str, None] = {}
        self._seen: dict[Step, str] = {}

    def __contains__(self, step: Step) -> bool:
        return step in self._seen

    def add(self, root: Step, scope: str = "") -> list[Step]:
        """Add a step whose result is wanted, and return the steps not seen before."""
        added = self.include(root, scope)
        self.roots[root.key] = None
        return added

    def include(self, last: Step, scope: str) -> list[Step]:
        """The same for a step that only others need."""
        added, pending = [], [] if last in self._seen else [last]
        while pending:
            step = pending[-1]
            if unseen := [parent for parent in step.parents if parent not in self._seen]:
                pending += reversed(unseen)
            elif pending.pop() not in self._seen:
                ancestry = [
                    self._seen[each] for each in step.parents if not isinstance(step, Batch)
                ]
                self._seen[step] = digest([step.kind.name, step.space, ancestry])
                node = self.nodes.setdefault(
                    step.key, Node(step, digest([scope, self._seen[step]]))
                )
                if step.capacity > node.step.capacity:
                    node.step = step
                added.append(step)
        return added

    def stored(self, store: Store, keys: Iterable[str] | None = None) -> dict[str, Any]:
        """The results that the store has, of the roots and of what the missing ones need."""
        results: dict[str, Any] = {}
        wanted = set(self.roots if keys is None else keys)
        asked = set(wanted)
        while wanted:
            nodes, wanted = [self.nodes[key] for key in wanted], set()
            for node, commit in zip(nodes, store.load_many(n.record for n in nodes), strict=True):
                if commit is not None and commit.capacity >= node.step.capacity:
                    results[node.step.key] = commit.result
                else:
                    wanted |= {parent.key for parent in node.step.parents} - asked
            asked |= wanted
        return results

    def missing(self, results: Mapping[str, Any]) -> list[Node]:
        """What must run to complete these results, in order."""
        wanted = set(self.roots)
        found = []
        for key, node in reversed(self.nodes.items()):
            if key in wanted and key not in results:
                wanted.update(parent.key for parent in node.step.parents)
                found.append(node)
        return found[::-1]

    def check_memory(self, keys: Iterable[str], limit: int) -> None:
        """Refuse to start if one of these steps cannot fit in a worker."""
        for key in keys:
            step = self.nodes[key].step
            if step.memory > 0.7 * limit:
                raise InputError(
                    f"{step.kind.job} on {' and '.join(map(repr, step.spaces))} needs a worker "
                    f"with about {step.memory / 0.7e9:.1f}GB, and the limit is "
                    f"{limit / 1e9:.1f}GB. Raise --memory, or leave that job out."
                )
