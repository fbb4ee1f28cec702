"""`verification` and `retrieval` beside their peers, together, and on a million rows.

python benchmarks/labels.py [peers] [together] [million]
"""

import argparse
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from common import ROWS_A_LABEL, command, describe_machine, timed
from paper1 import report
from shapes import SHAPES, clustered

import embedgeom
from embedgeom.api import one_call
from embedgeom.jobs.labels import retrieval, verification

PARTS = ("peers", "together", "million")
_METRICS = {
    "rank1": "precision_at_1",
    "map_at_r": "mean_average_precision_at_r",
    "mean_ap": "mean_average_precision",
}


def roc(x, labels):
    from sklearn.metrics import auc, roc_curve

    upper = np.triu(np.ones((len(x), len(x)), bool), 1)
    far, tar, _ = roc_curve((labels[:, None] == labels)[upper], (x @ x.T)[upper])
    return {"verification_eer": np.interp(0, far + tar - 1, far), "verification_auc": auc(far, tar)}


def metric_learning():
    """The peer's function. It is installed beside the project, to share its torch and faiss."""
    folder = Path(__file__).parents[1] / ".cache" / "pytorch-metric-learning"
    if not folder.exists():
        install = ["uv", "pip", "install", "-q", "-p", sys.executable, "--no-deps", "--target"]
        subprocess.run([*install, folder, "pytorch-metric-learning==2.9.0"], check=True)
    sys.path.append(str(folder))
    from pytorch_metric_learning.distances import DotProductSimilarity
    from pytorch_metric_learning.utils.accuracy_calculator import AccuracyCalculator
    from pytorch_metric_learning.utils.inference import CustomKNN

    def measure(x, labels, names, with_faiss):
        search = None if with_faiss else CustomKNN(DotProductSimilarity(), batch_size=1024)
        k = None if "mean_ap" in names else "max_bin_count"
        calculator = AccuracyCalculator([_METRICS[name] for name in names], k=k, knn_func=search)
        found = calculator.get_accuracy(x, labels)
        return {name: found[_METRICS[name]] for name in names}

    return measure


def difference(found, expected):
    gap = max(abs(found.values[name] - value) for name, value in expected.items())
    return f"largest difference {gap:.0e}"


def beside_peers(x, labels):
    ours, found = timed(lambda: embedgeom.verification(x, labels))
    theirs, expected = timed(lambda: roc(x, labels))
    report("verify", ours, "scikit-learn", theirs, 10, difference(found, expected))

    ours, found = timed(lambda: embedgeom.retrieval(x, labels))
    peer = metric_learning()
    # Without mean_ap the peer needs only a short search, and not the whole ranking.
    # There is no target for that.
    for title, names, target in (
        ("retrieve", [*_METRICS], 3),
        ("top only", [*_METRICS][:2], 0),
    ):
        runs = [timed(lambda n=names, f=faiss: peer(x, labels, n, f)) for faiss in (False, True)]
        theirs, expected = min(runs, key=lambda run: run[0])
        report(title, ours, "metric-learning", theirs, target, difference(found, expected))


def both(x, labels):
    """From the array to both results, with nothing known of its neighbours."""
    with one_call.session("retrieval", {"x": x}, {"labels": labels}) as active:
        for job in (verification, retrieval):
            active.compute(lambda job=job: job.of(active.spaces[0]))


def together(n, width):
    for name in ("clustered", "noise", "tight", "duplicates"):
        x, labels = SHAPES[name](n, width), np.arange(n) // ROWS_A_LABEL
        seconds, _ = timed(lambda x=x, labels=labels: both(x, labels))
        started = time.process_time()
        both(x, labels)
        spent = time.process_time() - started
        print(
            f"both, {name:10} {n:,} x {width}: {seconds:.2f} s (target 3 s), {spent:.2f} s of CPU"
        )


def million(n, width, neighbors):
    with tempfile.TemporaryDirectory() as folder:
        np.save(source := f"{folder}/x.npy", clustered(n, width))
        np.savetxt(
            items := f"{folder}/items.csv",
            np.arange(n) // ROWS_A_LABEL,
            "%d",
            header="label",
            comments="",
        )
        for job in ("verification", "retrieval"):
            seconds, peak = command(
                *("run", source, "--items", items, "--jobs", job, "--out", f"{folder}/{job}"),
                *("--memory", "4GB", "--set", f"neighbors.method={neighbors}"),
            )
            print(f"{job}, {n:,} x {width}: {seconds:.0f} s, {peak / 1e9:.2f} GB (target 4 GB)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS[:2], help=", ".join(PARTS))
    parser.add_argument("--scale", type=float, default=1, help="a share of the usual rows")
    parser.add_argument("--width", type=int, default=512)
    parser.add_argument("--million-width", type=int, default=128)
    parser.add_argument("--neighbors", default="exact", help="for label_agreement in `million`")
    args = parser.parse_args()
    warnings.simplefilter("ignore", embedgeom.MeasureWarning)
    print(describe_machine())
    if "peers" in args.parts:
        n = int(10_000 * args.scale)
        for rows_a_label in (ROWS_A_LABEL, n // 10):
            print(f"{n:,} x {args.width}, {rows_a_label} a label")
            beside_peers(clustered(n, args.width, 0, rows_a_label), np.arange(n) // rows_a_label)
    if "together" in args.parts:
        together(int(24_980 * args.scale), args.width)
    if "million" in args.parts:
        million(int(10**6 * args.scale), args.million_width, args.neighbors)
