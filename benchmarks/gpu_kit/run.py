#!/usr/bin/env python3
"""Check and time embedgeom on this host's GPUs, with no network, within eight minutes.

It writes figures.json, profile.txt and log.txt. A stage that fails does not stop the rest.
Options that are not listed here go to benchmarks/gpu.py.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

KIT = Path(__file__).resolve().parent
SECONDS = 475

# So that one stage which hangs leaves time for the others.
MOST_SECONDS_A_STAGE = 150

BENCHMARKS = ("cluster", "study", "neighbors", "profile")
STAGES = ("doctor", "tests", *BENCHMARKS)


def commands(site, scratch, out, options):
    wheels = sorted(KIT.glob("wheels/*.whl"))
    install = ["-m", "pip", "install", "-q", "--no-index", "--no-deps", "--target", site, *wheels]
    benchmark = ["benchmarks/gpu.py", "--folder", scratch, "--out", out, *options, "--parts"]
    return {
        "install": install,
        # With --workers, even one card is reached through Dask-CUDA.
        "doctor": ["-m", "embedgeom", "doctor", "--device", "gpu", "--workers", "1"],
        "tests": [
            "-m",
            "pytest",
            "-q",
            "-p",
            "no:cacheprovider",
            "--import-mode=importlib",
            "tests",
        ],
        **{part: [*benchmark, part] for part in BENCHMARKS},
    }


def attempt(arguments, environment, log, seconds):
    with log.open("w") as file:
        process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=KIT,
            env=environment,
            stdout=file,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        return "failed" if process.wait(seconds) else "passed"
    except subprocess.TimeoutExpired:
        return "out of time"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def main():
    deadline = time.monotonic() + SECONDS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-results"))
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    chosen, options = parser.parse_known_args()
    (out := chosen.out.resolve()).mkdir(parents=True, exist_ok=True)
    (figures := out / "figures.json").write_text("{}")
    with tempfile.TemporaryDirectory() as scratch, (out / "log.txt").open("w") as whole_log:
        site, log, outcomes = Path(scratch, "site"), Path(scratch, "log"), {}
        paths = [os.environ.get("PYTHONPATH"), site, KIT / "tests"]
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, filter(None, paths))),
            "PATH": f"{site / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "NUMBA_CACHE_DIR": f"{scratch}/numba",
            "PYTHONUNBUFFERED": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }
        for stage in ("install", *chosen.stages):
            started = time.monotonic()
            allowed = min(MOST_SECONDS_A_STAGE, deadline - started)
            outcome = attempt(
                commands(site, scratch, out, options)[stage], environment, log, allowed
            )
            outcomes[stage] = {"outcome": outcome, "seconds": round(time.monotonic() - started, 1)}
            text = f"== {stage}: {outcome} after {outcomes[stage]['seconds']} s\n{log.read_text()}"
            print(text, flush=True)
            print(text, file=whole_log, flush=True)
            found = json.loads(figures.read_text())
            figures.write_text(json.dumps({**found, "stages": outcomes}, indent=2))
    sys.exit(any(each["outcome"] != "passed" for each in outcomes.values()))


if __name__ == "__main__":
    main()
