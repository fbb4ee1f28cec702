"""The same numbers from the usual libraries, each with its best settings."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import eigsh
from threadpoolctl import ThreadpoolController


@cache
def _libraries():
    """Finding them takes 10 ms, which is no peer's fault."""
    return ThreadpoolController()


def knn_sklearn(x, k):
    from sklearn.neighbors import NearestNeighbors

    return NearestNeighbors(n_neighbors=k, n_jobs=-1).fit(x).kneighbors()


def knn_tree(x, k):
    from scipy.spatial import cKDTree

    tree = cKDTree(x, leafsize=32)
    # Queries in the tree's own order stay in the cache.
    distances, indices = tree.query(x[tree.indices], k + 1, workers=-1)
    back = np.argsort(tree.indices)
    return distances[back, 1:], indices[back, 1:]


def knn_faiss(x, k):
    import faiss

    index = faiss.IndexFlatL2(x.shape[1])
    index.add(x)
    squares, indices = index.search(x, k + 1)
    return np.sqrt(np.maximum(squares[:, 1:], 0)), indices[:, 1:]


def knn_numpy(x, k):
    halves = np.einsum("ij,ij->i", x, x) / 2

    def block(start):
        scores = x[start : start + 512] @ x.T
        np.subtract(halves, scores, out=scores)
        np.fill_diagonal(scores[:, start:], np.inf)
        nearest = np.argpartition(scores, k, axis=1)[:, :k]
        kept = np.take_along_axis(scores, nearest, 1)
        order = np.argsort(kept, axis=1)
        squares = 2 * (np.take_along_axis(kept, order, 1) + halves[start : start + 512, None])
        return np.sqrt(np.maximum(squares, 0)), np.take_along_axis(nearest, order, 1)

    with _libraries().limit(limits=1), ThreadPoolExecutor(os.cpu_count()) as pool:
        return tuple(map(np.vstack, zip(*pool.map(block, range(0, len(x), 512)), strict=True)))


KNN = {"scikit-learn": knn_sklearn, "faiss flat": knn_faiss, "blocked NumPy": knn_numpy}


def dimension(distances, k=20):
    return np.mean(1 / np.log(distances[:, k - 1 : k] / distances[:, : k - 1]).mean(axis=1))


def curvature_loop(x, indices, points, m, ridge=1e-6):
    """The mean curvature at some points, one SVD after another."""
    means = []
    with _libraries().limit(limits=1):  # Threads slow matrices this small.
        for point in points:
            offsets = x[indices[point]].astype(np.float64) - x[point]
            radius = np.sqrt(np.mean(np.sum(offsets**2, axis=1)))
            offsets /= radius
            basis = np.linalg.svd((offsets - offsets.mean(axis=0)).T, full_matrices=False)[0][:, :m]
            t = offsets @ basis
            _, sizes, axes = np.linalg.svd((offsets - t @ basis.T).T, full_matrices=False)
            weights = np.linalg.solve((t @ t.T) ** 2 + ridge * np.eye(len(t)), sizes[0] * axes[0])
            means.append(abs(np.linalg.eigvalsh(2 * (t.T * weights) @ t).mean()) / radius)
    return np.array(means)


def spectrum(distances, indices, count=50):
    """ARPACK, at the loosest tolerance that gives the eigenvalues to about 1e-8."""
    n, k = indices.shape
    weights = np.exp(-0.5 * (distances.astype(np.float64) / np.median(distances)) ** 2)
    listed = sparse.csr_array(
        (weights.ravel(), indices.ravel(), np.arange(0, n * k + 1, k)), (n, n)
    )
    laplacian = csgraph.laplacian(listed.maximum(listed.T)).tocsr()
    # ARPACK's tolerance is relative to each value, so the zero is shifted away.
    shifted = laplacian + sparse.eye_array(n)
    values = eigsh(shifted, count + 1, which="SA", tol=1e-5, return_eigenvectors=False)
    return np.sort(values)[1:] - 1


def cka(x, y):
    x, y = x - x.mean(axis=0), y - y.mean(axis=0)
    return np.linalg.norm(x.T @ y) ** 2 / np.linalg.norm(x.T @ x) / np.linalg.norm(y.T @ y)


def gw(x, y):
    """POT, warm-started, at tolerances that give the distance to about 1e-6."""
    import ot

    a, b = 1 - x @ x.T, 1 - y @ y.T
    options = {"tol": 1e-4 / len(x), "warmstart": True, "stopThr": 1e-7, "symmetric": True}
    squared = ot.gromov.entropic_gromov_wasserstein2(
        a, b, epsilon=0.1 * a.std() * b.std(), **options
    )
    return float(np.sqrt(squared))


def matching(x, y, repeats=10, components=50):
    from sklearn.cross_decomposition import CCA
    from sklearn.decomposition import PCA
    from sklearn.metrics import roc_curve
    from sklearn.preprocessing import normalize

    rates = []
    for repeat in range(repeats):
        n_test = min(round(0.2 * len(x)), 2000)
        test = np.sort(np.random.default_rng([0, repeat]).choice(len(x), n_test, replace=False))
        train = np.setdiff1d(np.arange(len(x)), test)
        kept = min(components, x.shape[1], y.shape[1], (len(train) - 1) // 2)
        a, b = (
            PCA(kept, svd_solver="covariance_eigh" if len(z) > z.shape[1] else "full")
            .fit(z[train])
            .transform(z)
            for z in (x, y)
        )
        a, b = CCA(kept).fit(a[train], b[train]).transform(a, b)
        scores = normalize(a[test] / a[train].std(0)) @ normalize(b[test] / b[train].std(0)).T
        accepted, found, _ = roc_curve(np.eye(n_test).ravel(), scores.ravel())
        rates.append(np.interp(0, accepted + found - 1, accepted))
    return float(np.mean(rates))


def centroids(x, rows_a_label):
    means = x.reshape(-1, rows_a_label, x.shape[1]).mean(axis=1, dtype=np.float64)
    return means / np.linalg.norm(means, axis=1, keepdims=True)
