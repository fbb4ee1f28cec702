"""Reading what a run wrote."""

import os
from collections.abc import Iterator, Mapping, Sequence
from importlib.util import find_spec
from itertools import pairwise
from typing import IO, TYPE_CHECKING, Any, Literal, Self

from embedgeom.schemas.errors import InputError, check_known
from embedgeom.storage.runs import MANIFEST, read_manifest, run_folder
from embedgeom.storage.urls import Location, is_local, locate, redacted

if TYPE_CHECKING:
    import pyarrow as pa


class RunTables:
    """One run's tables. They stay that run's, even if another is published to the same folder."""

    def __init__(self, folder: str, manifest: Mapping[str, Any]) -> None:
        self.folder = folder
        """The run's own folder, `OUT/runs/ID`."""
        self.manifest = manifest
        """The contents of `run.json`."""

    @classmethod
    def open(cls, folder: Location) -> Self:
        url = os.fspath(folder).rstrip("/")
        url = locate(url)[1] if is_local(url) else url
        manifest = read_manifest(url)
        if manifest is None:
            raise InputError(
                f"{redacted(folder)} holds no results: it has no {MANIFEST} of embedgeom's."
            )
        filesystem, path = locate(own := run_folder(url, manifest["id"]))
        return cls(own if filesystem.exists(path) else url, manifest)

    @property
    def tables(self) -> list[str]:
        """The tables' names."""
        return list(self.manifest["tables"])

    @property
    def failed(self) -> list[dict[str, Any]]:
        """The steps that failed. Their values are null, and `notes` says why."""
        return [step for step in self.manifest["steps"] if step["status"] == "failed"]

    def table(
        self, name: str, *, lazy: bool = False, backend: Literal["pandas", "cudf"] = "pandas"
    ) -> Any:
        """A table as a DataFrame of `backend` or, with `lazy`, as a Dask DataFrame of those."""
        if backend not in ("pandas", "cudf"):
            raise InputError(f"backend must be 'pandas' or 'cudf', not {backend!r}.")
        if not lazy and backend == "pandas":
            return self.arrow(name).to_pandas()
        if backend == "cudf" and find_spec("dask_cudf") is None:
            raise InputError('backend="cudf" needs the package dask-cudf-cu12 or dask-cudf-cu13.')
        import dask
        import dask.dataframe as dd

        with dask.config.set({"dataframe.backend": backend}):
            frame = dd.read_parquet(self.path(name))
        return frame if lazy else frame.compute()

    def arrow(self, name: str, **options: Any) -> "pa.Table":
        """A table as Arrow. `columns` and `filters` work as in `pyarrow.parquet.read_table`."""
        import pyarrow.parquet as pq

        filesystem, path = locate(self.path(name))
        filesystem = None if is_local(self.folder) else filesystem
        try:
            # One whole file needs no Arrow dataset, whose import brings pandas.
            if not options and filesystem is None and os.path.isfile(path):
                with pq.ParquetFile(path) as file:
                    return file.read()
            return pq.read_table(path, filesystem=filesystem, partitioning=None, **options)
        except FileNotFoundError:
            raise InputError(f"{redacted(self.path(name))} is gone. Run the study again.") from None

    def batches(
        self, name: str, columns: Sequence[str], keys: Sequence[str] = ("dataset", "space")
    ) -> Iterator["pa.RecordBatch"]:
        """Stream these columns of a large table, in batches that each hold one value of `keys`."""
        import numpy as np
        import pyarrow.parquet as pq

        for file in self._files(name):
            reader = pq.ParquetFile(file, read_dictionary=list(keys))
            for batch in reader.iter_batches(2**18, columns=[*keys, *columns]):
                codes = [batch[key].indices.to_numpy() for key in keys]
                starts = np.flatnonzero(np.diff(codes, prepend=-1).any(axis=0))
                for start, stop in pairwise([*starts, len(batch)]):
                    yield batch[start:stop]

    def columns(self, name: str) -> dict[str, bool]:
        """A table's columns. False marks those that its file's footer shows to be empty."""
        import pyarrow.parquet as pq

        found: dict[str, bool] = {}
        for file in self._files(name):
            footer = pq.read_metadata(file)
            found = dict.fromkeys(footer.schema.names, False) | found
            for group in map(footer.row_group, range(footer.num_row_groups)):
                for column in map(group.column, range(group.num_columns)):
                    nulls = column.statistics.null_count if column.is_stats_set else 0
                    own = column.path_in_schema
                    found[own] = found[own] or nulls < group.num_rows
        return found

    def _files(self, name: str) -> Iterator[IO[bytes]]:
        """Version 0.2 wrote a large table as a folder of parts."""
        filesystem, path = locate(self.path(name))
        for part in filesystem.find(os.path.realpath(path) if is_local(self.folder) else path):
            with filesystem.open(part, "rb") as file:
                yield file

    def path(self, name: str) -> str:
        check_known([name], self.tables, "There is no table named {!r}.")
        return f"{self.folder}/{name}.parquet"


def kinds_of_note(notes: Sequence[dict[str, Any]]) -> list[list[dict[str, Any]]]:
    """Rows of `notes`, in groups that say the same thing. Failures come first."""
    kinds: dict[tuple[str, str, str], list[dict[str, Any]]] = {}
    for note in sorted(notes, key=lambda note: note["code"] != "failed"):
        own_words = note["message"] if note["code"] == "failed" or not note["space_a"] else ""
        kinds.setdefault((note["job"], note["code"], own_words), []).append(note)
    return list(kinds.values())
