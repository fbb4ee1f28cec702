"""`points` and `edges`: the workers build, write and summarise them, a partition at a time.

On GPUs the partitions make a Dask DataFrame. On CPUs each is one shard, since importing Dask's
DataFrames would take a fifth of an unchanged rerun.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from embedgeom.execution.cluster import Workers
from embedgeom.execution.worker import Failure, ShardContext, run_shard
from embedgeom.jobs import registry
from embedgeom.jobs.kernels.rows import merge_moments
from embedgeom.jobs.spaces import Space
from embedgeom.jobs.steps import Context, Shard, split
from embedgeom.planning.planner import Plan, Subject
from embedgeom.schemas.records import Array, Damaged
from embedgeom.schemas.tables import DEFAULT_VARIANT
from embedgeom.tables import partitions
from embedgeom.tables.collect import Rows, outcomes
from embedgeom.tables.partitions import Partition, Summary
from embedgeom.tables.publish import write_parquet

LARGE_TABLES = ("points", "edges")

_PARTITION_ROWS = 2**20

Summaries = Mapping[str, Summary]


def cut(plan: Plan, results: Mapping[str, Any], folder: str) -> dict[str, Partition]:
    """The partitions of both tables, by the URL under `folder` that each is written to."""
    found = {}
    for name in LARGE_TABLES:
        arrays: dict[Subject, dict[str, Array]] = defaultdict(dict)
        for _, subject, outcome in outcomes(plan, results):
            arrays[subject].update(getattr(outcome, name))
        make = partial(Partition, name, registry.tables()[name].schema())
        own = [
            make({"dataset": subject.dataset, "space": space.name}, *contents)
            for subject, space in plan.spaces.items()
            if subject.variant == DEFAULT_VARIANT
            for contents in _contents(name, space, arrays[subject])
        ]
        for number, partition in enumerate(own or [make({}, slice(0, 0), {}, {})]):
            found[f"{folder}/{name}.parquet/{number:05}.parquet"] = partition
    return found


def write(
    places: Mapping[str, Partition], context: ShardContext, workers: Workers
) -> Sequence[Summaries | Failure]:
    """Write each partition, and return its summaries or why it could not be written."""
    if context.device == "gpu":
        try:
            return _write_as_dataframe(places, context, workers)
        except Damaged as error:
            return [Failure.of(error)]
    shards = (Shard(_write_partition, *place) for place in places.items())
    futures = [workers.executor.submit(run_shard, shard, context, None) for shard in shards]
    return [future.result().result for future in futures]


def summary_rows(places: Mapping[str, Partition], written: Sequence[Summaries]) -> Rows:
    """The table `summaries`, which merges those of each space's partitions."""
    columns: dict[tuple[str, ...], list[Summary]] = defaultdict(list)
    for partition, summaries in zip(places.values(), written, strict=True):
        for name, summary in summaries.items():
            columns[*partition.keys.values(), partition.table, name].append(summary)
    rows = []
    for keys, parts in columns.items():
        moments: list[Any] = [part[:3] for part in parts]
        extremes = min(part.min for part in parts), max(part.max for part in parts)
        cells = (*keys, *merge_moments(moments), *extremes)
        rows.append(dict(zip(registry.tables()["summaries"].columns, cells, strict=True)))
    return rows


def _contents(name: str, space: Space, arrays: Mapping[str, Array]) -> Iterator[tuple[Any, ...]]:
    """A space's partitions, as the fields that follow their keys."""
    if name == "edges":
        for rows in split(len(arrays["source"]), _PARTITION_ROWS) if arrays else ():
            yield rows, arrays, {}, space.item_names
        return
    for rows in split(space.n, _PARTITION_ROWS):
        # `take` copies, where a slice would send a worker the whole array behind it.
        texts = {"item": space.item_names.take(np.arange(rows.start, rows.stop))}
        if space.labels is not None:
            codes = space.labels.codes[rows]
            texts["label"] = space.labels.names.take(pa.array(codes, mask=codes < 0))
        yield rows, arrays, texts


def _write_partition(context: Context, url: str, partition: Partition) -> Summaries:
    return _write_frame(partitions.build(context, partition), url, partition.schema)


def _write_frame(frame: Any, url: str, schema: pa.Schema) -> Summaries:
    write_parquet(url, partitions.to_arrow(frame, schema))
    return partitions.summarise(frame, schema)


def _write_as_dataframe(
    places: Mapping[str, Partition], context: ShardContext, workers: Workers
) -> list[Summaries]:
    import dask.config
    import dask.dataframe as dd
    from dask.delayed import delayed

    tasks = []
    for name in LARGE_TABLES:
        own = {url: each for url, each in places.items() if each.table == name}
        schema = registry.tables()[name].schema()
        # Described through pandas, so that this process needs no card of its own.
        meta = schema.empty_table().to_pandas()
        with dask.config.set({"dataframe.convert-string": False}):
            table = dd.from_map(
                partial(partitions.build, context),
                [*own.values()],
                meta=meta,
                enforce_metadata=False,
            )
        frames = zip(table.to_delayed(), own, strict=True)
        tasks += [delayed(_write_frame)(frame, url, schema) for frame, url in frames]
    return workers.compute(tasks)
