"""Millions of ids and labels: a Dask DataFrame that the workers read, check, sort and encode.

The ids stay on the workers. This process gets each row's place and the code of its label.
"""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from embedgeom.execution.pool import Pool
from embedgeom.ingest import open_source, open_sources
from embedgeom.ingest.identity.labels import non_classes
from embedgeom.ingest.identity.spelling import refuse_lookalikes
from embedgeom.ingest.names import is_distinct
from embedgeom.ingest.opening import about_items
from embedgeom.ingest.source import Arranged, Items, ManyItems, Source, label_codes
from embedgeom.schemas.errors import InputError
from embedgeom.schemas.records import digest
from embedgeom.schemas.space import SpaceSpec
from embedgeom.storage.urls import suffix

if TYPE_CHECKING:
    import pandas as pd

    from embedgeom.ingest.item_files import ItemFile

MANY_ITEMS = 2**21
"""With fewer, this process is done before Dask's DataFrames have loaded."""

_PARTITION_ROWS = 2**19
_SAMPLES_A_PARTITION = 64


def open_with(workers: Pool, specs: Sequence[SpaceSpec]) -> list[Source]:
    """As `open_sources`, but worker processes take on the long files of items."""

    @cache
    def many_of(file: "ItemFile") -> ManyItems:
        spec = specs[files.index(file)]
        return ManyItems(_arrange(file, workers), cache(lambda: open_source(spec).items))

    def on_workers(file: "ItemFile | None") -> ManyItems | None:
        try:
            return None if file is None else many_of(file)
        except InputError:
            return None  # Reading the whole file will say just where the fault is.

    files = [None if workers.client is None else _long_file(spec) for spec in specs]
    found = [*map(on_workers, files)]
    bare = {"items": (), "label": None, "id": None}
    sources = open_sources(
        spec if many is None else spec.model_copy(update=bare)
        for spec, many in zip(specs, found, strict=True)
    )
    return [
        _described(source, file, many) if file and many else source
        for source, file, many in zip(sources, files, found, strict=True)
    ]


def _long_file(spec: SpaceSpec) -> "ItemFile | None":
    if not any(isinstance(each, str) and suffix(each) == ".parquet" for each in spec.items):
        return None
    from embedgeom.ingest.item_files import item_file  # It needs pandas.

    with suppress(InputError):
        return item_file(spec, MANY_ITEMS)
    return None


def _described(source: Source, file: "ItemFile", many: ManyItems) -> Source:
    names, codes = many.arranged.label_names, many.arranged.label_codes
    counts = None if codes is None else (len(names), int(np.count_nonzero(codes < 0)))
    decisions = (source.decisions[0], *file.ways, *about_items(file.head, counts))
    return replace(source, items=file.head, many=many, decisions=decisions)


def _arrange(file: "ItemFile", workers: Pool) -> Arranged:
    import dask.config
    import dask.dataframe as dd
    from dask.delayed import delayed

    n_rows, has_ids = file.starts[-1], file.head.ids is not None
    count = max(workers.slots, -(-n_rows // _PARTITION_ROWS))
    stride = max(1, n_rows // (count * _SAMPLES_A_PARTITION))
    read = partial(_read, replace(file, head=Items()))
    meta = _to_frame(pa.table([pa.array([], kind) for kind in _TYPES.values()], [*_TYPES]))
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_map(read, range(len(file.starts) - 1), meta=meta, enforce_metadata=False)
        surveys = [delayed(_survey)(part, stride) for part in frame.to_delayed()]
        ((sample, counted),) = workers.compute([delayed(_merge)(surveys)])
        names = _classes(counted, file)
        frame = frame.map_partitions(_encode, delayed(names), meta=_encode(meta, names))
        if has_ids:
            cuts = sample.take(np.linspace(0, len(sample) - 1, count + 1).astype(int)).unique()
            divisions = cuts.to_pylist() * (2 if len(cuts) == 1 else 1)
            frame = frame.set_index("item", drop=False, divisions=divisions, shuffle_method="tasks")
        # If a worker dies, Dask makes its partitions again from the file.
        only = list(workers.addresses) if workers.is_restricted else None
        parts = workers.client.persist([*map(delayed(_to_table), frame.to_delayed())], workers=only)
    rows, codes, hashes = zip(*workers.compute([*map(delayed(_numbers), parts)]), strict=True)
    starts = np.cumsum([0, *map(len, rows)])
    return Arranged(
        np.concatenate(rows) if has_ids else None,
        WorkerIds(workers, parts, starts, digest(hashes)) if has_ids else None,
        names,
        None if file.head.labels is None else np.concatenate(codes),
    )


@dataclass(frozen=True, eq=False)
class WorkerIds:
    """Sorted ids, in partitions on the workers."""

    workers: Pool
    parts: Sequence[Any]
    starts: NDArray[Any]
    key: str

    def take(self, rows: NDArray[Any]) -> pa.Array:
        from dask.delayed import delayed

        order = np.argsort(rows, kind="stable")
        wanted = np.split(rows[order], np.searchsorted(rows[order], self.starts[1:-1]))
        tasks = [
            delayed(_ids_at)(part, _compactly(own - start))
            for part, own, start in zip(self.parts, wanted, self.starts, strict=False)
            if len(own)
        ]
        taken = pa.concat_arrays([pa.array([], pa.string()), *self.workers.compute(tasks)])
        return taken.take(np.argsort(order, kind="stable"))


def _compactly(rows: NDArray[Any]) -> range | NDArray[Any]:
    return range(rows[0], rows[-1] + 1) if (np.diff(rows) == 1).all() else rows


def _ids_at(part: pa.Table, rows: range | NDArray[Any]) -> pa.Array:
    places = np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows
    return part["item"].chunk(0).take(places)


_TYPES = {"row": pa.int32(), "item": pa.string(), "label": pa.string()}


def _read(file: "ItemFile", group: int) -> "pd.DataFrame":
    return _to_frame(file.read(group))


def _to_frame(table: pa.Table) -> "pd.DataFrame":
    import pandas as pd

    frame: pd.DataFrame = table.to_pandas(types_mapper={pa.string(): pd.StringDtype("pyarrow")}.get)
    return frame


def _texts(column: "pd.Series") -> pa.Array:
    cells = pa.array(column).cast(pa.string())
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def _survey(part: "pd.DataFrame", stride: int) -> tuple[pa.Array, pa.StructArray]:
    """Some of its ids, and how many rows have each label."""
    sample = _texts(part["item"]).take(np.arange(0, len(part), stride))
    return sample, pc.value_counts(_texts(part["label"]).drop_null())


def _merge(surveys: Sequence[tuple[pa.Array, pa.StructArray]]) -> tuple[pa.Array, pa.StructArray]:
    """The same for all the parts, each sorted."""
    sample, counted = map(pa.concat_arrays, zip(*surveys, strict=True))
    totals = pa.Table.from_struct_array(counted).group_by("values").aggregate([("counts", "sum")])
    totals = totals.sort_by("values")
    columns = [totals[name].combine_chunks() for name in ("values", "counts_sum")]
    return sample.sort(), pa.StructArray.from_arrays(columns, ["values", "counts"])


def _classes(counted: pa.StructArray, file: "ItemFile") -> pa.Array:
    values, origin = counted.field("values"), file.request.origin
    refuse_lookalikes(values, origin)
    return values.filter(pc.invert(non_classes(counted, file.request.unlabelled, origin)))


def _encode(part: "pd.DataFrame", names: pa.Array) -> "pd.DataFrame":
    return part.assign(label=label_codes(_texts(part["label"]), names))


def _to_table(part: "pd.DataFrame") -> pa.Table:
    ids = _texts(part["item"])
    if ids.null_count < len(ids) and not is_distinct(ids):
        raise InputError("An id stands twice.")
    return pa.table([part["row"].to_numpy(), ids, part["label"].to_numpy()], [*_TYPES])


def _numbers(part: pa.Table) -> tuple[NDArray[Any], NDArray[Any], str]:
    found = hashlib.sha256()
    for batch in part.select(["item"]).to_batches():
        found.update(batch.serialize())
    return part["row"].to_numpy(), part["label"].to_numpy(), found.hexdigest()
