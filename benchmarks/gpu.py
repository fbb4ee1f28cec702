"""The GPU targets, which are set for one H100. Exits with 1 if one is missed or not measured."""

import argparse
import sys
import tempfile
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from common import command, describe_machine, paper_study, timed
from scipy.spatial.distance import cdist
from shapes import SHAPES

import embedgeom
from embedgeom.execution import gpus
from embedgeom.jobs import registry

K = 50


def report(name, value, unit, *, under=None, over=None):
    is_met = value < under if over is None else value >= over
    target = f"under {under:g}" if over is None else f"at least {over:g}"
    print(f"{name:34}{value:10.3g} {unit:2} target {target:13}{'met' if is_met else 'MISSED'}")
    return is_met


def torch_knn(x, *, tf32):
    """Tiles of products and `topk`, from the host's array to the host's lists."""
    import torch

    torch.backends.cuda.matmul.allow_tf32 = tf32
    rows = torch.from_numpy(x).cuda()
    squares = (rows**2).sum(dim=1)
    found = [
        torch.addmm(squares, tile, rows.T, alpha=-2).topk(K + 1, largest=False).indices
        for tile in rows.split(max(1, 2**31 // len(rows)))
    ]
    return torch.cat(found).cpu().numpy()


def neighbors(shape, n_rows):
    x = SHAPES[shape](n_rows, 512)
    embedgeom.knn(x[:2000], K, device="gpu")
    ours, (distances, _) = timed(lambda: embedgeom.knn(x, K, device="gpu"), 2, 40)
    yield report(f"50-NN, {n_rows:,} x 512", ours, "s", under=15)

    sample = np.random.default_rng(0).choice(n_rows, 16, replace=False)
    true = np.hstack([cdist(x[sample], block) for block in np.array_split(x, 100)])
    error = np.abs(distances[sample] - np.sort(true, axis=1)[:, 1 : K + 1]).max()
    yield report("  error against brute force", error, "", under=1e-12)

    torch = find_spec("torch") and import_module("torch")
    if not (torch and torch.cuda.is_available()):
        print("  against PyTorch: NOT MEASURED. Install its CUDA build.")
        yield False
        return
    torch_knn(x[:2000], tf32=False)
    plain, rough = (timed(lambda t=tf32: torch_knn(x, tf32=t), 1)[0] for tf32 in (False, True))
    print(f"  PyTorch takes {plain:.3g} s in float32, and {rough:.3g} s in TF32")
    yield report("  speed against float32 PyTorch", plain / ours, "x", over=2)
    torch.cuda.empty_cache()


def study(shape, n_labels):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        # A small run first compiles the kernels, which happens once on a machine.
        command("run", paper_study(folder / "warm", 40, SHAPES[shape]), "--device", "gpu")
        file = paper_study(folder, n_labels, SHAPES[shape])
        seconds = command("run", file, "--device", "gpu", "--out", folder / "gpu")[0]
        yield report("paper-sized study", seconds, "s", under=15)
        seconds = command("run", file, "--device", "cpu", "--out", folder / "cpu")[0]
        print(f"  the CPUs take {seconds:.3g} s")

        on_gpu, on_cpu = (embedgeom.open_results(folder / name) for name in ("gpu", "cpu"))
        for job in dict.fromkeys(step["job"] for step in on_gpu.manifest["steps"]):
            spent = sum(step["seconds"] for step in on_gpu.manifest["steps"] if step["job"] == job)
            print(f"  {job} has {spent:.3g} s of the GPU run's shards")
        error, name = max(differences(on_gpu, on_cpu))
        yield report(f"  worst difference ({name})", error, "", under=1e-4)


def differences(found, expected):
    """Absolute for values under 1, and relative above. A null on one side only is infinite."""
    for table in ("spaces", "pairs"):
        for name in registry.measures(table):
            a, b = (each.table(table)[name].to_numpy(float) for each in (found, expected))
            errors = np.nan_to_num(np.abs(a - b) / np.maximum(np.abs(b), 1), nan=np.inf)
            yield float(errors[~(np.isnan(a) & np.isnan(b))].max(initial=0)), name


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=SHAPES, default="clustered")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--labels", type=int, default=1249)
    options = parser.parse_args()
    try:
        print(f"{gpus.count()} x {gpus.first()}; {describe_machine()}")
    except gpus.NoCard as reason:
        sys.exit(f"There is no GPU to measure: {reason}.")
    met = [*neighbors(options.shape, options.rows), *study(options.shape, options.labels)]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
