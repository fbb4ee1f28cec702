"""What `plan` expects of varied studies, beside what their runs then take.

Each run is a new process with an empty store, so the estimates rest on the test of the machine
alone. `--learn` first runs a study of half the rows into the same store. On a busy machine, compare
the CPU seconds.
"""

import argparse
import re
import resource
import tempfile
from pathlib import Path

import numpy as np
from common import PAPER_JOBS, command, describe_machine
from shapes import SHAPES

from embedgeom.api.forecast import forecast
from embedgeom.execution.cluster import Hardware
from embedgeom.study.loading import load_study

# Rows, each space's width, shape, rows a label and jobs.
STUDIES = {
    "small, default": (700, [48, 80, 20], "hubs", 7, None),
    "medium, default": (3500, [200, 72], "clustered", 25, None),
    "wide, default": (1200, [1024, 384], "manifold", 0, None),
    "paper's jobs": (16_000, [320, 512, 448], "clustered", 20, PAPER_JOBS),
    "search": (90_000, [96], "manifold", 0, ["dimension", "health"]),
    "graphs": (12_000, [40], "noise", 0, ["ricci", "flow"]),
    "labels": (50_000, [192], "clustered", 10, ["verification", "retrieval", "compactness"]),
    "replacement": (20_000, [160, 160], "manifold", 0, ["compatibility", "drift", "changes"]),
    "tall pair": (400_000, [128, 256], "noise", 0, ["cka", "procrustes"]),
    "many spaces": (1500, [128] * 60, "clustered", 0, ["cka", "mutual_knn", "procrustes"]),
}


def write_study(folder, n, widths, shape, rows_a_label, jobs):
    lines = [] if jobs is None else [f"jobs = {list(jobs)}"]
    if rows_a_label:
        rows = (f"i{row:07},l{row // rows_a_label}\n" for row in range(n))
        (folder / "items.csv").write_text("item,label\n" + "".join(rows))
    for number, width in enumerate(widths):
        np.save(folder / f"s{number}.npy", SHAPES[shape](n, width, 100 + number))
        lines += ["[[space]]", f'name = "s{number}"', f'source = "s{number}.npy"']
        lines += ['items = "items.csv"'] * bool(rows_a_label)
    (folder / "study.toml").write_text("\n".join(lines) + "\n")
    return folder / "study.toml"


def children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def versus(planned, real, unit=1):
    is_off = abs(planned / real - 1) > 0.3
    return f"{planned / unit:.3g} / {real / unit:.3g} ({planned / real - 1:+.0%}){' *' * is_off}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the studies' names")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the rows")
    parser.add_argument("--learn", action="store_true")
    parser.add_argument("--no-warm-up", action="store_true", help="if the kernels are compiled")
    options = parser.parse_args()
    if not options.no_warm_up:
        with tempfile.TemporaryDirectory() as folder:
            command("run", write_study(Path(folder), 400, [24, 24], "clustered", 10, None))
    print(f"{describe_machine()}. Each cell is planned / measured.\n")
    print("| Study | Seconds | CPU seconds | Peak GB |\n| --- | --- | --- | --- |")
    for name, (n, *rest) in STUDIES.items():
        if not re.search(options.only, name):
            continue
        with tempfile.TemporaryDirectory() as folder:
            if options.learn:
                command("run", write_study(Path(folder), int(n * options.scale / 2), *rest))
            study = write_study(Path(folder), int(n * options.scale), *rest)
            planned, before = forecast(load_study(study), Hardware("cpu")), children_cpu()
            seconds, peak = command("run", study, "--device", "cpu")
        cells = (
            versus(planned.seconds, seconds),
            versus(planned.core_seconds, children_cpu() - before),
            versus(planned.memory, peak, 1e9),
        )
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    print("\n* Off by more than 30%.")


if __name__ == "__main__":
    main()
