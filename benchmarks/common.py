"""Timing, peak memory and the paper-sized study, for all the benchmarks."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from shapes import clustered

PAPER_JOBS = ["dimension", "curvature", "compactness", "spectrum", "cka", "gw", "matching"]
PAPER_SPACES = {
    "face": {"arcface": 512, "siglip": 768, "dinov2": 768, "clip": 512},
    "voice": {"wavlm": 1024, "hubert": 1024, "wav2vec2": 1024},
}
ROWS_A_LABEL = 20


def timed(function, repeats=3, budget=10.0):
    """The fastest of a few calls, in seconds, and the result. A slow call is made only once."""
    best, spent = float("inf"), 0.0
    for _ in range(repeats):
        started = time.perf_counter()
        result = function()
        seconds = time.perf_counter() - started
        best, spent = min(best, seconds), spent + seconds
        if spent + seconds > budget:
            break
    return best, result


def command(*arguments, program="-m embedgeom"):
    """Run `embedgeom` in a new process. Returns its seconds and peak resident bytes."""
    # A process inherits its parent's peak, so a small one stands in between.
    launcher = (
        "import resource, subprocess, sys, time; started = time.perf_counter(); "
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
        "print(time.perf_counter() - started, resource.getrusage(-1).ru_maxrss * 1024)"
    )
    line = [sys.executable, "-c", launcher, sys.executable, *program.split(), *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    seconds, peak = map(float, done.stdout.split())
    return seconds, peak


def own_python(*packages):
    """The Python of an environment in `.cache/`, for a peer whose pins clash with ours."""
    environment = Path(__file__).parents[1] / ".cache" / packages[0].partition("=")[0]
    python = environment / "bin" / "python"
    subprocess.run(["uv", "venv", "-q", "--allow-existing", "-p", "3.11", environment], check=True)
    subprocess.run(["uv", "pip", "install", "-q", "-p", python, *packages], check=True)
    return python


def paper_study(folder, n_labels=1249, shape=clustered, jobs=(*PAPER_JOBS, "correlate")):
    """Write seven spaces of simulated faces and voices, and return their study file."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    n, seed = n_labels * ROWS_A_LABEL, 0
    lines = [] if jobs is None else [f"jobs = {list(jobs)}"]
    for modality, widths in PAPER_SPACES.items():
        rows = (f"{modality}{row:07},id{row // ROWS_A_LABEL:05}\n" for row in range(n))
        (folder / f"{modality}.csv").write_text("item,label\n" + "".join(rows))
        for name, width in widths.items():
            np.save(folder / f"{name}.npy", shape(n, width, seed := seed + 1))
            lines += ["", "[[space]]", f'name = "{name}"', f'source = "{name}.npy"']
            lines += [f'items = "{modality}.csv"', f'modality = "{modality}"']
    (folder / "study.toml").write_text("\n".join(lines) + "\n")
    return folder / "study.toml"


def describe_machine():
    from threadpoolctl import threadpool_info

    kernels = {f"{pool['internal_api']} {pool.get('architecture')}" for pool in threadpool_info()}
    return f"{os.cpu_count()} cores; {', '.join(sorted(kernels))}"
