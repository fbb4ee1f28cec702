"""`import` of a large .npy and Parquet file, against reading it and writing its bytes.

    python benchmarks/importing.py --gigabytes 2

Each run is a process of its own, so that its peak memory is its own. The times leave out
Python's imports. The goal is under 500 MB, and at most twice the plain copy's time.
"""

import argparse
import resource
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import embedgeom.ingest.formats.arrow  # noqa: F401  Loaded here to keep it out of the times.
from embedgeom.ingest.importing import import_space
from embedgeom.schemas.space import SpaceSpec

BLOCK_ROWS = 4096


def make_files(folder: Path, n_rows: int, width: int, group_rows: int) -> None:
    """The same vectors in both formats; the Parquet file also has ids."""
    vectors = np.lib.format.open_memmap(folder / "vectors.npy", "w+", np.float32, (n_rows, width))
    np.random.default_rng(0).standard_normal(out=vectors, dtype=np.float32)
    column = pa.FixedSizeListArray.from_arrays(vectors.reshape(-1), width)
    table = pa.table({"item": pa.array(np.arange(n_rows)).cast(pa.string()), "embedding": column})
    pq.write_table(table, folder / "vectors.parquet", row_group_size=group_rows)


def plain_blocks(source: Path) -> Iterator[Any]:
    if source.suffix == ".npy":
        with source.open("rb") as file:
            yield from iter(lambda: file.read(2**23), b"")
    else:
        parquet = pq.ParquetFile(source, buffer_size=2**20, pre_buffer=False)
        for batch in parquet.iter_batches(BLOCK_ROWS):
            yield batch["embedding"].flatten().to_numpy()


def plain_copy(source: Path, to: Path) -> None:
    with (to / "bytes").open("wb") as file:
        file.writelines(plain_blocks(source))


def imported(source: Path, to: Path) -> None:
    import_space(SpaceSpec(name="space", source=source), to / "space.zarr")


def measured(copy: Callable[[Path, Path], None], source: Path) -> tuple[float, float]:
    """Seconds, and this process's peak megabytes."""
    to = source.with_name("copy")
    to.mkdir()
    start = time.perf_counter()
    copy(source, to)
    seconds = time.perf_counter() - start
    shutil.rmtree(to)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gigabytes", type=float, default=2)
    parser.add_argument("--width", type=int, default=512)
    parser.add_argument("--group-rows", type=int, default=2**20, help="pyarrow's default")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", help="for scratch files; needs three times the size")
    args = parser.parse_args()

    n_rows = int(args.gigabytes * 1e9 / (4 * args.width))
    print(f"{n_rows:,} x {args.width} float32, best of {args.repeats}")
    with TemporaryDirectory(dir=args.folder) as folder:
        in_new_process(make_files, Path(folder), n_rows, args.width, args.group_rows)
        for source in (Path(folder, "vectors.npy"), Path(folder, "vectors.parquet")):
            runs = np.array(
                [
                    [in_new_process(measured, copy, source) for copy in (plain_copy, imported)]
                    for _ in range(args.repeats)
                ]
            )
            plain, ours = runs[:, :, 0].min(axis=0)
            print(
                f"{source.suffix:9} plain copy {plain:.2f} s, import {ours:.2f} s: "
                f"{ours / plain:.2f}x the time, peak {runs[:, 1, 1].max():.0f} MB"
            )


if __name__ == "__main__":
    main()
