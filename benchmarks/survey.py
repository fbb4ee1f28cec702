"""Everything that users call, on small and large inputs, beside the fastest peer.

Each row runs in a process of its own, forked after a warm-up, and goes from vectors to the result:
a job's time includes the neighbour search that it needs, and so does its peer's. The command line
also pays for starting Python. A peer that outlasts both --patience and 2.5 times our
time is stopped, and counts as that slow.
"""

import argparse
import multiprocessing
import re
import resource
import shutil
import tempfile
import warnings
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import survey_peers
from common import ROWS_A_LABEL, command, describe_machine, timed
from shapes import SHAPES
from survey_files import file_rows

import embedgeom
from embedgeom.jobs import registry

FUNCTIONS = {
    "neighbors": lambda x, y, labels: embedgeom.knn(x, 50),
    "compactness": lambda x, y, labels: embedgeom.compactness(x, labels),
    "graph": lambda x, y, labels: embedgeom.neighbor_graph(x),
    "ricci": lambda x, y, labels: embedgeom.ollivier_ricci(x, kind="vectors"),
    "flow": lambda x, y, labels: embedgeom.ricci_flow(x),
    "features": lambda x, y, labels: embedgeom.features(x, items=pd.DataFrame({"f": x[:, 0]})),
    **{
        name: lambda x, y, labels, name=name: getattr(embedgeom, name)(x)
        for name in ("dimension", "spectrum", "health")
    },
    **{
        name: lambda x, y, labels, name=name: getattr(embedgeom, name)(x, labels)
        for name in ("verification", "retrieval")
    },
    "curvature": lambda x, y, labels: embedgeom.curvature(x, method="pointwise"),
    **{
        name: lambda x, y, labels, name=name: getattr(embedgeom, name)(x, y)
        for name in (
            "cka",
            "gw",
            "matching",
            "heat",
            "rsa",
            "agreement",
            "mutual_knn",
            "procrustes",
            "similarity",
            "compatibility",
            "drift",
            "changes",
        )
    },
}

# The matrix products behind a job, in float32 operations. A search needs half of all pairs.
DENSE_WORK = {
    "neighbors": lambda n, width: n * n * width,
    "cka": lambda n, width: 2 * min(4 * n * width**2, 2 * n**2 * width),
}


@dataclass(frozen=True)
class Case:
    job: str
    n: int
    width: int
    shape: str = "clustered"
    through: str = "function"
    spaces: int = 2

    @property
    def name(self):
        many = f", {self.spaces} spaces" * (self.spaces > 2)
        return f"{self.job}, {self.n:,} x {self.width:,} {self.shape}{many}, {self.through}"


def cases():
    for job in FUNCTIONS:
        yield from (Case(job, 100, 64), Case(job, 2000, 128), Case(job, 25_000, 256))
    for job in ("neighbors", "cka", "matching", "procrustes", "compactness"):
        yield from (Case(job, 250_000, 8), Case(job, 250_000, 64), Case(job, 2000, 4096))
    yield from (Case("neighbors", 25_000, 8), Case("neighbors", 25_000, 4096))
    for shape in ("noise", "tight", "duplicates", "hubs"):
        for job in ("neighbors", "dimension", "spectrum", "ricci"):
            yield Case(job, 25_000, 128, shape)
    yield Case("compactness", 250_000, 64, "one label")
    for through in ("run", "command", "workers"):
        yield from (Case("all", 100, 64, through=through), Case("all", 2000, 128, through=through))
        yield Case("dimension", 25_000, 256, through=through)
        yield Case("cka", 250_000, 64, through=through)
    yield Case("cka", 100, 64, through="run", spaces=50)


def make_inputs(case):
    shape = SHAPES.get(case.shape, SHAPES["clustered"])
    arrays = [shape(case.n, case.width, seed) for seed in range(1, case.spaces + 1)]
    labels = np.arange(case.n) // ROWS_A_LABEL
    return arrays, labels * (labels < 5) if case.shape == "one label" else labels


def ours(case, arrays, labels):
    """Seconds, and peak bytes if another process did the work."""
    if case.through == "function":
        return timed(lambda: FUNCTIONS[case.job](*arrays, labels), 20, budget=2)[0], None
    jobs = None if case.job == "all" else [case.job]
    with tempfile.TemporaryDirectory() as folder:
        files = [f"{folder}/s{number}.npy" for number in range(len(arrays))]
        for file, array in zip(files, arrays, strict=True):
            np.save(file, array)
        out = f"{folder}/out"

        def afresh():
            shutil.rmtree(out, ignore_errors=True)
            embedgeom.run({Path(file).stem: file for file in files}, jobs=jobs, out=out)

        if case.through == "run":
            return timed(afresh, budget=3)[0], None
        options = ["--jobs", case.job] * bool(jobs) + ["--workers", 2] * (case.through == "workers")
        return command("run", *files, "--out", out, *options)


def in_own_process(function, patience=None):
    """The function's seconds and peak bytes. Infinite seconds if it ran out of patience."""
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)

    def report():
        seconds, peak = function()
        writer.send((seconds, peak or 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss))

    process = context.Process(target=report)
    process.start()
    writer.close()
    try:
        return reader.recv() if reader.poll(patience) else (np.inf, 0)
    finally:
        for child in psutil.Process(process.pid).children(recursive=True):
            child.kill()
        process.kill()
        process.join()


def fastest_peer(case, arrays, labels, patience):
    """The name and seconds of the quickest, where a later peer gets only the time to beat."""

    def measure(peer):
        seconds, result = timed(lambda: peer(*arrays, labels), 20, budget=2)
        return float(result) if isinstance(result, survey_peers.OwnTime) else seconds, None

    best_name, best = "", np.inf
    for name, peer in survey_peers.for_job(case.job, case.n, case.spaces, case.through).items():
        seconds, _ = in_own_process(partial(measure, peer), min(patience, 1.2 * best + 1))
        if seconds < best or not best_name:
            best_name, best = name, seconds
    return best_name, best


def product_rate():
    x = np.ones((4096, 4096), np.float32)
    return 2 * 4096**3 / timed(lambda: x @ x.copy())[0], None


def print_row(name, seconds, peak, peer, theirs, patience, share=""):
    versus = ["", "", ""]
    if peer:
        bound = ">" * bool(np.isinf(theirs))
        theirs = min(theirs, patience)
        is_short = theirs / seconds < (2 if theirs > 0.1 else 1) and not bound
        versus = [peer, f"{bound}{theirs:.3g}", f"{bound}{theirs / seconds:.1f}x{' *' * is_short}"]
    cells = [name, f"{seconds:.3g}", f"{peak / 1e9:.2f}", *versus, share]
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the rows' names")
    parser.add_argument("--patience", type=float, default=30, help="seconds to wait for a peer")
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    # `subjects` takes a stack, and has a script of its own.
    assert set(FUNCTIONS) >= {job.name for job in registry.jobs().values() if job.columns} - {
        "subjects"
    }
    arrays, labels = make_inputs(Case("", 1000, 16))
    for function in FUNCTIONS.values():
        function(*arrays, labels)
    embedgeom.knn(arrays[0][:, :8], 5)
    embedgeom.run({"a": arrays[0][:100], "b": arrays[1][:100]})
    survey_peers.dadapy_python()
    rate = in_own_process(product_rate)[0]

    print(f"{describe_machine()}; float32 products at {rate / 1e9:.0f} GFLOP/s\n")
    print("| Case | Seconds | Peak GB | Fastest peer | Its seconds | Speed-up | Of product rate |")
    print("| --- " * 7 + "|")
    for case in cases():
        if not re.search(options.only, case.name):
            continue
        arrays, labels = make_inputs(case)
        seconds, peak = in_own_process(lambda c=case, a=arrays, y=labels: ours(c, a, y))
        patience = max(options.patience, 2.5 * seconds)
        peer = ("", 0) if options.no_peers else fastest_peer(case, arrays, labels, patience)
        share = ""
        if case.job in DENSE_WORK and case.through == "function":
            share = f"{DENSE_WORK[case.job](case.n, case.width) / seconds / rate:.0%}"
        print_row(case.name, seconds, peak, *peer, patience, share)
    for name, measure, peer, plain in file_rows(options.only):
        theirs = in_own_process(plain, options.patience)[0] if peer else 0
        print_row(name, *in_own_process(measure), peer, theirs, options.patience)
    print("\n* Under 2x a peer that takes over 0.1 s, or slower than a quicker one.")


if __name__ == "__main__":
    main()
