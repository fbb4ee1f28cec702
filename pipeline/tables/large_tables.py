"""`points`, `edges` and `changes`: Dask DataFrames, whose partitions the workers build.

Each streams into one file, since only a file can be replaced whole. A run whose table would equal
an earlier run's copies that file, and so never imports Dask's DataFrames.
"""

import hashlib
import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from embedgeom.execution.cluster import Workers
from embedgeom.execution.item_frames import WorkerIds
from embedgeom.execution.parcels import Post
from embedgeom.execution.worker import ShardContext
from embedgeom.jobs import registry
from embedgeom.jobs.kernels.rows import merge_moments
from embedgeom.jobs.spaces import Space
from embedgeom.jobs.steps import row_numbers, split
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

_PARTITION_ROWS = 2**18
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
            blocks = self._blocks(Post(store, f"uploads/{to.id}"), workers, summaries)
            seal = to.write_table(self.name, self.schema, blocks)
            last = {"seal": seal, "summaries": _summary_rows(summaries)}
        store.save(result_record(self.key), {**last, "run": to.id})
        rows: Sequence[Any] = last["summaries"]
        return rows

    def _blocks(
        self, post: Post, workers: Workers, summaries: dict[tuple[str, ...], list[Summary]]
    ) -> Iterator[pa.Table]:
        """Each partition in turn. Its summaries are added to those of its space's columns."""
        if not (n_rows := sum(self._length(*each[1:]) for each in self._spaces)):
            return
        import dask.config
        import dask.dataframe as dd
        from dask.delayed import delayed

        pool = workers.cards.for_table(n_rows) or workers
        context = ShardContext(post.store, pool.resources, "")
        # Described through pandas, so that this process needs no GPU of its own.
        meta = self.schema.empty_table().to_pandas()
        most_rows = min(2 * pool.slots, _PARTITIONS_AT_ONCE) * _PARTITION_ROWS
        for cuts in _rounds(self._partitions(), most_rows):
            builds: list[Any] = [partial(partitions.build, context, cut) for cut in cuts]
            builds = builds if pool.client is None else [*map(post.pack, builds)]
            with dask.config.set({"dataframe.convert-string": False}):
                table = dd.from_map(operator.call, builds, meta=meta, enforce_metadata=False)
            tasks = [delayed(partitions.finish)(frame, self.schema) for frame in table.to_delayed()]
            for partition, (block, own) in zip(cuts, pool.compute(tasks), strict=True):
                for column, summary in own.items() if "space" in partition.keys else ():
                    summaries[*partition.keys.values(), self.name, column].append(summary)
                yield partitions.with_every_column(block, self.schema)

    def _length(self, space: Space, arrays: Mapping[str, Array]) -> int:
        return len(arrays.get("source", ())) if self.name == "edges" else space.n

    def _partitions(self) -> Iterator[Partition]:
        column = "item" if self.name == "points" else "unit"
        for keys, space, arrays in self._spaces:
            make = partial(Partition, self.key, self.schema, keys)
            is_named = space.ids is not None or space.row_numbers is not None
            if self.name == "edges":
                for rows in split(len(arrays["source"]), _PARTITION_ROWS) if arrays else ():
                    yield make(rows, arrays, {}, space.item_names if is_named else None)
                continue
            for rows in split(space.n, _PARTITION_ROWS):
                texts = {column: space.names_of(row_numbers(rows))} if is_named else {}
                if space.labels is not None and self.name == "points":
                    codes = space.labels.codes[rows]
                    texts["label"] = space.labels.names.take(pa.array(codes, mask=codes < 0))
                yield make(rows, arrays, texts, numbered=None if is_named else column)


def _rounds(cuts: Iterable[Partition], most_rows: int) -> Iterator[list[Partition]]:
    """Runs of partitions that this process can hold together. Many small spaces make one."""
    run: list[Partition] = []
    n_rows = 0
    for cut in cuts:
        if (n_rows := n_rows + cut.n_rows) > most_rows:
            yield run
            run, n_rows = [], cut.n_rows
        run.append(cut)
    yield run


def _hash_items(space: Space) -> list[Any]:
    def hashed(texts: pa.Array) -> str:
        if isinstance(texts, WorkerIds):
            return texts.key
        found = hashlib.sha256()
        for batch in pa.table({"text": texts}).to_batches():
            found.update(batch.serialize())
        return found.hexdigest()

    items = [space.n, space.row_numbers] if space.ids is None else hashed(space.ids)
    return [items, space.labels and [hashed(space.labels.names), space.labels.codes]]


def _summary_rows(columns: Mapping[tuple[str, ...], Sequence[Summary]]) -> Rows:
    rows = []
    for keys, parts in columns.items():
        moments: list[Any] = [part[:3] for part in parts]
        extremes = min(part.min for part in parts), max(part.max for part in parts)
        cells = (*keys, *merge_moments(moments), *extremes)
        rows.append(dict(zip(registry.tables()["summaries"].columns, cells, strict=True)))
    return rows
