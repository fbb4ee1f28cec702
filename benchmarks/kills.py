"""How many kills a study survives: `kill -9` at random times, and a worker in each kind of shard.

    python benchmarks/kills.py [random | workers]

Each night changes the data and kills the run until it gets through: in turn at a random time, and
at a random one of the renames that publish it, which a clock would seldom hit. After every kill,
each file in `out` must be whole, and the last night's or this night's. `open_results` and
`runs/.current` must each give one run's tables. In the end they must equal a clean run's.
"""

import argparse
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from common import PAPER_JOBS

import embedgeom
from support import faults
from support.studies import assert_same_tables, assert_shows_whole, write_study

GRAPH_JOBS = ["graph", "ricci", "flow", "heat", "rsa", "agreement"]


def write_night(folder, n_rows, jobs):
    study = write_study(folder, "abc", jobs, 'match = "label"', n_rows)
    (folder / "items.csv").write_text("label\n" + "".join(f"id{n // 6}\n" for n in range(n_rows)))
    study.write_text(study.read_text().replace('.npy"', '.npy"\nitems = "items.csv"'))
    return study


def clean_run(study, out):
    shutil.rmtree(out, ignore_errors=True)
    return embedgeom.run(study, out=out, device="cpu")


def is_killed(study, delay, fault):
    """The delay counts from the run's entry in the store, so that no kill is spent on imports."""
    entries = study.parent / "results" / "store.zarr" / "runs"
    before = set(entries.glob("*.gz"))
    with faults.started("run", study, "--device=cpu", fault=fault) as process:
        while process.poll() is None and set(entries.glob("*.gz")) == before:
            time.sleep(0.005)
        try:
            messages = process.communicate(timeout=delay)[1]
        except subprocess.TimeoutExpired:
            process.kill()
            messages = process.communicate()[1]
    assert process.returncode in (0, -signal.SIGKILL), messages
    return process.returncode != 0


def check_after_kill(out, last, clean):
    """Whether this night's run was published."""

    def one_run(folder):
        shown = embedgeom.open_results(folder)
        is_new = shown.table("spaces").n_items[0] == clean.table("spaces").n_items[0]
        assert_same_tables(shown, expected := clean if is_new else last)
        assert_shows_whole(shown.folder, expected)
        return expected

    assert_shows_whole(out, last, clean)
    if (current := out / "runs" / ".current").exists():
        assert_shows_whole(current, one_run(current))
    if (report := out / "report.html").exists():
        page = report.read_text("utf-8")
        assert "</html>" in page[-200:]
        assert f"Run {embedgeom.open_results(out).manifest['id']}" in page
    return one_run(out) is clean


def at_random_times(folder, options):
    chance, out = random.Random(0), folder / "results"
    kills = night = 0
    study = write_night(folder, options.rows, PAPER_JOBS)
    last = embedgeom.run(study, device="cpu")
    while kills < options.kills:
        night += 1
        write_night(folder, options.rows + 6 * night, PAPER_JOBS)
        started = time.perf_counter()
        clean = clean_run(study, folder / f"clean-{night % 2}")
        seconds = time.perf_counter() - started  # Publishing and the report count too.
        while kills < options.kills:
            rename = f"{chance.randint(1, len(clean.tables))} /results/(?!store|runs/[0-9])"
            fault = f"SIGKILL {rename}" if kills % 2 else None
            if not is_killed(study, None if fault else chance.uniform(0, seconds), fault):
                break
            kills += 1
            if check_after_kill(out, last, clean):
                break
        embedgeom.run(study, device="cpu")
        assert_same_tables(embedgeom.open_results(out), last := clean)
        assert_shows_whole(out, clean)
        print(f"night {night}: {kills} kills survived so far", flush=True)


def in_each_shard(folder, options):
    study = write_night(folder, options.rows, [*PAPER_JOBS, *GRAPH_JOBS, "correlate"])
    clean, env = clean_run(study, folder / "clean"), faults.killing_workers(folder / "deaths")
    # Dask gives up on a shard that was present at several deaths, so it may take more than one run.
    statuses = []
    while 0 not in statuses:
        status, messages = faults.command("run", study, "--device=cpu", "--workers=2", env=env)
        statuses.append(status)
        assert status in (0, 1), messages
        assert len(statuses) < 10, messages
    assert_same_tables(embedgeom.open_results(folder / "results"), clean)
    kinds = sorted(os.listdir(folder / "deaths"))
    print(f"exit statuses {statuses}; survived a kill in {len(kinds)} kinds of shard:", *kinds)


def main():
    parts = {"random": at_random_times, "workers": in_each_shard}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", nargs="?", choices=parts, help="the default is both")
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--rows", type=int, default=600)
    options = parser.parse_args()
    for name in [options.part] if options.part else parts:
        with TemporaryDirectory() as folder:
            parts[name](Path(folder), options)


if __name__ == "__main__":
    main()
