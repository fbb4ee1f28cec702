"""The accuracy of `curvature` and `dimension`: the tables of docs/methods.md, as Markdown."""

import argparse
import itertools
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import numpy as np
import pandas as pd
from common import own_python

import embedgeom
from support import manifolds
from support.manifolds import placed, spheres

# A shape, and the length of the noise that is added to each row.
SHAPES = {
    "5-cube": (manifolds.cube, 0.1),
    "2-sphere": (partial(spheres, dimensions=[2]), 0.1),
    "5-sphere": (partial(spheres, dimensions=[5]), 0.3),
    "10-sphere": (partial(spheres, dimensions=[10]), 0.3),
    "4-sphere of radius 3": (partial(spheres, dimensions=[4], radius=3), 0.3),
    "Cylinder": (manifolds.cylinder, 0.1),
    "Flat torus": (partial(spheres, dimensions=[1, 1]), 0.1),
    "8-Gaussian": (manifolds.gaussian, 0.3),
    "20-sphere, l2": (partial(spheres, dimensions=[20]), 0),
    "20-sphere": (partial(spheres, dimensions=[20]), 0),
    "Saddle": (manifolds.saddle, 0.1),
    "Swiss roll": (manifolds.swiss_roll, 0.1),
    "Helix": (manifolds.helix, 0.1),
    "2-sphere x 2-sphere": (partial(spheres, dimensions=[2, 2]), 0.1),
    "3-sphere x 5-sphere": (partial(spheres, dimensions=[3, 5]), 0.1),
    "6-ellipsoid": (partial(manifolds.ellipsoid, axes=np.linspace(0.8, 1.4, 7)), 0.1),
    "Ten flat clusters": (manifolds.flat_clusters, 0.1),
    "3-sphere, noise unequal by row": (partial(spheres, dimensions=[3]), 0.2),
    "3-sphere, noise unequal by column": (partial(spheres, dimensions=[3]), 0.2),
    "Rippled sheet": (manifolds.ripples, 0.1),
}

_DADAPY = """
import sys, dadapy, numpy as np
for file in sys.argv[1:]:
    data = dadapy.Data(np.load(file), maxk=128, n_jobs=1)
    print(data.compute_id_2NN()[0], data.return_id_scaling_gride(range_max=128)[0][-1])
"""


def sample(name, n, width, seed):
    """The shape, its noisy rows, and how to normalise them."""
    make, noise = SHAPES[name]
    shape = make(np.random.default_rng([seed, n, width]), n)
    width = max(width, shape.rows.shape[1])
    if name.endswith("by row"):
        noise = noise * (1 + 0.8 * shape.rows[:, :1])
    if name.endswith("by column"):
        spreads = np.arange(1, width + 1) ** -0.5
        noise = noise * spreads / np.sqrt(np.mean(spreads**2))
    return shape, placed(shape.rows, width, noise, seed), "l2" if name.endswith("l2") else "none"


def measured(rows, normalize, items=None, **settings):
    results = embedgeom.run(
        {"x": rows},
        items=items,
        jobs=["curvature"],
        normalize=normalize,
        settings={"curvature": settings},
    )
    assert not results.failed, results.table("notes").message.tolist()
    return results.table("spaces").iloc[0]


def line(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def head(*titles):
    print()
    line(*titles)
    line(*["---"] * len(titles))


def shown(value, digits=2):
    return "null" if pd.isna(value) else f"{round(value, digits) + 0:.{digits}f}"


def triple(m, mean, scalar):
    return f"{shown(m, 0)}, {shown(np.median(mean), 3)}, {shown(np.median(scalar))}"


def shapes(options):
    head("Shape", "Noise", "True m, H, scalar", "Found", "`mean_curvature_se`", "`pointwise` H")
    for name in options.shapes:
        shape, *rows = sample(name, 10_000, 64, options.seed)
        found, old = measured(*rows), measured(*rows, method="pointwise")
        ours = triple(found.id_pca, found.mean_curvature, found.scalar_curvature)
        error = shown(found.mean_curvature_se, 3)
        line(
            name,
            SHAPES[name][1],
            triple(shape.m, shape.mean, shape.scalar),
            ours,
            error,
            shown(old.mean_curvature),
        )


def sizes(options):
    head("Rows", "Width", "Shapes", "Largest error of H", "Wrong `id_pca`", "Null H")
    for n, width in (map(int, size.split("x")) for size in options.sizes):
        wrong, errors = [], pd.Series(dtype=float)
        for name in options.shapes:
            shape, *rows = sample(name, n, width, options.seed)
            found = measured(*rows)
            if found.id_pca != shape.m:
                wrong.append(f"{name} ({shown(found.id_pca, 0)})")
            errors[name] = abs(found.mean_curvature - np.median(shape.mean))
        largest = (f"{error:.3f} ({name})" for name, error in errors.dropna().nlargest(3).items())
        lists = largest, wrong, errors.index[errors.isna()]
        line(f"{n:,}", f"{width:,}", len(errors), *map("; ".join, lists))


def errors(options):
    head("Shape", "Mean error of H", "Its spread over 20 samples", "Mean `mean_curvature_se`")
    for name in options.shapes:
        found = []
        for seed in range(options.seed, options.seed + 20):
            shape, *rows = sample(name, 2000, 16, seed)
            cells = measured(*rows)
            found.append([cells.mean_curvature, cells.mean_curvature_se, np.median(shape.mean)])
        mean, error, truth = np.array(found).T
        line(name, *(shown(v, 4) for v in (np.mean(mean - truth), mean.std(ddof=1), error.mean())))


def points(options):
    head("Surface", "Noise", "Pearson's r", "True H", "Found")
    for make, noise in itertools.product((manifolds.torus, manifolds.ellipsoid), (0, 0.1, 0.2)):
        rng = np.random.default_rng(options.seed)
        shape = make(rng, 5000)
        rows = shape.rows + noise * rng.normal(size=shape.rows.shape)
        found = embedgeom.curvature(rows, normalize="none", anchors="all")
        r = np.corrcoef(found.points.scalar_curvature, shape.scalar)[0, 1]
        means = shown(np.median(shape.mean)), shown(found.mean_curvature)
        line(make.__name__.title(), noise, shown(r, 3), *means)


def peers(options):
    from skdim import id as theirs

    samples = {name: sample(name, 4000, 64, options.seed) for name in options.shapes}
    with tempfile.TemporaryDirectory() as folder:
        files = [f"{folder}/{number}.npy" for number in range(len(samples))]
        for file, (_, rows, _) in zip(files, samples.values(), strict=True):
            np.save(file, rows)
        command = [own_python("dadapy==0.3.4"), "-W", "ignore", "-c", _DADAPY, *files]
        dadapy = np.loadtxt(subprocess.check_output(command, text=True).splitlines(), ndmin=2)
    titles = ("MLE", "lPCA", "Local lPCA", "FisherS", "TwoNN", "GRIDE")
    head("Shape", "True", "`id_pca`", "`id_mle`", *titles)
    for (name, (shape, rows, normalize)), others in zip(samples.items(), dadapy, strict=True):
        ours = embedgeom.dimension(rows, normalize=normalize)
        estimators = theirs.MLE(), theirs.lPCA(), theirs.FisherS()
        mle, whole, fisher = (each.fit(rows).dimension_ for each in estimators)
        nearest = embedgeom.knn(rows, 100)[1][:200]
        local = np.median([theirs.lPCA().fit(rows[each]).dimension_ for each in nearest])
        values = ours.id_pca, ours.id_mle, mle, whole, local, fisher, *others
        line(name, shape.m, *(shown(value, 1).removesuffix(".0") for value in values))


def real(options):
    """Each space, and a Gaussian cloud with the mean and covariance of its prepared rows."""
    if options.data is None:
        return
    head("Space", "`id_mle`", "`id_pca`", "`id_labels`", "H", "Excess", "Radius", "`pointwise` H")
    files = [options.data / name / "embeddings.npy" for name in ("lfw_facenet", "ami_xvectors")]
    for file in [*files, *sorted(options.data.glob("mfeat/*.npy"))]:
        rows, normalize = np.load(file).astype(float), "l2" if file in files else "zscore"
        if normalize == "l2":
            rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        else:
            rows = (rows - rows.mean(axis=0)) / rows.std(axis=0)
        rng = np.random.default_rng(options.seed)
        cloud = rng.multivariate_normal(rows.mean(axis=0), np.cov(rows.T), len(rows))
        name = file.parent.name + f" {file.stem}" * (file not in files) + f", {normalize}"
        items = pd.read_csv(file.with_name("labels.csv"))[["label"]]
        for title, x, about in (name, rows, items), ("Its Gaussian", cloud, None):
            found, old = measured(x, normalize, about), measured(x, normalize, method="pointwise")
            mean = f"{shown(found.mean_curvature, 3)} ± {shown(found.mean_curvature_se, 3)}"
            ids = shown(found.id_mle, 1), shown(found.id_pca, 0), shown(found.id_labels, 1)
            others = found.excess_curvature, found.curvature_radius, old.mean_curvature
            line(title, *ids, mean.removesuffix(" ± null"), *map(shown, others))


def main():
    parts = {part.__name__: part for part in (shapes, sizes, errors, points, peers, real)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    every_size = ["2000x16", "2000x1024", "20000x256", "100000x16", "100000x1024"]
    parser.add_argument("--sizes", nargs="+", default=every_size, metavar="ROWSxWIDTH")
    parser.add_argument("--data", type=Path, help="holds lfw_facenet, ami_xvectors and mfeat")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
