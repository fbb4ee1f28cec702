"""Paper 1's jobs beside their peers, on the same data and cores, with warm caches."""

import argparse
import itertools
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import peers
from common import PAPER_SPACES, ROWS_A_LABEL, command, describe_machine, paper_study, timed
from shapes import SHAPES

import embedgeom
from embedgeom.api import one_call
from embedgeom.jobs.geometry import curvature, dimension, spectrum

_LOOP_SAMPLE = 400


def report(name, ours, peer_name, theirs, target, agreement):
    print(
        f"{name:10} {ours:7.2f} s   {peer_name:14} {theirs:8.2f} s   {theirs / ours:5.1f}x "
        f"(target {target}x)   {agreement}",
        flush=True,
    )


def after_search(job, x, **options):
    """A job's time once the neighbours are known, which is where its peer starts too."""
    best = float("inf")
    for _ in range(3):
        with one_call.session(job.JOB.name, {"x": x}, options) as active:
            (space,) = active.spaces
            active.compute(lambda space=space: dimension.by_distances(space))
            started = time.perf_counter()
            outcome = active.compute(lambda space=space: job.of(space))
            best = min(best, time.perf_counter() - started)
            points = {name: active.read(array) for name, array in outcome.points.items()}
    return best, outcome, points


def loop_seconds(x, indices, m):
    sample = np.linspace(0, len(x) - 1, _LOOP_SAMPLE).astype(int)
    seconds, means = timed(lambda: peers.curvature_loop(x, indices, sample, m), repeats=1)
    return seconds * len(x) / len(sample), sample, means


def one_space(x, parts):
    ours, (distances, indices) = timed(lambda: embedgeom.knn(x, 50))
    if "knn" in parts:
        found = {name: timed(lambda f=search: f(x, 50)) for name, search in peers.KNN.items()}
        name = min(found, key=lambda name: found[name][0])
        others = ", ".join(f"{other} {found[other][0]:.2f} s" for other in found if other != name)
        same = np.mean(found["scikit-learn"][1][1] == indices)
        report("50-NN", ours, name, found[name][0], 3, f"{same:.3%} as scikit-learn; {others}")
    if "curvature" in parts:
        ours, outcome, points = after_search(curvature, x, method="pointwise")
        theirs, sample, means = loop_seconds(x, indices, outcome.values["curvature_m"])
        gap = np.median(np.abs(points["mean_curvature"][sample] / means - 1))
        report("curvature", ours, "SVD loop", theirs, 30, f"median difference {gap:.0e}")
        default = after_search(curvature, x)[0]
        share = f"{default / ours:.2f} times as long with id_pca, of at most 2"
        report("robust", default, "pointwise", ours, 0.5, share)
    if "spectrum" in parts:
        ours, outcome, _ = after_search(spectrum, x)
        theirs, values = timed(lambda: peers.spectrum(distances[:, :20], indices[:, :20]))
        gap = np.abs([row["eigenvalue"] for row in outcome.rows["spectra"]] - values).max()
        report("spectrum", ours, "SciPy eigsh", theirs, 2, f"largest difference {gap:.0e}")


def one_pair(x, y, parts):
    if "gw" in parts:
        ours, found = timed(lambda: embedgeom.gw(x, y))
        theirs, value = timed(lambda: peers.gw(x, y))
        report("gw", ours, "POT", theirs, 2, f"{found.gw:.6f} against {value:.6f}")
    if "matching" in parts:
        ours, found = timed(lambda: embedgeom.matching(x, y))
        theirs, value = timed(lambda: peers.matching(x, y))
        report("matching", ours, "scikit-learn", theirs, 2, f"{found.eer:.4f} against {value:.4f}")


def plain_study(folder, n_pairs):
    """The seconds that each part of a plain script takes, scaled up from `n_pairs` of the 12."""
    spent, units = Counter(), {}

    def clock(part, function, *arguments):
        seconds, result = timed(lambda: function(*arguments), repeats=1)
        spent[part] += seconds
        return result

    for name in itertools.chain(*PAPER_SPACES.values()):
        x = clock("read", np.load, folder / f"{name}.npy")
        distances, indices = clock("neighbors", peers.knn_numpy, x, 50)
        m = round(clock("dimension", peers.dimension, distances))
        spent["curvature"] += loop_seconds(x, indices, min(m, 48))[0]
        clock("spectrum", peers.spectrum, distances[:, :20], indices[:, :20])
        units[name] = clock("centroids", peers.centroids, x, ROWS_A_LABEL)
    pairs = list(itertools.product(*PAPER_SPACES.values()))
    for measure in (peers.cka, peers.gw, peers.matching):
        for turn in range(n_pairs):
            a, b = pairs[5 * turn % len(pairs)]  # Steps of 5 visit every pair, and mix the widths.
            clock(measure.__name__, measure, units[a], units[b])
        spent[measure.__name__] *= len(pairs) / n_pairs
    return spent


def whole_study(shape, n_labels, n_pairs):
    with tempfile.TemporaryDirectory() as scratch:
        folder, like_the_loop = Path(scratch), ("--set", "curvature.method=pointwise")
        command("run", paper_study(folder / "warm", 30, shape), *like_the_loop)
        ours, peak = command("run", paper_study(folder, n_labels, shape), *like_the_loop)
        print(f"study      {ours:7.2f} s, peak {peak / 1e9:.2f} GB (target 2 GB)", flush=True)
        spent = plain_study(folder, n_pairs)
    parts = ", ".join(f"{part} {seconds:.0f} s" for part, seconds in spent.most_common(5))
    report("study", ours, "plain script", spent.total(), 25, parts)


def default_jobs(shape, n_labels):
    with tempfile.TemporaryDirectory() as scratch:
        command("run", paper_study(f"{scratch}/warm", 30, shape, jobs=None))
        ours, peak = command("run", paper_study(scratch, n_labels, shape, jobs=None))
        spent = Counter()
        for step in embedgeom.open_results(f"{scratch}/results").manifest["steps"]:
            spent[step["job"]] += step["seconds"]
    parts = ", ".join(f"{job} {own / spent.total():.0%}" for job, own in spent.most_common(4))
    print(f"defaults   {ours:7.2f} s (target 600 s), peak {peak / 1e9:.2f} GB; {parts}")


def main():
    every_part = ["knn", "curvature", "spectrum", "gw", "matching", "study", "defaults"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=every_part, default=every_part)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=["clustered", "manifold"])
    parser.add_argument("--labels", type=int, default=1249)
    parser.add_argument("--peer-pairs", type=int, default=12, help="to time the plain script on")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    n = options.labels * ROWS_A_LABEL
    for name in options.shapes:
        x = SHAPES[name](n, 512, 1)
        embedgeom.knn(x[:100], 5)
        print(f"\n{name}: {n:,} x 512, and 1,024 wide for pairs. {describe_machine()}")
        one_space(x, options.parts)
        if {"gw", "matching"} & set(options.parts):
            y = SHAPES[name](n, 1024, 2)
            one_pair(*(peers.centroids(each, ROWS_A_LABEL) for each in (x, y)), options.parts)
        if "study" in options.parts:
            whole_study(SHAPES[name], options.labels, options.peer_pairs)
        if "defaults" in options.parts:
            default_jobs(SHAPES[name], options.labels)


if __name__ == "__main__":
    main()
