"""What the report adds to the paper-sized study, and how fast one of many spaces opens.

    python benchmarks/reporting.py [--labels 1249] [--all-jobs] [--spaces 300]

The goals: under 3 MB and 10% of the run, and open in 2 s with 300 spaces. The report's time is that
of a new process, so it counts the imports too. The jobs `sketch` and `projection` work only for the
report, and count as well. A page is open once it has drawn the first chart or table; the findings
show before that. It needs Chromium on the PATH.
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import ROWS_A_LABEL, command, describe_machine, paper_study
from playwright.sync_api import sync_playwright

import embedgeom

TIME_THE_REPORT = """
import sys, time
from embedgeom.api.runner import open_results, write_report
started = time.perf_counter()
write_report(open_results(sys.argv[1]).for_report, sys.argv[1], {})
print(time.perf_counter() - started)
"""


def report_seconds(out):
    return float(subprocess.check_output([sys.executable, "-c", TIME_THE_REPORT, out]))


def open_many(folder, n_spaces):
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(200, 8))
    spaces = {f"space{at}": shared + rng.normal(size=shared.shape) for at in range(n_spaces)}
    embedgeom.run(spaces, jobs=["dimension", "cka"], out=folder, device="cpu")
    seconds, report = report_seconds(folder), folder / "report.html"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(report.as_uri())
        page.wait_for_selector("body[data-drawn]", timeout=300_000)
        opened, drawn = (int(page.get_attribute("body", f"data-{n}")) for n in ("opened", "drawn"))
    print(
        f"\n{n_spaces} spaces: written in {seconds:.1f} s, {report.stat().st_size / 1e6:.2f} MB, "
        f"open in {opened / 1000:.1f} s, and all drawn in {drawn / 1000:.1f} s."
    )


def measure(folder, n_labels, all_jobs):
    study = paper_study(folder, n_labels, **({"jobs": None} if all_jobs else {}))
    run_seconds, _ = command("run", study, "--device", "cpu")
    out = folder / "results"
    seconds, report = report_seconds(out), out / "report.html"
    steps = embedgeom.open_results(out).manifest["steps"]
    seconds += sum(step["seconds"] for step in steps if step["job"] in ("sketch", "projection"))
    print(
        f"| {n_labels * ROWS_A_LABEL:,} | {run_seconds:.1f} s | {seconds:.2f} s "
        f"| {seconds / (run_seconds - seconds):.1%} | {report.stat().st_size / 1e6:.2f} MB |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--labels", type=int, default=1249)
    parser.add_argument("--all-jobs", action="store_true", help="Include the jobs on graphs.")
    parser.add_argument("--spaces", type=int, default=300)
    options = parser.parse_args()
    print(describe_machine())
    print("| Rows a space | Run | Report | Adds | Size |\n| --- | --- | --- | --- | --- |")
    for n_labels in (options.labels // 4, options.labels):
        with TemporaryDirectory() as folder:
            measure(Path(folder), n_labels, options.all_jobs)
    with TemporaryDirectory() as folder:
        open_many(Path(folder), options.spaces)


if __name__ == "__main__":
    main()
