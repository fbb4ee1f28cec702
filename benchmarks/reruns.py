"""What reruns of the paper-sized study cost, against its first run.

    python benchmarks/reruns.py

The goals: an unchanged rerun at least 20 times faster; an eighth encoder at most a quarter of the
first run; 1% more rows at most 10% of the neighbour search. Each is timed as the whole command,
and again as `embedgeom.run` in a process that has done its imports.
"""

import argparse
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import PAPER_SPACES, ROWS_A_LABEL, command, describe_machine, paper_study
from shapes import clustered

import embedgeom

EIGHTH = '[[space]]\nname = "new"\nsource = "new.npy"\nitems = "face.csv"\nmodality = "face"\n'


def as_command(study):
    return command("run", study, "--device", "cpu")[0]


def as_function(study):
    started = time.perf_counter()
    embedgeom.run(study, device="cpu")
    return time.perf_counter() - started


def measure(run, study):
    """The run's seconds, and those that its workers spent on the search."""
    seconds = run(study)
    steps = embedgeom.open_results(study.parent / "results").manifest["steps"]
    return seconds, sum(step["seconds"] for step in steps if step["job"] == "neighbors")


def keep_first_rows(whole, folder, n_rows):
    folder.mkdir(exist_ok=True)
    (folder / "study.toml").write_text(whole.read_text())
    for modality, spaces in PAPER_SPACES.items():
        lines = (whole.parent / f"{modality}.csv").read_text().splitlines(keepends=True)
        (folder / f"{modality}.csv").write_text("".join(lines[: n_rows + 1]))
        for name in spaces:
            np.save(folder / f"{name}.npy", np.load(whole.parent / f"{name}.npy")[:n_rows])
    return folder / "study.toml"


def report(run, whole, folder, n_rows):
    study = keep_first_rows(whole, folder, n_rows)
    timed = partial(measure, run, study)
    first, search = timed()
    print(f"  first run        {first:7.2f} s")
    again = min(timed()[0] for _ in range(3))
    print(f"  unchanged        {again:7.2f} s, {first / again:.1f}x faster")

    np.save(folder / "new.npy", clustered(n_rows, 768, seed=8))
    study.write_text(f"{whole.read_text()}\n{EIGHTH}")
    eighth = timed()[0]
    print(f"  eighth encoder   {eighth:7.2f} s, {eighth / first:.0%} of the first run")

    keep_first_rows(whole, folder, round(1.01 * n_rows))
    grown, new_search = timed()
    shares = f"{new_search:.2f} of {search:.2f} core-seconds, {new_search / search:.1%}"
    print(f"  1% more rows     {grown:7.2f} s; the search took {shares}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--labels", type=int, default=1249)
    n_labels = parser.parse_args().labels
    print(describe_machine())
    with TemporaryDirectory() as scratch:
        scratch = Path(scratch)
        embedgeom.run(paper_study(scratch / "compiling", 60), device="cpu")
        whole = paper_study(scratch / "whole", n_labels + n_labels // 100 + 1)
        for run in (as_command, as_function):
            print(run.__name__.replace("_", " a "))
            report(run, whole, scratch / run.__name__, n_labels * ROWS_A_LABEL)


if __name__ == "__main__":
    main()
