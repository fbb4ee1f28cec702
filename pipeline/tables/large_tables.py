"""`points`, `edges` and `changes`: Dask DataFrames, whose partitions the workers build.

Each streams into one file, since only a file can be replaced whole. A run whose table would equal
an earlier run's copies that file, and so never imports Dask's DataFrames.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from embedgeom.execution.cluster import Workers
from embedgeom.execution.worker import ShardContext
from embedgeom.jobs import registry
from embedgeom.jobs.kernels.rows import merge_moments
from embedgeom.jobs.spaces import Space
from embedgeom.jobs.steps import split
from embedgeom.planning.planner import Plan, Subject
from embedgeom.planning.step_graph import result_record
from embedgeom.schemas.records import Array, digest
from embedgeom.schemas.tables import DEFAULT_VARIANT
from embedgeom.storage.runs import run_folder
from embedgeom.storage.store import ZarrStore
from embedgeom.tables import partitions
from embedgeom.tables.collect import Rows, outcomes
from embedgeom.tables.partitions import Partition, Summary
from embedgeom.tables.publish import Publication

LARGE_TABLES = ("points", "edges", "changes")

_VERSION = 1
"""Raise it whenever the same columns would give another table, or other summaries."""

_PARTITION_ROWS = 2**20
_PARTITIONS_AT_ONCE = 8


class LargeTable:
    def __init__(self, name: str, plan: Plan, results: Mapping[str, Any]) -> None:
        self.name, self.schema = name, registry.tables()[name].schema()
        arrays: dict[Subject, dict[str, Array]] = defaultdict(dict)
        for _, subject, outcome in outcomes(plan, results):
            arrays[subject] = {**getattr(outcome, name), **arrays[subject]}
        spaces = plan.spaces
        if name == "changes":
            spaces = {subject: units for subject, units in plan.units.items() if arrays[subject]}
        self._spaces = [
            ({k: v for k, v in subject.keys.items() if k != "variant"}, space, arrays[subject])
            for subject, space in spaces.items()
            if subject.variant == DEFAULT_VARIANT
        ]
        contents = [(keys, _hash_items(space), columns) for keys, space, columns in self._spaces]
        self.key = digest(
            [name, _VERSION, self.schema.names, [*map(str, self.schema.types)], contents]
        )

    def publish(self, to: Publication, store: ZarrStore, workers: Workers) -> Sequence[Any]:
        """Write the table to a run's folder, and return its rows of `summaries`."""
        last = store.load(result_record(self.key))
        run = last and store.load(f"runs/{last['run']}")
        folder = run and run_folder(run.results_folder(store), last["run"])
        if not (folder and to.adopt_table(self.name, folder, last["seal"])):
            summaries: dict[tuple[str, ...], list[Summary]] = defaultdict(list)
            seal = to.write_table(self.name, self.schema, self._blocks(store, workers, summaries))
            last = {"seal": seal, "summaries": _summary_rows(summaries)}
        store.save(result_record(self.key), {**last, "run": to.id})
        rows: Sequence[Any] = last["summaries"]
        return rows

    def _blocks(
        self, store: ZarrStore, workers: Workers, summaries: dict[tuple[str, ...], list[Summary]]
    ) -> Iterator[pa.Table]:
        """Each partition in turn. Its summaries are added to those of its space's columns."""
        if not (cuts := list(self._partitions())):
            return
        import dask.config
        import dask.dataframe as dd
        from dask.delayed import delayed

        pool = (
            workers.cards.for_table(sum(cut.rows.stop - cut.rows.start for cut in cuts)) or workers
        )
        build = partial(partitions.build, ShardContext(store, pool.resources, ""))
        # Described through pandas, so that this process needs no GPU of its own.
        meta = self.schema.empty_table().to_pandas()
        with dask.config.set({"dataframe.convert-string": False}):
            table = dd.from_map(build, cuts, meta=meta, enforce_metadata=False)
        for some in _rounds(cuts, min(pool.slots, _PARTITIONS_AT_ONCE) * _PARTITION_ROWS):
            frames = table.partitions[some].to_delayed()
            tasks = [delayed(partitions.finish)(frame, self.schema) for frame in frames]
            for partition, (block, own) in zip(cuts[some], pool.compute(tasks), strict=True):
                for column, summary in own.items() if "space" in partition.keys else ():
                    summaries[*partition.keys.values(), self.name, column].append(summary)
                yield block

    def _partitions(self) -> Iterator[Partition]:
        for keys, space, arrays in self._spaces:
            make = partial(Partition, self.key, self.schema, keys)
            if self.name == "edges":
                for rows in split(len(arrays["source"]), _PARTITION_ROWS) if arrays else ():
                    yield make(rows, arrays, {}, space.item_names)
                continue
            for rows in split(space.n, _PARTITION_ROWS):
                # `take` copies, where a slice would send a worker the whole array behind it.
                names = space.item_names.take(np.arange(rows.start, rows.stop))
                texts = {"item" if self.name == "points" else "unit": names}
                if space.labels is not None and self.name == "points":
                    codes = space.labels.codes[rows]
                    texts["label"] = space.labels.names.take(pa.array(codes, mask=codes < 0))
                yield make(rows, arrays, texts)


def _rounds(cuts: Sequence[Partition], most_rows: int) -> Iterator[slice]:
    """Runs of partitions that this process can hold together. Many small spaces make one."""
    start = n_rows = 0
    for at, cut in enumerate(cuts):
        if (n_rows := n_rows + cut.n_rows) > most_rows:
            yield slice(start, at)
            start, n_rows = at, cut.n_rows
    yield slice(start, len(cuts))


def _hash_items(space: Space) -> list[Any]:
    def hashed(texts: pa.Array) -> str:
        found = hashlib.sha256()
        for batch in pa.table({"text": texts}).to_batches():
            found.update(batch.serialize())
        return found.hexdigest()

    items = space.numbers if space.ids is None else hashed(space.ids)
    return [items, space.labels and [hashed(space.labels.names), space.labels.codes]]


def _summary_rows(columns: Mapping[tuple[str, ...], Sequence[Summary]]) -> Rows:
    rows = []
    for keys, parts in columns.items():
        moments: list[Any] = [part[:3] for part in parts]
        extremes = min(part.min for part in parts), max(part.max for part in parts)
        cells = (*keys, *merge_moments(moments), *extremes)
        rows.append(dict(zip(registry.tables()["summaries"].columns, cells, strict=True)))
    return rows
