"""What the report adds to the paper-sized study, and whether its size grows with the rows.

    python benchmarks/reporting.py [--labels 1249] [--all-jobs]

The goals: under 10 MB, and under 10% of the run. The report's time is that of a new process, so
it counts the imports too. The `sketch` job works only for the report, and counts as well.
"""

import argparse
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from common import ROWS_A_LABEL, command, describe_machine, paper_study

import embedgeom

TIME_THE_REPORT = """
import sys, time
from embedgeom.api.runner import open_results, write_report
started = time.perf_counter()
write_report(open_results(sys.argv[1]), sys.argv[2])
print(time.perf_counter() - started)
"""


def measure(folder, n_labels, all_jobs):
    study = paper_study(folder, n_labels, **({"jobs": None} if all_jobs else {}))
    run_seconds, _ = command("run", study, "--device", "cpu")
    out, report = folder / "results", folder / "again.html"
    seconds = float(subprocess.check_output([sys.executable, "-c", TIME_THE_REPORT, out, report]))
    steps = embedgeom.open_results(out).manifest["steps"]
    seconds += sum(step["seconds"] for step in steps if step["job"] == "sketch")
    print(
        f"| {n_labels * ROWS_A_LABEL:,} | {run_seconds:.1f} s | {seconds:.2f} s "
        f"| {seconds / (run_seconds - seconds):.1%} | {report.stat().st_size / 1e6:.2f} MB |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--labels", type=int, default=1249)
    parser.add_argument("--all-jobs", action="store_true", help="Include the jobs on graphs.")
    options = parser.parse_args()
    print(describe_machine())
    print("| Rows a space | Run | Report | Adds | Size |\n| --- | --- | --- | --- | --- |")
    for n_labels in (options.labels // 4, options.labels):
        with TemporaryDirectory() as folder:
            measure(Path(folder), n_labels, options.all_jobs)


if __name__ == "__main__":
    main()
