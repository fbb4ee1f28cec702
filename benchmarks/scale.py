"""Memory, time and planning on large inputs.

    python benchmarks/scale.py [million] [larger-than-memory] [growth]
                               [workers] [workers-on-one-space] [planning]

The goals, in that order: 1,000,000 x 128 in under 4 GB; a source three times the limit within the
limit, and both peaks under `plan`'s estimate; time about linear in the rows but for the search and
the eigensolver; two worker processes at least 1.8 times one; plans in seconds.
"""

import argparse
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import PAPER_JOBS, command, describe_machine, paper_study
from dask.utils import parse_bytes
from shapes import SHAPES

import embedgeom
from embedgeom.api.forecast import forecast
from embedgeom.execution.cluster import Hardware
from embedgeom.study.loading import load_study

JOBS = ["neighbors", "dimension", "curvature", "compactness", "spectrum"]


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


def planning(folder, options):
    # A sparse file: `plan` does not read a source this large.
    np.lib.format.open_memmap(folder / "tall.npy", "w+", np.float32, (options.planned_rows, 128))
    tall = f'jobs = {JOBS}\n[[space]]\nname = "tall"\nsource = "tall.npy"\n'
    many = f"jobs = {[*PAPER_JOBS, 'correlate']}\n"
    (folder / "items.csv").write_text("label\n" + "".join(f"id{n // 4}\n" for n in range(1000)))
    for number in range(options.spaces):
        np.save(folder / f"{number}.npy", SHAPES[options.shape](1000, 64, number))
        many += f'[[space]]\nname = "s{number}"\nsource = "{number}.npy"\nitems = "items.csv"\n'
        many += f'modality = "{("face", "voice")[number % 2]}"\n'
    titles = f"{options.planned_rows:,} rows", f"{(options.spaces // 2) ** 2:,} pairs"
    for title, text in zip(titles, (tall, many), strict=True):
        (study := folder / "study.toml").write_text(text)
        seconds, peak = command("plan", study, "--memory", "64GB")
        print(f"  {title}: {seconds:.1f} s, peak {peak / 1e9:.2f} GB")


PARTS = {
    part.__name__.replace("_", "-"): part
    for part in (million, larger_than_memory, growth, workers, workers_on_one_space, planning)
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
    parser.add_argument("--labels", type=int, default=1249, help="for workers")
    parser.add_argument("--planned-rows", type=int, default=10**7, help="for planning")
    parser.add_argument("--spaces", type=int, default=100, help="for planning")
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"there is no part named {min(unknown)}")
    print(describe_machine())
    with TemporaryDirectory() as folder:  # So that compiling is in no measurement.
        embedgeom.run(write_study(Path(folder) / "study", 9000, 128, options.shape), device="cpu")
    for name in options.parts or PARTS:
        print(name, flush=True)
        with TemporaryDirectory() as folder:
            PARTS[name](Path(folder), options)


if __name__ == "__main__":
    main()
