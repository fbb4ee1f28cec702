"""Each job from vectors to its result, as a user would put it together from other libraries."""

import os
import subprocess
import tempfile
from functools import cache

import dcor
import labels as label_peers
import networkx as nx
import numpy as np
import orcut
import ot  # noqa: F401 (Imported here so that no peer's time includes it.)
import peers
import rsatoolbox
import skdim
import sklearn.cross_decomposition  # noqa: F401
from common import own_python
from scipy import sparse
from scipy.linalg import eigh, orthogonal_procrustes
from scipy.sparse import csgraph
from scipy.spatial import procrustes
from sklearn.metrics import auc, euclidean_distances, roc_curve
from sklearn.neighbors import LocalOutlierFactor
from sklearn.preprocessing import normalize
from survey_rows import OwnTime


def _search(x, k):
    return (peers.knn_numpy if 500 < len(x) <= 50_000 else peers.knn_faiss)(x, k)


def _dimension(x, y, labels):
    distances, indices = _search(x, 20)
    skdim.id.MLE(K=20).fit(x, precomputed_knn_arrays=(distances, indices), comb="mean")
    return 1 / np.mean(np.log(distances[:, 1] / distances[:, 0]))


_DADAPY = """
import sys, time
import dadapy, numpy as np

x, times = np.load(sys.argv[1]).astype(float), []
while len(times) < 3 and sum(times) < 1:
    started = time.perf_counter()
    dadapy.Data(x, maxk=20, n_jobs=int(sys.argv[2])).compute_id_2NN(algorithm="ml")
    times.append(time.perf_counter() - started)
print(min(times))
"""


@cache
def dadapy_python():
    return own_python("dadapy==0.3.4")


def _dadapy(x, y, labels):
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := f"{folder}/x.npy", x)
        line = [dadapy_python(), "-W", "ignore", "-c", _DADAPY, path, str(os.cpu_count())]
        return OwnTime(subprocess.run(line, check=True, capture_output=True).stdout.split()[-1])


def _curvature(x, y, labels):
    distances, indices = _search(x, 50)
    m = min(round(peers.dimension(distances)), 48, x.shape[1] - 1)
    return peers.curvature_loop(x, indices, range(len(x)), m)


def _compactness(x, y, labels):
    _, codes = np.unique(labels, return_inverse=True)
    x = normalize(x.astype(np.float64))
    centres = normalize(sparse.csr_array((np.ones(len(x)), (codes, np.arange(len(x))))) @ x)
    total, count = centres.sum(axis=0), len(centres)
    intra = 1 - np.einsum("ij,ij->i", x, centres[codes]).mean()
    return 1 - (total @ total - count) / (count * (count - 1)) - intra


def _edges(x):
    distances, indices = _search(x, 20)
    density = 1 / np.maximum(distances[:, -1], 1e-6)
    counts = np.round(10 + 10 * (density - density.min()) / np.ptp(density))
    rows, places = np.nonzero(np.arange(20) < counts[:, None])
    listed = sparse.csr_array((np.ones(len(rows)), (rows, indices[rows, places])), (len(x),) * 2)
    return np.column_stack(sparse.triu(listed + listed.T, 1).nonzero())


def _curved(x):
    ends = _edges(x)
    return ends, orcut.curvature(orcut.Graph.from_edges(ends), 0.5, n_jobs=-1)


def _weighted(n, ends, weights):
    half = sparse.csr_array((weights, ends.T), (n, n))
    return half + half.T


def _flow(x, y, labels):
    """Ten steps of orcut. Cutting the graph into communities is left out."""
    ends, curvature = _curved(x)
    graph, lengths = orcut.Graph.from_edges(ends), np.ones(len(ends))
    for _ in range(9):
        lengths = np.maximum(lengths * (1 - curvature), 1e-6)
        curvature = orcut.curvature(graph, 0.5, lengths=lengths / lengths.mean(), n_jobs=-1)


def _heat(x, y, labels):
    modes = []
    for z in (x, y):
        ends, curvature = _curved(z)
        laplacian = csgraph.laplacian(_weighted(len(z), ends, np.maximum(1 + curvature, 0)))
        rates, shapes = eigh(laplacian.toarray(), driver="evd")
        modes.append((np.exp(-np.outer(np.logspace(-2, 2, 100), rates)), shapes))
    (a, left), (b, right) = modes
    return np.max(np.sum(a**2 + b**2 - 2 * (a @ (left.T @ right) ** 2) * b, axis=1))


def _rsa(x, y, labels):
    tables = []
    for z in (x, y):
        ends, curvature = _curved(z)
        direct = rsatoolbox.rdm.calc_rdm(rsatoolbox.data.Dataset(z), "euclidean")
        paths = [
            csgraph.dijkstra(_weighted(len(z), ends, lengths))
            for lengths in (np.ones(len(ends)), np.maximum(1 - curvature, 1e-6))
        ]
        tables.append([direct, *(rsatoolbox.rdm.RDMs(np.minimum(p, 99)[None]) for p in paths)])
    return [rsatoolbox.rdm.compare(a, b, "corr") for a, b in zip(*tables, strict=True)]


def _gw(x, y, labels):
    rng = np.random.default_rng(0)
    samples = [rng.choice(len(x), 2000, replace=False) for _ in range(3) if len(x) > 2000]
    return [peers.gw(x[rows].astype(float), y[rows].astype(float)) for rows in samples or [...]]


def _mutual_knn(x, y, labels):
    a, b = _search(x, 10)[1], _search(y, 10)[1]
    return (a[:, :, None] == b[:, None]).sum() / a.size


def _cka(x, y, labels):
    x, y = (normalize(z.astype(np.float64)) for z in (x, y))
    if x.shape[1] <= len(x):
        return peers.cka(x, y)
    a, b = (z @ z.T for z in (x - x.mean(axis=0), y - y.mean(axis=0)))
    return np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b)


def _queries(x, y, labels):
    scores = y[:1000] @ x.T
    nearest = np.argpartition(-scores, 50, axis=1)[:, :50]
    return np.take_along_axis(nearest, np.argsort(-np.take_along_axis(scores, nearest, 1)), 1)


def _error_rates(scores, same):
    far, tar, _ = roc_curve(same, scores)
    return np.interp(0, far + tar - 1, far), auc(far, tar)


def _retrieval(x, y, labels):
    means = []
    for start in range(0, len(x), 512):
        scores = x[start : start + 512] @ x.T
        np.fill_diagonal(scores[:, start:], -np.inf)
        hits = labels[np.argsort(-scores)[:, :-1]] == labels[start : start + 512, None]
        means.append((hits * hits.cumsum(axis=1) / np.arange(1, len(x))).sum(1) / hits.sum(1))
    return np.concatenate(means).mean()


def _health(x, y, labels):
    distances, indices = _search(x, 11)
    starts = np.arange(0, indices.size + 1, 11)
    lists = sparse.csr_matrix((distances.ravel(), indices.ravel(), starts), (len(x),) * 2)
    outliers = LocalOutlierFactor(10, metric="precomputed").fit(lists).negative_outlier_factor_
    x = x.astype(np.float64)
    spectra = [np.linalg.eigvalsh(_smaller_gram(z)) for z in (x, x - x.mean(axis=0))]
    return outliers, spectra, np.bincount(indices[:, :10].ravel())


def _smaller_gram(x):
    return x.T @ x if len(x) > x.shape[1] else x @ x.T


def _drift(x, y, labels):
    rng, (a, b) = np.random.default_rng(0), (np.cov(z.T) for z in (x, y))
    variances, axes = np.linalg.eigh(a)
    root = axes * np.sqrt(np.maximum(variances, 0))
    frechet = np.trace(a + b) - 2 * np.sqrt(np.abs(np.linalg.eigvalsh(root.T @ b @ root))).sum()
    both = np.vstack([z[rng.permutation(len(z))[:2000]] for z in (x, y)])
    squares = euclidean_distances(both, squared=True)
    kernel = np.exp(squares / (-2 * np.median(squares)))
    sides = np.tile(np.repeat(np.float32([1, -1]), len(both) // 2), (200, 1))
    sides[1:] = rng.permuted(sides[1:], axis=1)
    return frechet, (sides @ kernel * sides).sum(axis=1)


def _mapped(x, y):
    """Each row of y, by the rotation that fits the other folds."""
    x, y, mapped = x.astype(np.float64), y.astype(np.float64), np.empty(y.shape, np.float32)
    whole = y.T @ x
    for fold in (slice(at, None, 5) for at in range(5)):
        left, _, right = np.linalg.svd(whole - y[fold].T @ x[fold])
        mapped[fold] = y[fold] @ (left @ right)
    return mapped


def _compatibility(x, y, labels):
    blocks = [slice(at, at + 500) for at in range(0, min(len(x), 10_000), 500)]
    return [[(z[rows] @ x.T).argmax(axis=1) for rows in blocks] for z in (y, _mapped(x, y))]


def _changes(x, y, labels):
    return _mutual_knn(x, y, labels), np.vecdot(x, _mapped(x, y)), _curved(x), _curved(y)


def _similarity(x, y, labels):
    x, y = x.astype(np.float64), y.astype(np.float64)
    a, b = (1 - z @ z.T + 9 * np.eye(len(z)) for z in (x, y))
    ranks = [(t < t[range(len(t)), s.argmin(axis=1), None]).sum() for s, t in ((a, b), (b, a))]
    near = np.hstack([np.argpartition(t, 10)[:, :10] for t in (a, b)])
    second = np.vecdot(*(normalize(np.take_along_axis(t, near, 1)) for t in (a, b)))
    bases = []
    for z in (x, y):
        left, sizes, _ = np.linalg.svd(z - z.mean(axis=0), full_matrices=False)
        bases.append(left[:, : np.searchsorted(np.cumsum(sizes**2) / (sizes @ sizes), 0.99) + 1])
    spectra = [np.linalg.svd(p.T @ q, compute_uv=False) for p, q in ((x, y), bases)]
    return dcor.distance_correlation(x, y), ranks, second, spectra


def _subjects(stack, *models):
    """Its quickest test over both subjects and items, with one resample an item, as we have."""
    data = rsatoolbox.rdm.RDMs(stack)
    fixed = [rsatoolbox.model.ModelFixed(str(at), each) for at, each in enumerate(models)]
    options = {"method": "spearman", "N": data.n_cond, "boot_noise_ceil": False}
    return rsatoolbox.inference.eval_bootstrap(fixed, data, **options).test_all()


_PEERS = {
    "neighbors": {
        name: lambda x, y, labels, search=search: search(x, 50)
        for name, search in {
            **dict(reversed(peers.KNN.items())),
            "SciPy tree": peers.knn_tree,
        }.items()
    },
    "dimension": {"scikit-dimension": _dimension},
    "neighbors of queries": {"NumPy": _queries},
    "pointwise curvature": {"SVD loop": _curvature},
    "verification": {"scikit-learn": lambda x, y, labels: label_peers.roc(x, labels)},
    "retrieval": {"NumPy": _retrieval},
    "error_rates": {"scikit-learn": _error_rates},
    "health": {"NumPy, scikit-learn": _health},
    "drift": {"NumPy": _drift},
    "compatibility": {"NumPy": _compatibility},
    "changes": {"NumPy, orcut": _changes},
    "similarity": {"NumPy, dcor": _similarity},
    "fit_map": {"SciPy": lambda x, y, labels: orthogonal_procrustes(x.astype(float), y)},
    "subjects": {"rsatoolbox": _subjects},
    "compactness": {"NumPy": _compactness},
    "spectrum": {"SciPy": lambda x, y, labels: peers.spectrum(*_search(x, 20))},
    "graph": {"NetworkX": lambda x, y, labels: nx.Graph(_edges(x).tolist())},
    "ricci": {"orcut": lambda x, y, labels: _curved(x)},
    "flow": {"orcut": _flow},
    "cka": {"NumPy": _cka},
    "gw": {"POT": _gw},
    "matching": {"scikit-learn": lambda x, y, labels: peers.matching(x, y)},
    "heat": {"SciPy, orcut": _heat},
    "rsa": {"rsatoolbox": _rsa},
    "mutual_knn": {"NumPy": _mutual_knn},
    "procrustes": {"SciPy": lambda x, y, labels: procrustes(x, y)},
}


def for_job(job, n, is_full):
    """The peers worth timing. Those that need n x n arrays are left out at large n."""
    if job == "dimension" and is_full:  # Its environment takes minutes to install.
        dadapy_python()
        return {**_PEERS[job], "DADApy": _dadapy}
    if job in ("heat", "rsa", "verification", "similarity") and n > 5000:
        return {}
    return _PEERS.get(job, {})
