"""The GPU targets, which are set for one H100. Exits with 1 if one is missed or not measured."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from common import describe_machine, paper_study, timed
from distributed import Client, LocalCluster
from scipy.spatial.distance import cdist
from shapes import SHAPES

import embedgeom
from embedgeom.execution import gpus
from embedgeom.jobs import registry

K = 50


def figure(name, value, *, under=None, over=None):
    is_met = (under is None or value < under) and (over is None or value >= over)
    target = f"under {under:g}" if under else f"at least {over:g}" if over else None
    verdict = f"   target {target}: {'met' if is_met else 'MISSED'}" if target else ""
    print(f"{name:58}{value:10.3g}{verdict}")
    return name, {"value": float(value), "target": target, "is_met": bool(is_met)}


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


def neighbors(options):
    x = SHAPES[options.shape](options.rows, 512)
    title = f"50-NN of {options.rows:,} x 512"
    embedgeom.knn(x[:2000], K, device="gpu")
    ours, (distances, _) = timed(lambda: embedgeom.knn(x, K, device="gpu"), 2, 20)
    yield figure(f"{title}: seconds", ours, under=8)

    sample = np.random.default_rng(0).choice(len(x), 8, replace=False)
    true = np.hstack([cdist(x[sample], block) for block in np.array_split(x, 100)])
    error = np.abs(distances[sample] - np.sort(true, axis=1)[:, 1 : K + 1]).max()
    yield figure(f"{title}: error against brute force", error, under=1e-12)

    if not (find_spec("torch") and import_module("torch").cuda.is_available()):
        sys.exit("The comparison needs PyTorch's CUDA build.")
    torch_knn(x[:2000], tf32=True)
    # TF32 is PyTorch's best setting, though it is not exact.
    theirs = timed(lambda: torch_knn(x, tf32=True), 1)[0]
    yield figure(f"{title}: PyTorch's seconds", theirs)
    yield figure(f"{title}: speed against PyTorch", theirs / ours, over=2)


def study_file(options, name, n_labels, **jobs):
    file = options.folder / name / "study.toml"
    return (
        file if file.exists() else paper_study(file.parent, n_labels, SHAPES[options.shape], **jobs)
    )


def fresh_run(file, name, *flags):
    """The seconds that the command takes with an empty store, and its results."""
    shutil.rmtree(out := file.parent / name, ignore_errors=True)
    line = [sys.executable, "-m", "embedgeom", "run", file, "--out", out, *flags]
    # Its status says nothing here: a host that lacks the chart renderer gets tables, and 1.
    seconds, ran = timed(lambda: subprocess.run(line, capture_output=True, text=True), 1)
    if not (out / "run.json").exists() or embedgeom.open_results(out).failed:
        sys.exit(ran.stdout + ran.stderr)
    return seconds, embedgeom.open_results(out)


def compare(title, found, expected):
    error, name = max(differences(found, expected))
    return figure(f"{title}: worst difference from the CPU ({name})", error, under=1e-4)


def study(options):
    file, seconds, results = study_file(options, "paper", options.labels), {}, {}
    for device in ("cpu", "gpu", "auto"):
        # The first run compiles the kernels, which happens once on a machine.
        runs = [fresh_run(file, device, "--device", device) for _ in range(2)]
        seconds[device], results[device] = min(each[0] for each in runs), runs[-1][1]
    title = "paper-sized study"
    yield figure(f"{title}: seconds", seconds["auto"], under=10)
    yield figure(f"{title}: seconds with --device gpu", seconds["gpu"])
    yield figure(f"{title}: seconds with --device cpu", seconds["cpu"])
    yield figure(f"{title}: speed against the cores", seconds["cpu"] / seconds["auto"], over=2)
    yield compare(title, results["gpu"], results["cpu"])
    spent = Counter()
    for step in results["auto"].manifest["steps"]:
        spent[f"{step['job']} on the {step['device']}"] += step["seconds"]
    for name, own in spent.most_common(8):
        yield figure(f"{title}: shard seconds of {name}", own)


def cluster(options):
    """Every default job on two Dask-CUDA workers, which share a card if there is only one."""
    file = study_file(options, "small", max(24, options.labels // 12), jobs=None)
    cards = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(",")[: gpus.count()]
    private = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with ExitStack() as stack:
        address = stack.enter_context(LocalCluster(n_workers=0, **private)).scheduler_address
        # LocalCUDACluster refuses to start two workers on one card.
        for card in (cards[0], cards[-1]):
            line = [sys.executable, "-m", "dask", "cuda", "worker", address, "--nthreads", "4"]
            line += ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            environment = os.environ | {"CUDA_VISIBLE_DEVICES": card}
            worker = stack.enter_context(subprocess.Popen(line, env=environment))
            stack.callback(worker.terminate)
        expected = fresh_run(file, "cpu", "--device", "cpu")[1]
        stack.enter_context(Client(address)).wait_for_workers(2, timeout=60)
        seconds, found = fresh_run(file, "gpu", "--device", "gpu", "--scheduler", address)
    title = "default jobs on Dask-CUDA"
    on_cards = [step for step in found.manifest["steps"] if step["device"] == "gpu"]
    yield figure(f"{title}: seconds, with compilation", seconds)
    yield figure(f"{title}: workers that share a step", max(s["workers"] for s in on_cards), over=2)
    yield compare(title, found, expected)


def profile(options):
    """Where the study's threads spend their time, as stacks for a flame graph or speedscope."""
    file = study_file(options, "paper", options.labels)
    record = ["py-spy", "record", "--nonblocking", "-f", "raw", "-o", options.out / "profile.txt"]
    run = [sys.executable, "-m", "embedgeom", "run", file, "--out", file.parent / "profiled"]
    subprocess.run([*record, "--", *run], stdout=subprocess.DEVNULL)
    stacks = (options.out / "profile.txt").read_text().splitlines()
    yield figure("profile: samples", sum(int(line.split()[-1]) for line in stacks), over=1)


PARTS = {part.__name__: part for part in (cluster, study, neighbors, profile)}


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
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--folder", type=Path, help="for the simulated spaces")
    parser.add_argument("--out", type=Path, default=Path("gpu-results"))
    options = parser.parse_args()
    try:
        machine = f"{gpus.count()} x {gpus.first()}; {describe_machine()}"
    except gpus.NoCard as reason:
        sys.exit(f"There is no GPU to measure: {reason}.")
    options.out.mkdir(parents=True, exist_ok=True)
    file, is_met = options.out / "figures.json", True
    figures = json.loads(file.read_text()) if file.exists() else {}
    with tempfile.TemporaryDirectory() as scratch:
        options.folder = options.folder or Path(scratch)
        for part in options.parts:
            for name, found in PARTS[part](options):
                figures |= {"machine": machine, name: found}
                file.write_text(json.dumps(figures, indent=2))
                is_met &= found["is_met"]
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
