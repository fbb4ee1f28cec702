"""Distance correlation beside the dcor package, and information imbalance beside DADApy.

    python benchmarks/similarity.py [dcor] [dadapy] [sampled]

The goal is 3x each, with every unit measured on both sides and values that agree. DADApy pins an
old NumPy, so uv builds it an environment in `.cache/`. `sampled` runs the whole job at 100,000
units, and compares its errors with the spread over seeds.
"""

import argparse
import json
import os
import subprocess
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from common import command, describe_machine, timed
from shapes import clustered
from survey_peers import dadapy_python

import embedgeom

DADAPY = """
import json, sys, time
import numpy as np
from dadapy import MetricComparisons

x, y = np.load(sys.argv[1])
times = []
while len(times) < 3 and sum(times) < 10:
    started = time.perf_counter()
    # With fewer neighbours than this it draws the far ranks at random.
    data = MetricComparisons(x, maxk=len(x) - 1, n_jobs=int(sys.argv[2]))
    found = data.return_information_imbalace(y, subset_size=len(x))
    times.append(time.perf_counter() - started)
print(json.dumps([min(times), [found[0][0], found[1][0]]]))
"""


def views(n, width):
    x = clustered(n, width).astype(float)
    return x, np.tanh(3 * x) + np.random.default_rng(1).normal(size=x.shape) * 2 / width**0.5


def with_dcor(x, y, folder):
    import dcor

    return timed(lambda: [dcor.distance_correlation(x, y)])


def with_dadapy(x, y, folder):
    np.save(path := folder / "views.npy", [x, y])
    line = [dadapy_python(), "-W", "ignore", "-c", DADAPY, path, str(os.cpu_count())]
    return json.loads(subprocess.run(line, check=True, capture_output=True).stdout.splitlines()[-1])


def beside(peer, columns, folder, options):
    for n, width in options.sizes:
        x, y = views(n, width)
        settings = {"measures": columns[:1], "max_units": n, "normalize": "none"}
        ours = partial(embedgeom.similarity, x, y, **settings)
        ours()
        (seconds, found), (theirs, expected) = timed(ours), peer(x, y, folder)
        np.testing.assert_allclose([found.values[name] for name in columns], expected, rtol=1e-6)
        times = f"{seconds:.3g} s against {theirs:.3g} s, {theirs / seconds:.1f}x"
        print(f"{columns[0]}, {n:,} x {width}: {times}")


def sampled(folder, options):
    files = [folder / "x.npy", folder / "y.npy"]
    for path, rows in zip(files, views(options.rows, 128), strict=True):
        np.save(path, rows.astype(np.float32))
    line = ["--jobs", "similarity", "--device", "cpu", "--out", folder / "results"]
    seconds, peak = command("run", *files, *line)
    print(f"2 x {options.rows:,} x 128, every measure: {seconds:.1f} s, {peak / 1e9:.2f} GB")
    runs = pd.DataFrame(
        embedgeom.similarity(*files, match="row", seed=seed).values for seed in range(options.seeds)
    )
    for name in (name for name in runs if f"{name}_se" in runs):
        errors = f"se {runs[f'{name}_se'].mean():.2g}, sd over seeds {runs[name].std():.2g}"
        print(f"  {name} {runs[name].mean():.4g}: {errors}")


PARTS = {
    "dcor": partial(beside, with_dcor, ["distance_correlation"]),
    "dadapy": partial(beside, with_dadapy, ["imbalance", "imbalance_reverse"]),
    "sampled": sampled,
}


def size(text):
    return tuple(map(int, text.split("x")))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    sizes = [(1000, 8), (2000, 128), (2000, 768), (6000, 8), (6000, 128)]
    parser.add_argument("--sizes", nargs="+", type=size, default=sizes, help="such as 2000x128")
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--seeds", type=int, default=8)
    options = parser.parse_args()
    print(describe_machine())
    with TemporaryDirectory() as temporary:
        for part in options.parts:
            PARTS[part](Path(temporary), options)
