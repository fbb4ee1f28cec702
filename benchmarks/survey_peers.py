"""Each job from vectors to its result, as a user would put it together from other libraries."""

import itertools
import os
import subprocess
import tempfile
from functools import cache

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
from scipy.linalg import eigh
from scipy.sparse import csgraph
from scipy.spatial import procrustes
from sklearn.preprocessing import normalize


def _search(x, k):
    return (peers.knn_numpy if 500 < len(x) <= 50_000 else peers.knn_faiss)(x, k)


def _dimension(x, y, labels):
    distances, indices = _search(x, 20)
    skdim.id.MLE(K=20).fit(x, precomputed_knn_arrays=(distances, indices), comb="mean")
    return 1 / np.mean(np.log(distances[:, 1] / distances[:, 0]))


class OwnTime(float):
    """Seconds that a peer measured itself, in another environment."""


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


def _every_cka(*arrays):
    return [_cka(x, y, None) for x, y in itertools.combinations(arrays[:-1], 2)]


_PEERS = {
    "neighbors": {
        name: lambda x, y, labels, search=search: search(x, 50)
        for name, search in {
            **dict(reversed(peers.KNN.items())),
            "SciPy tree": peers.knn_tree,
        }.items()
    },
    "dimension": {"DADApy": _dadapy, "scikit-dimension": _dimension},
    "curvature": {"SVD loop": _curvature},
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


def for_job(job, n, spaces, through):
    """The peers worth timing. Those that need n x n arrays are left out at large n."""
    if spaces > 2:
        return {"NumPy": _every_cka}
    if through != "function" or (job in ("heat", "rsa") and n > 5000):
        return {}
    return _PEERS.get(job, {})
