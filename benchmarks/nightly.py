"""What the nightly jobs cost, beside the neighbour search.

    python benchmarks/nightly.py [share] [million]

The goals: `health` and `drift` add under a tenth to the search of their two spaces; all four jobs
run on two spaces of 1,000,000 x 128 within 4 GB.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import command, describe_machine
from scale import core_seconds
from shapes import SHAPES

import embedgeom

JOBS = ["health", "compatibility", "drift", "changes"]


def write_study(folder, n_rows, width, shape):
    """An old model, and a new one that is turned, a little noisy, and wrong on 2% of the rows."""
    folder.mkdir()
    rng, old = np.random.default_rng(1), SHAPES[shape](n_rows, width)
    np.save(folder / "old.npy", old)
    old += 0.1 * width**-0.5 * rng.standard_normal(old.shape, np.float32)
    old[::50] = np.roll(old[::50], 1, axis=0)
    np.save(folder / "new.npy", old @ np.linalg.qr(rng.normal(size=(width, width)))[0].astype("f4"))
    spaces = (f'[[space]]\nname = "{name}"\nsource = "{name}.npy"\n' for name in ("old", "new"))
    (folder / "study.toml").write_text(f'jobs = {JOBS}\nmatch = "row"\n{"".join(spaces)}')
    return folder / "study.toml"


def share(folder, options):
    """The search is that of a default study, whose curvature needs about 50 neighbours."""
    settings = {"neighbors.k": 50}
    warming = write_study(folder / "warming", 500, 16, options.shape)
    embedgeom.run(warming, device="cpu")
    for n_rows, width in options.sizes:
        print(f"{n_rows:,} x {width}")
        study = write_study(folder / f"{n_rows}x{width}", n_rows, width, options.shape)
        seconds = {}
        # One store, so that each run computes only what its job adds.
        for job in ("neighbors", *JOBS):
            by_job = core_seconds(embedgeom.run(study, jobs=[job], settings=settings, device="cpu"))
            seconds[job] = by_job[job] if job == "neighbors" else by_job.total()
        shares = {job: seconds[job] / seconds["neighbors"] for job in JOBS}
        shares["health and drift"] = shares["health"] + shares["drift"]
        print("  of the search:", ", ".join(f"{job} {each:.1%}" for job, each in shares.items()))


def million(folder, options):
    study = write_study(folder / "million", options.rows, options.width, options.shape)
    seconds, peak = command("run", study, "--device", "cpu", "--memory", "4GB")
    sizes = f"2 x {options.rows:,} x {options.width}"
    print(f"{sizes} under --memory 4GB: {seconds:.0f} s, {peak / 1e9:.2f} GB")
    core_seconds(results := embedgeom.open_results(study.parent / "results"))
    worst = results.table("changes").nlargest(options.rows // 50, "residual")
    print(f"  spoilt rows at the top of changes: {np.mean(worst.unit.astype(int) % 50 == 0):.1%}")


def size(text):
    return tuple(map(int, text.split("x")))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["share"])
    parser.add_argument("--sizes", nargs="+", type=size, default=[(24980, 512), (100000, 128)])
    parser.add_argument("--rows", type=int, default=10**6)
    parser.add_argument("--width", type=int, default=128, help="for `million`")
    parser.add_argument("--shape", choices=SHAPES, default="clustered")
    options = parser.parse_args()
    print(describe_machine())
    with TemporaryDirectory() as scratch:
        for part in options.parts:
            {"share": share, "million": million}[part](Path(scratch), options)
