"""One-call functions for the geometry of vectors. Each runs the same steps as its job.

A source is an array or a file. Further keywords are the job's settings (`k=30`), a space's
(`normalize="none"`, `kind="distance"`, `items=...`) or the study's (`seed`, `preset`), and
`device`. As in a study, rows are scaled to unit length unless `normalize` says otherwise. Two
sources are matched row by row unless they have ids. Notes arrive as warnings.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from embedgeom.api.one_call import Measurement, measure, session
from embedgeom.jobs import search
from embedgeom.jobs.geometry.neighbors import NeighborsSettings
from embedgeom.jobs.job import check_k


def knn(x: Any, k: int = 50, **options: Any) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """The exact Euclidean distances to each row's k nearest other rows, and their indices.

    Rows are used as given. Ties go to the lower row.

    >>> distances, indices = knn([[0.0], [1.0], [5.0]], k=1)
    >>> distances.ravel().tolist(), indices.ravel().tolist()
    ([1.0, 1.0, 4.0], [1, 0, 1])
    """
    options = {"normalize": "none", "kind": "vectors", **options, "k": k}
    with session("neighbors", {"x": x}, options) as active:
        (space,) = active.spaces
        check_k(space, space.config[NeighborsSettings])
        near = active.compute(lambda: search.nearest(space, k))
        distances, indices = active.read(near.distances), active.read(near.indices)
    if space.row_numbers is None:
        return distances, indices.astype(np.int64)
    order = np.argsort(space.row_numbers)
    return distances[order], space.row_numbers[indices[order]].astype(np.int64)


def dimension(x: Any, **options: Any) -> Measurement:
    """Intrinsic dimension: `id_mle`, `id_twonn`, and the tables `points` and `dimensions`.

    >>> square = np.random.default_rng(0).uniform(size=(2000, 2))
    >>> round(dimension(square, normalize="none").id_mle)
    2
    """
    return measure("dimension", {"x": x}, options)


def curvature(x: Any, **options: Any) -> Measurement:
    """Extrinsic curvature: `mean_curvature`, `log10_gauss_curvature`, and the table `points`.

    >>> sphere = np.random.default_rng(0).normal(size=(2000, 3))
    >>> round(curvature(sphere).mean_curvature, 1)
    1.0
    """
    return measure("curvature", {"x": x}, options)


def compactness(x: Any, labels: ArrayLike | None = None, **options: Any) -> Measurement:
    """Cosine distances within labels (`intra`) and between them (`inter`); `compactness_gap`."""
    return measure("compactness", {"x": x}, {"labels": labels, **options})


def spectrum(x: Any, **options: Any) -> Measurement:
    """The neighbour graph's Laplacian: `spectral_gap`, `n_components`, and the table `spectra`."""
    return measure("spectrum", {"x": x}, options)


def spectral(x: Any, y: Any, **options: Any) -> float:
    """The distance between two spaces' Laplacian spectra. They need no rows in common."""
    return float(measure("spectrum", {"x": x, "y": y}, options).spectral)


def id_mismatch(x: Any, y: Any, **options: Any) -> float:
    """The size of the difference in intrinsic dimension. The spaces need no rows in common."""
    return float(measure("dimension", {"x": x, "y": y}, options).id_mismatch)


def cka(x: Any, y: Any, *, debiased: bool = False, **options: Any) -> float:
    """Linear centred kernel alignment.

    >>> round(cka([1, 2, 3, 4, 5], [1, 3, 2, 5, 4], normalize="none"), 6)
    0.64
    """
    values = measure("cka", {"x": x, "y": y}, options).values
    return float(values["cka_debiased" if debiased else "cka"])


def gw(x: Any, y: Any, **options: Any) -> Measurement:
    """Entropic Gromov-Wasserstein distance: `gw`, `gw_independent` and `gw_converged`."""
    return measure("gw", {"x": x, "y": y}, options)


def matching(x: Any, y: Any, **options: Any) -> Measurement:
    """How well held-out rows are matched after PCA and CCA: `eer`, `eer_sd` and `auc`."""
    return measure("matching", {"x": x, "y": y}, options)


def mutual_knn(x: Any, y: Any, **options: Any) -> float:
    """The mean share of a row's neighbours that both spaces list."""
    return float(measure("mutual_knn", {"x": x, "y": y}, options).mutual_knn)


def procrustes(x: Any, y: Any, **options: Any) -> float:
    """The angle between two centred spaces after the best rotation."""
    return float(measure("procrustes", {"x": x, "y": y}, options).procrustes)
