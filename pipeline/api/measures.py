"""One-call functions for the geometry of vectors. Each runs the same steps as its job.

A source is an array or a file. As in a study, rows are scaled to unit length unless `normalize`
says otherwise. Two sources are matched row by row unless they have ids. Notes arrive as warnings.
"""

from dataclasses import replace
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from embedgeom.api import options as typed
from embedgeom.api.graph_measures import by_job
from embedgeom.api.keywords import spelled_out
from embedgeom.api.one_call import Measurement, measure, measurement, session
from embedgeom.jobs import search
from embedgeom.jobs.geometry.neighbors import NeighborsSettings
from embedgeom.jobs.job import check_k
from embedgeom.jobs.pairs.gw import Problem, problems, with_coupling
from embedgeom.jobs.search.queries import nearest_to
from embedgeom.jobs.steps import Step
from embedgeom.schemas.errors import InputError

_AS_GIVEN = {"normalize": "none", "kind": "vectors"}


@spelled_out(**_AS_GIVEN)
def knn(
    x: Any, k: int = 50, *, queries: Any = None, **options: Unpack[typed.NeighborsOptions]
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """The exact Euclidean distances to each row's k nearest other rows, and their indices.

    Both are n x k, nearest first. With `queries`, they are to each query's k nearest rows of `x`,
    and always exact. Rows are used as given. Ties go to the lower row.

    >>> distances, indices = knn([[0.0], [1.0], [5.0]], k=1)
    >>> distances.ravel().tolist(), indices.ravel().tolist()
    ([1.0, 1.0, 4.0], [1, 0, 1])
    >>> knn([[0.0], [1.0], [5.0]], k=2, queries=[[4.0]])[1].tolist()
    [[2, 1]]
    """
    sources = {"x": x} if queries is None else {"x": x, "queries": queries}
    with session("neighbors", sources, {**_AS_GIVEN, **options, "k": k}) as active:
        space, asking = active.spaces[0], active.spaces[-1]
        if queries is None:
            check_k(space, space.config[NeighborsSettings])
            near = active.compute(lambda: search.nearest(space, k))
        else:
            if options.get("normalize") == "zscore":
                raise InputError("zscore would scale x and the queries differently. Scale first.")
            near = active.compute(lambda: nearest_to(space, asking, k))
        distances, indices = active.read(near.distances), active.read(near.indices)
    order = slice(None) if asking.row_numbers is None else np.argsort(asking.row_numbers)
    return distances[order], space.numbers[indices[order]].astype(np.int64, copy=False)


@spelled_out()
def dimension(x: Any, **options: Unpack[typed.DimensionOptions]) -> Measurement:
    """In how many directions the rows vary: their intrinsic dimension.

    Gives `id_mle`, `id_twonn`, `id_pca`, with labels `id_labels`, and the tables `points`,
    `dimensions` and `scales`.

    Levina and Bickel (2004), Maximum Likelihood Estimation of Intrinsic Dimension.
    Facco and others (2017), Estimating the Intrinsic Dimension of Datasets by a Minimal
    Neighborhood Information.

    >>> square = np.random.default_rng(0).uniform(size=(2000, 2))
    >>> round(dimension(square, normalize="none").id_mle)
    2
    """
    return measure("dimension", {"x": x}, options)


@spelled_out()
def curvature(x: Any, **options: Unpack[typed.CurvatureOptions]) -> Measurement:
    """How sharply the surface on which the rows lie bends: its extrinsic curvature.

    Gives `mean_curvature` with its `_se`, `excess_curvature`, `scalar_curvature`, the job's other
    columns, and the table `points`. Noise does not add to it, unless `method="pointwise"`, which
    follows Upadhyay (2026), Riemannian Geometry of Multimodal Biometric Embedding Spaces.

    >>> sphere = np.random.default_rng(0).normal(size=(2000, 3))
    >>> round(curvature(sphere).mean_curvature, 1)
    1.0
    """
    return measure("curvature", {"x": x}, options)


@spelled_out()
def compactness(
    x: Any, labels: ArrayLike | None = None, **options: Unpack[typed.CompactnessOptions]
) -> Measurement:
    """How tight labels are (`intra`), how far apart (`inter`), and the `compactness_gap`.

    Upadhyay (2026), Riemannian Geometry of Multimodal Biometric Embedding Spaces.

    >>> found = compactness([[1, 0], [2, 0], [0, 1], [0, 3]], ["a", "a", "b", "b"])
    >>> round(found.intra, 6), round(found.inter, 6)
    (0.0, 1.0)
    """
    return measure("compactness", {"x": x}, {"labels": labels, **options})


@spelled_out()
def spectrum(x: Any, **options: Unpack[typed.SpectrumOptions]) -> Measurement:
    """How well connected the neighbour graph is: `spectral_gap`, `n_components` and `spectra`.

    Belkin and Niyogi (2003), Laplacian Eigenmaps for Dimensionality Reduction and Data
    Representation.

    >>> spectrum([0, 1, 2, 100, 101, 102], k=2, normalize="none").n_components
    2
    """
    return measure("spectrum", {"x": x}, options)


@spelled_out()
def spectral(x: Any, y: Any, **options: Unpack[typed.SpectrumOptions]) -> float:
    """The distance between two spaces' Laplacian spectra. They need no rows in common.

    Upadhyay (2026), Riemannian Geometry of Multimodal Biometric Embedding Spaces.

    >>> x = np.random.default_rng(0).normal(size=(100, 4))
    >>> round(spectral(x, -x[::-1]), 6)
    0.0
    """
    return float(measure("spectrum", {"x": x, "y": y}, options).spectral)


@spelled_out()
def id_mismatch(x: Any, y: Any, **options: Unpack[typed.DimensionOptions]) -> float:
    """The size of the difference in intrinsic dimension. The spaces need no rows in common.

    Upadhyay (2026), Riemannian Geometry of Multimodal Biometric Embedding Spaces.

    >>> cube = np.random.default_rng(0).uniform(size=(500, 3))
    >>> round(id_mismatch(cube, cube[:, :2], normalize="none"))
    1
    """
    return float(measure("dimension", {"x": x, "y": y}, options).id_mismatch)


@spelled_out()
def cka(x: Any, y: Any, *, debiased: bool = False, **options: Unpack[typed.CkaOptions]) -> float:
    """How alike two spaces of the same items are, by linear centred kernel alignment.

    They may be vectors or distance matrices. `debiased` makes it about 0 for unrelated spaces.

    Kornblith and others (2019), Similarity of Neural Network Representations Revisited.

    >>> round(cka([1, 2, 3, 4, 5], [1, 3, 2, 5, 4], normalize="none"), 6)
    0.64
    """
    values = measure("cka", {"x": x, "y": y}, options).values
    return float(values["cka_debiased" if debiased else "cka"])


@spelled_out()
def gw(x: Any, y: Any, **options: Unpack[typed.GwOptions]) -> Measurement:
    """How unlike two spaces' distances are, under the best soft pairing of their rows.

    Gives the entropic Gromov-Wasserstein distance `gw`, `gw_independent` and `gw_converged`.
    `coupling[i, j]` is the mass that goes from the unit `units_x[i]` to `units_y[j]`. Units are
    ids, labels or row numbers, in their source's order. Above `max_units`, they are the first
    sample's. With `match="none"` the spaces need no rows in common, and may differ in size.

    Mémoli (2011), Gromov-Wasserstein Distances and the Metric Approach to Object Matching.
    Peyré and Cuturi (2019), Computational Optimal Transport.

    >>> x = np.random.default_rng(0).normal(size=(40, 3))
    >>> found = gw(x, x[::-1])
    >>> found.gw < found.gw_independent
    True
    >>> gw(x, x[:30], match="none").coupling.shape
    (40, 30)
    """
    with session("gw", {"x": x, "y": y}, by_job("gw", options, None)) as active:
        every: list[Problem] = []

        def plan() -> Step:
            every.extend(problems(active.pair))
            return with_coupling(every)

        outcome, stored = active.compute(plan)
        coupling = active.read(stored)
    spaces = every[0].spaces
    orders = [np.argsort(space.numbers) for space in spaces]
    arrays = {"coupling": coupling[np.ix_(*orders)]}
    for name, space, order in zip(("units_x", "units_y"), spaces, orders, strict=True):
        arrays[name] = (space.numbers if space.ids is None else np.asarray(space.ids))[order]
    return replace(measurement(outcome, stacklevel=3), arrays=arrays)


@spelled_out()
def matching(x: Any, y: Any, **options: Unpack[typed.MatchingOptions]) -> Measurement:
    """How well held-out rows are matched after PCA and CCA: `eer`, `eer_sd` and `auc`.

    Hotelling (1936), Relations between Two Sets of Variates.
    Upadhyay (2026), Riemannian Geometry of Multimodal Biometric Embedding Spaces.

    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(100, 8))
    >>> matching(x, x @ rng.normal(size=(8, 12)), normalize="none").eer
    0.0
    """
    return measure("matching", {"x": x, "y": y}, options)


@spelled_out()
def mutual_knn(x: Any, y: Any, **options: Unpack[typed.MutualKnnOptions]) -> float:
    """The mean share of a row's neighbours that both spaces list.

    Huh and others (2024), The Platonic Representation Hypothesis.

    >>> mutual_knn([0, 1, 3, 7], [0, 2, 3, 7], k=1, normalize="none")
    0.75
    """
    return float(measure("mutual_knn", {"x": x, "y": y}, options).mutual_knn)


@spelled_out()
def procrustes(x: Any, y: Any, **options: Unpack[typed.ProcrustesOptions]) -> float:
    """The angle between two centred spaces after the best rotation.

    Williams and others (2021), Generalized Shape Metrics on Neural Representations.

    >>> round(procrustes([-1, 0, 1], [-1, 1, 0], normalize="none") / np.pi, 4)
    0.3333
    """
    return float(measure("procrustes", {"x": x, "y": y}, options).procrustes)


@spelled_out()
def similarity(x: Any, y: Any, **options: Unpack[typed.SimilarityOptions]) -> Measurement:
    """How alike two spaces of the same items are, by five further measures.

    Gives `distance_correlation`, `second_order_cosine`, `aligned_cosine`, `svcca` and `imbalance`.
    `imbalance` is from x to y, and `imbalance_reverse` from y to x. What is sampled has an `_se`.

    Székely and others (2007), Measuring and Testing Dependence by Correlation of Distances.
    Hamilton and others (2016), Cultural Shift or Linguistic Drift?
    Raghu and others (2017), SVCCA.
    Glielmo and others (2022), Ranking the Information Content of Distance Measures.

    >>> x = np.random.default_rng(0).normal(size=(100, 3))
    >>> found = similarity(x, x[:, :1], normalize="none")
    >>> round(found.svcca, 6), found.imbalance < found.imbalance_reverse
    (1.0, True)
    """
    return measure("similarity", {"x": x, "y": y}, options)
