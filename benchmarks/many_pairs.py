"""A measure of every pair of many spaces, beside a NumPy loop, and the cost of one more space.

The loop loads, normalises and centres each space once, and finds its own products once. Our times
are of whole runs: reading and hashing the files, the store, the tables and the report.
"""

import argparse
import itertools
import tempfile
import time
from pathlib import Path

import numpy as np
from common import describe_machine
from shapes import SHAPES

import embedgeom


def loop(files, dtype):
    spaces = []
    for file in files:
        x = np.load(file).astype(dtype)
        x /= np.linalg.norm(x, axis=1, keepdims=True)
        x -= x.mean(axis=0)
        spaces.append((x, np.linalg.norm(x.T @ x)))
    pairs = itertools.combinations(spaces, 2)
    return np.array([np.linalg.norm(x.T @ y) ** 2 / a / b for (x, a), (y, b) in pairs])


def clocked(function):
    wall, cpu = time.perf_counter(), time.process_time()
    result = function()
    return time.perf_counter() - wall, time.process_time() - cpu, result


def size(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spaces", type=int, default=300)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--shape", choices=SHAPES, default="clustered")
    parser.add_argument("--job", default="cka", help="only cka has a loop to compare with")
    parser.add_argument("--no-loop", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        files = [f"{folder}/s{number:04}.npy" for number in range(options.spaces + 1)]
        for seed, file in enumerate(files):
            np.save(file, SHAPES[options.shape](options.rows, options.width, seed))
        # The new space goes in the middle, where it moves every later one.
        first = files[: len(files) // 2] + files[len(files) // 2 + 1 :]

        def run(paths, out="out"):
            spaces = {Path(path).stem: path for path in paths}
            return embedgeom.run(spaces, jobs=[options.job], out=f"{folder}/{out}", device="cpu")

        run(files[:3], "warm")
        times = {"every pair": clocked(lambda: run(first))}
        stored = size(f"{folder}/out/store.zarr") / sum(Path(each).stat().st_size for each in first)
        times["one more space"] = clocked(lambda: run(files))
        times["unchanged"] = clocked(lambda: run(files))
        if options.job == "cka" and not options.no_loop:
            for dtype in ("float64", "float32"):
                times[f"NumPy loop, {dtype}"] = clocked(lambda dtype=dtype: loop(first, dtype))
            gap = times["every pair"][2].table("pairs").cka - times["NumPy loop, float64"][2]
            print(f"The largest difference from the float64 loop is {gap.abs().max():.1e}.")

    print(f"{describe_machine()}. The store is {stored:.2f} times the inputs.\n")
    print("| Run | Seconds | CPU seconds | Seconds to the tables | Pairs computed |")
    print("| --- " * 5 + "|")
    for name, (wall, cpu, result) in times.items():
        cells = ["", ""]
        if manifest := getattr(result, "manifest", None):
            computed = (step for step in manifest["steps"] if step["status"] == "computed")
            pairs = sum(step.get("pairs", len(step["spaces"]) == 2) for step in computed)
            cells = [f"{manifest['seconds']:.2f}", f"{pairs:,}"]
        print(f"| {name} | {wall:.2f} | {cpu:.2f} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
