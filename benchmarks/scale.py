"""Memory, time and planning on large inputs.

    python benchmarks/scale.py [million] [larger-than-memory] [past-one-worker] [growth]
                               [workers] [workers-on-one-space] [planning] [task-sizes]

The goals, in that order: 1,000,000 x 128 in under 4 GB; a source three times the limit within the
limit, and both peaks under `plan`'s estimate; 10,000,000 x 64 on two workers of 2 GB in at most 14
times the time of a tenth, with the calling process under 1 GB; time about linear in the rows but
for the search and the eigensolver; two worker processes at least 1.85 times one; a plan of
100,000,000 rows in under 10 s; none of its tasks above 100 kB.
"""

import argparse
import inspect
import pickle
import re
import shutil
import subprocess
import sys
import time
import uuid
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from common import PAPER_JOBS, command, describe_machine, paper_study
from dask.utils import parse_bytes
from shapes import SHAPES

import embedgeom
from embedgeom.api.forecast import forecast
from embedgeom.execution.cluster import Hardware
from embedgeom.execution.inputs import read_inputs
from embedgeom.execution.parcels import Post
from embedgeom.execution.pool import threads
from embedgeom.execution.worker import Resources, ShardContext, call_step, run_shard
from embedgeom.ingest.source import row_blocks
from embedgeom.jobs import duplicates, search
from embedgeom.jobs.geometry import anchors, tangents
from embedgeom.jobs.spaces import Prepared
from embedgeom.jobs.steps import Layout, Shard
from embedgeom.planning.planner import make_plan
from embedgeom.schemas.records import Array, Part
from embedgeom.storage.store import MemoryStore, ZarrStore
from embedgeom.study.loading import load_study

JOBS = ["neighbors", "dimension", "curvature", "compactness", "spectrum"]
LARGE_STUDY = """
jobs = ["neighbors", "dimension", "curvature", "health"]
neighbors.method = "approximate"
[[space]]
name = "x"
source = "x.npy"
"""


def write_study(folder, n_rows, width, shape, limit=None):
    """One labelled space. With a limit on the bytes held at once, it is made in several draws."""
    folder.mkdir()
    vectors = np.lib.format.open_memmap(folder / "x.npy", "w+", np.float32, (n_rows, width))
    size = n_rows if limit is None else limit // (4 * width)
    for seed, start in enumerate(range(0, n_rows, size)):
        vectors[start : start + size] = SHAPES[shape](min(size, n_rows - start), width, seed)
    vectors.flush()
    (folder / "items.csv").write_text("label\n" + "".join(f"id{n // 20}\n" for n in range(n_rows)))
    space = '[[space]]\nname = "x"\nsource = "x.npy"\nitems = "items.csv"\n'
    (folder / "study.toml").write_text(f"jobs = {JOBS}\n{space}")
    return folder / "study.toml"


def run_within(study, memory):
    """Print the peak beside the estimate, and return the core-seconds of each job."""
    expected = forecast(load_study(study, {}), Hardware("cpu", memory=memory))
    seconds, peak = command("run", study, "--device", "cpu", "--memory", memory)
    print(
        f"  {(study.parent / 'x.npy').stat().st_size / 1e9:.2f} GB under --memory {memory}: "
        f"{seconds:.1f} s (plan: {expected.seconds:.0f}), "
        f"peak {peak / 1e9:.2f} GB (plan: {expected.memory / 1e9:.2f})"
    )
    return core_seconds(embedgeom.open_results(study.parent / "results"))


def core_seconds(results):
    by_job = Counter()
    for step in results.manifest["steps"]:
        by_job[step["job"]] += step["seconds"]
    print("   ", ", ".join(f"{job} {each:.1f}" for job, each in by_job.items()), "core-seconds")
    return by_job


def million(folder, options):
    run_within(write_study(folder / "study", options.rows, 128, options.shape), "4GB")


def larger_than_memory(folder, options):
    n_rows = -(-3 * parse_bytes(options.limit) // (4 * options.width))
    study = write_study(folder / "study", n_rows, options.width, options.shape, limit=2**29)
    run_within(study, options.limit)


def past_one_worker(folder, options):
    times = []
    for n_rows in (options.many_rows // 10, options.many_rows):
        (own := folder / str(n_rows)).mkdir()
        np.save(own / "x.npy", SHAPES[options.shape](n_rows, 64))
        if options.with_items:
            names = pc.cast(np.random.default_rng(0).permutation(n_rows), "string")
            labels = pc.cast(np.arange(n_rows) % 1000, "string")
            pq.write_table(pa.table({"item": names, "label": labels}), own / "items.parquet")
        items = 'items = "items.parquet"' if options.with_items else ""
        (own / "study.toml").write_text(f"{LARGE_STUDY}{items}")
        line = ["run", own / "study.toml", "--device", "cpu", "--workers", 2]
        seconds, caller, worker = watched(*line, "--memory", options.worker_memory)
        results = embedgeom.open_results(own / "results")
        print(
            f"  {n_rows:,} rows: {seconds:.1f} s, recall "
            f"{results.table('spaces').neighbors_recall[0]:.3f}; peak {caller / 1e9:.2f} GB in the "
            f"calling process and {worker / 1e9:.2f} GB in a worker",
            flush=True,
        )
        core_seconds(results)
        times.append(seconds)
        shutil.rmtree(own)
    print(f"  {times[1] / times[0]:.1f}x the time")


def watched(*arguments):
    """Run `embedgeom`. Returns its seconds, its own peak memory and its largest child's."""
    line = [sys.executable, "-m", "embedgeom", *map(str, arguments)]
    started, peaks = time.perf_counter(), {}
    with psutil.Popen(line, stdout=subprocess.DEVNULL) as run:
        while run.poll() is None:
            with suppress(OSError, TypeError, psutil.Error):
                for each in (run, *run.children(recursive=True)):
                    status = Path(f"/proc/{each.pid}/status").read_text()
                    peaks[each.pid] = 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])
            time.sleep(0.2)
    if run.returncode:
        raise RuntimeError(f"embedgeom exited with {run.returncode}")
    return time.perf_counter() - started, peaks.pop(run.pid), max(peaks.values())


def growth(folder, options):
    studies = (write_study(folder / str(n), n, 128, options.shape) for n in options.sizes)
    times = [run_within(study, "4GB") for study in studies]
    for job in times[0]:
        slope = np.polyfit(np.log(options.sizes), np.log([each[job] for each in times]), 1)[0]
        print(f"  {job} grows as rows^{slope:.2f}")


def workers(folder, options):
    compare_workers(folder, paper_study(folder / "study", options.labels))


def workers_on_one_space(folder, options):
    compare_workers(folder, write_study(folder / "study", options.sizes[-1], 128, options.shape))


def compare_workers(folder, study):
    """Each count runs twice, and the first run, which loads the workers' libraries, is dropped."""
    from distributed import Client, LocalCluster

    warm_up, seconds = paper_study(folder / "warm-up", 60), {}
    for count in (1, 2):
        local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        with (
            LocalCluster(n_workers=count, threads_per_worker=1, **local) as cluster,
            Client(cluster) as client,
        ):
            for each in (warm_up, study):
                started = time.perf_counter()
                out = each.parent / str(count)
                results = embedgeom.run(each, out=out, device="cpu", client=client)
                seconds[count] = time.perf_counter() - started
        by_job = core_seconds(results)
        busy = by_job.total() / count / seconds[count]
        print(f"  {count} single-thread workers: {seconds[count]:.1f} s, busy for {busy:.0%} of it")
    print(f"  {seconds[1] / seconds[2]:.2f}x")


def unread_source(folder, n_rows):
    """A sparse file: `plan` does not read a source this large."""
    np.lib.format.open_memmap(folder / "x.npy", "w+", np.float32, (n_rows, 64))


def planning(folder, options):
    unread_source(folder, options.planned_rows)
    many = f"jobs = {[*PAPER_JOBS, 'correlate']}\n"
    (folder / "items.csv").write_text("label\n" + "".join(f"id{n // 4}\n" for n in range(1000)))
    for number in range(options.spaces):
        np.save(folder / f"{number}.npy", SHAPES[options.shape](1000, 64, number))
        many += f'[[space]]\nname = "s{number}"\nsource = "{number}.npy"\nitems = "items.csv"\n'
        many += f'modality = "{("face", "voice")[number % 2]}"\n'
    titles = f"{options.planned_rows:,} rows", f"{(options.spaces // 2) ** 2:,} pairs"
    for title, text in zip(titles, (LARGE_STUDY, many), strict=True):
        (study := folder / "study.toml").write_text(text)
        seconds, peak = command("plan", study, "--memory", "64GB")
        print(f"  {title}: {seconds:.1f} s, peak {peak / 1e9:.2f} GB")


def task_sizes(folder, options):
    """The first round of each step, given handles as large as those of a real run's results."""
    unread_source(folder, n := options.planned_rows)
    (folder / "study.toml").write_text(LARGE_STUDY)
    study, store = load_study(folder / "study.toml", {}), ZarrStore(str(folder / "store"))
    resources = Resources(64 * 10**9, 1, 1)
    with threads(resources) as pool:
        (read,) = read_inputs(study, MemoryStore(), pool, guess=True)
    hashes = [uuid.uuid4().hex for _ in row_blocks((n, 64))]
    plan = make_plan(study, [replace(read, scan=replace(read.scan, hashes=hashes))])

    def handle(dtype, *shape):
        paths = (f"steps/{uuid.uuid4().hex}/{uuid.uuid4().hex}" for _ in hashes)
        parts = (Part(b - a, path) for (a, b), path in zip(row_blocks((n, 64)), paths, strict=True))
        return Array((n, *shape), dtype, tuple(parts))

    (space,) = plan.spaces.values()
    rows = Prepared("vectors", n, handle("<f8", 64), 1.0, handle("<u8"))
    near = search.Neighbors(handle("<f8", 56), handle("<i4", 56))
    known = {
        space.rows.key: rows,
        search.nearest(space, 1).key: near,
        duplicates.groups(space).key: duplicates.Groups(1e-3, n),
        duplicates.distinct(space, 1).key: duplicates.Distinct(n, near),
        anchors.shuffled(space).key: anchors.Shuffled(rows, handle("<i4"), True, 0, n),
        tangents.of(space).key: tangents.Tangents(12),
    }
    layout = Layout(resources.shard_memory, 64, kept_memory=resources.kept_memory, workers=64)
    post, largest = Post(store, "uploads"), {}
    for key, node in plan.graph.nodes.items():
        step, context = node.step, ShardContext(store, resources, key)
        if any(parent.key not in known for parent in step.parents):
            continue
        shards = [Shard(call_step, step.kind, step.resolve(known))]
        if inspect.isgeneratorfunction(step.kind.function):
            shards = next(step.kind.function(layout, **step.resolve(known)), [])
        for shard in shards:
            size = len(pickle.dumps(post.pack(partial(run_shard, shard, context, 2 * key))))
            largest[step.kind.name] = max(size, largest.get(step.kind.name, 0))
    print("   ", ", ".join(f"{name} {size / 1e3:.1f}" for name, size in largest.items()), "kB")
    print(f"  {n:,} rows: the largest task has {max(largest.values()) / 1e3:.1f} kB")


PARTS = {
    part.__name__.replace("_", "-"): part
    for part in (
        million,
        larger_than_memory,
        past_one_worker,
        growth,
        workers,
        workers_on_one_space,
        planning,
        task_sizes,
    )
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; the default is all")
    parser.add_argument("--shape", choices=SHAPES, default="manifold")
    parser.add_argument("--rows", type=int, default=10**6, help="for million")
    parser.add_argument("--limit", default="700MB", help="for larger-than-memory")
    parser.add_argument("--width", type=int, default=8192, help="for larger-than-memory")
    parser.add_argument(
        "--sizes", type=int, nargs="+", default=[100_000, 200_000, 400_000], help="for growth"
    )
    parser.add_argument("--many-rows", type=int, default=10**7, help="for past-one-worker")
    parser.add_argument("--worker-memory", default="2GB", help="for past-one-worker")
    parser.add_argument("--with-items", action="store_true", help="for past-one-worker")
    parser.add_argument("--labels", type=int, default=1249, help="for workers")
    parser.add_argument("--planned-rows", type=int, default=10**8, help="for planning")
    parser.add_argument("--spaces", type=int, default=100, help="for planning")
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"there is no part named {min(unknown)}")
    print(describe_machine())
    with TemporaryDirectory() as folder:  # So that compiling is in no measurement.
        study = write_study(Path(folder) / "study", 9000, 128, options.shape)
        embedgeom.run(study, device="cpu")
        (study := study.with_name("large.toml")).write_text(LARGE_STUDY)
        embedgeom.run(study, device="cpu")
    for name in options.parts or PARTS:
        print(name, flush=True)
        with TemporaryDirectory() as folder:
            PARTS[name](Path(folder), options)


if __name__ == "__main__":
    main()
