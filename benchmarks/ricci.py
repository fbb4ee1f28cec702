"""Curvature, flow and heat against their peers, on the same graphs and cores.

    python benchmarks/ricci.py                       # everything; the peers take most of an hour
    python benchmarks/ricci.py orcut --shape gaussian
    python benchmarks/ricci.py scaling
    python benchmarks/ricci.py release --python ../released/.venv/bin/python

Each side starts from a graph in memory and ends with its values, which must agree. Compilation
is left out. GraphRicciCurvature pins an old SciPy, so uv builds it an environment in `.cache/`.
`release` needs the Python of an environment in which another checkout is installed.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import shapes
from common import own_python
from dask.system import CPU_COUNT
from scipy import sparse
from scipy.linalg import expm
from threadpoolctl import threadpool_limits

import embedgeom
from embedgeom.api.graph_measures import heat, ollivier_ricci, ricci_flow
from embedgeom.jobs.kernels.graphs.graph import Graph
from embedgeom.jobs.kernels.graphs.heat import TIMES, curvature_laplacian

ROOT = Path(__file__).resolve().parents[1]
POLBLOGS = ROOT.parent / "shared" / "data" / "graphs" / "polblogs" / "edges.csv"

GRAPH_RICCI_CURVATURE = """
import json, sys, time
import networkx as nx, numpy as np
from GraphRicciCurvature.OllivierRicci import OllivierRicci

edges = np.load(sys.argv[1]).tolist()
def solver():
    # These settings spread a node's mass evenly over all its neighbours, and solve exactly.
    return OllivierRicci(nx.Graph(edges), alpha=0.5, method="OTD", base=1, exp_power=0,
                         nbr_topk=len(edges), proc=int(sys.argv[2]))
curvature, flow = solver(), solver()
start = time.perf_counter()
solved = curvature.compute_ricci_curvature()
middle = time.perf_counter()
flow.compute_ricci_flow(iterations=10, delta=0)
seconds = [middle - start, time.perf_counter() - middle]
print(json.dumps([seconds, [solved[a][b]["ricciCurvature"] for a, b in edges]]))
"""

FLOW = """
import sys, time
import embedgeom, numpy as np

def flow(points, **settings):
    study = embedgeom.Study(space=[{"name": "x", "source": points}], jobs=["flow"], flow=settings)
    return embedgeom.run(study, device="cpu")
points = np.load(sys.argv[1])
for exact_nodes in (0, 300):
    flow(points[:300], exact_nodes=exact_nodes)
start, cpu_start = time.perf_counter(), time.process_time()
results = flow(points)
seconds = [time.perf_counter() - start, time.process_time() - cpu_start]
seconds.append(sum(step["seconds"] for step in results.manifest["steps"] if step["job"] == "flow"))
lengths = results.table("edges").sort_values(["source", "target"]).flow_length
np.savez(sys.argv[2], seconds=seconds, lengths=lengths, community=results.table("points").community)
"""


def make_points(shape: str, n: int, seed: int = 0) -> np.ndarray:
    """`clusters` is like face embeddings. `gaussian` has hubs, and three hops reach most nodes."""
    rng = np.random.default_rng(seed)
    if shape == "gaussian":
        return rng.normal(size=(n, 16)).astype(np.float32)
    people = rng.normal(size=(n // 20 + 1, 12)) @ rng.normal(size=(12, 64)) / np.sqrt(12)
    points = people[rng.integers(len(people), size=n)] + 0.5 * rng.normal(size=(n, 64))
    return points.astype(np.float32)


def knn_graph(points: np.ndarray, k: int) -> sparse.csr_array:
    distances, indices = embedgeom.knn(points, k)
    starts = np.arange(len(points) + 1) * k
    listed = sparse.csr_array((distances.ravel(), indices.ravel(), starts), (len(points),) * 2)
    return listed.maximum(listed.T).tocsr()


def edge_list(graph: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Sorted, as both embedgeom and orcut return them."""
    upper = sparse.triu(graph, format="csr").sorted_indices().tocoo()
    return np.column_stack([upper.row, upper.col]), upper.data


def fastest(repeats: int, function, *arguments, **options):
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function(*arguments, **options)
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def report(case: str, peer: str, theirs: float, ours: float) -> None:
    print(f"| {case} | {peer} | {theirs:.3f} | {ours:.3f} | {theirs / ours:.1f}x |", flush=True)


def against_orcut(args: argparse.Namespace) -> None:
    import orcut

    def by_orcut(ends, lengths):
        graph = orcut.Graph.from_edges(ends)
        return orcut.curvature(graph, 0.5, lengths=lengths, n_jobs=CPU_COUNT)

    def compare(case, graph):
        ends, lengths = edge_list(graph)
        is_unit = (lengths == 1).all()
        repeats = args.repeats if is_unit else 1
        theirs, expected = fastest(repeats, by_orcut, ends, None if is_unit else lengths)
        ours, found = fastest(args.repeats, ollivier_ricci, graph)
        np.testing.assert_allclose(found.ricci, expected, rtol=0, atol=1e-9)
        report(f"{case}, {len(ends):,} edges", "orcut", theirs, ours)

    for n in args.points:
        for k in (15, 25):
            graph = knn_graph(make_points(args.shape, n), k)
            compare(f"{k}-NN of {n:,}, unit lengths", graph.sign())
            compare(f"{k}-NN of {n:,}, distances", graph)
    if POLBLOGS.exists():
        ends = np.loadtxt(POLBLOGS, int, delimiter=",", skiprows=1)
        half = sparse.csr_array((np.ones(len(ends)), ends.T), (ends.max() + 1,) * 2)
        compare("polblogs", half + half.T)


def against_graph_ricci_curvature(args: argparse.Namespace) -> None:
    # Without a lower bound, the resolver keeps the newest NumPy and goes back to SciPy 1.6.
    python = own_python("GraphRicciCurvature==0.6.1", "scipy>=1.13")

    n = args.points[0]
    graph = knn_graph(make_points(args.shape, n), 15).sign()
    with TemporaryDirectory() as folder:
        np.save(path := f"{folder}/edges.npy", edge_list(graph)[0])
        command = [python, "-c", GRAPH_RICCI_CURVATURE, path, str(CPU_COUNT)]
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    (curvature, flow), expected = json.loads(printed.splitlines()[-1])
    ours, found = fastest(args.repeats, ollivier_ricci, graph)
    np.testing.assert_allclose(found.ricci, expected, rtol=0, atol=1e-6)
    report(f"15-NN of {n:,}, curvature", "GraphRicciCurvature", curvature, ours)
    report(f"15-NN of {n:,}, flow", "GraphRicciCurvature", flow, fastest(1, ricci_flow, graph)[0])


def against_expm(args: argparse.Namespace) -> None:
    def laplacian(graph):
        edges = ollivier_ricci(graph)
        ends = Graph(args.units, edges.source.to_numpy(), edges.target.to_numpy(), np.ones(0))
        return curvature_laplacian(ends, edges.ricci.to_numpy()).toarray()

    graphs = [knn_graph(make_points(args.shape, args.units, seed), 15).sign() for seed in (0, 1)]
    ours, found = fastest(args.repeats, heat, *graphs)
    a, b = map(laplacian, graphs)

    def by_expm(times):
        # The peer gets every core, whatever limit a run has left on BLAS.
        with threadpool_limits(CPU_COUNT):
            return [np.sum((expm(-t * a) - expm(-t * b)) ** 2) for t in times]

    np.testing.assert_allclose(found.heat, by_expm([found.heat_time]), rtol=1e-9)
    some = TIMES[12::25]
    theirs = fastest(1, by_expm, some)[0] * len(TIMES) / len(some)
    report(f"heat at {args.units:,} units", f"expm, from {len(some)} of its steps", theirs, ours)


def against_release(args: argparse.Namespace) -> None:
    """`flow` with default settings, from vectors, in a fresh process for each side."""

    def run(python, folder):
        command = [python, "-c", FLOW, "points.npy", "out.npz"]
        subprocess.run(command, check=True, cwd=folder)
        with np.load(f"{folder}/out.npz") as saved:
            return dict(saved)

    for shape in args.spaces:
        is_file = shape not in shapes.SHAPES
        points = np.load(shape) if is_file else shapes.SHAPES[shape](args.rows, args.width)
        with TemporaryDirectory() as folder:
            np.save(f"{folder}/points.npy", points)
            theirs, ours = (run(python, folder) for python in (args.python, sys.executable))
        np.testing.assert_allclose(ours["lengths"], theirs["lengths"], rtol=0, atol=1e-9)
        np.testing.assert_array_equal(ours["community"], theirs["community"])
        case = f"{Path(shape).stem}, {len(points):,} x {points.shape[1]}"
        clocks = "search included", "the same in CPU time", "flow's own shards"
        for clock, *seconds in zip(clocks, theirs["seconds"], ours["seconds"], strict=True):
            report(f"flow of {case}: {clock}", "the release", *seconds)


def run_flow(shape: str, n: int) -> tuple[int, dict[str, float], float]:
    """The edges, each job's seconds summed over its shards, and the process's peak gigabytes."""
    results = embedgeom.run({"x": make_points(shape, n)}, jobs=["flow"], device="cpu")
    seconds = dict.fromkeys(("graph", "ricci", "flow"), 0.0)
    for step in results.manifest["steps"]:
        if step["job"] in seconds:
            seconds[step["job"]] += step["seconds"]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    unit = 1 if sys.platform == "darwin" else 1024
    return int(results.table("spaces").n_edges[0]), seconds, peak * unit / 1e9


def scaling(args: argparse.Namespace) -> None:
    print("| Points | Edges | Core microseconds an edge: graph | ricci | flow | Peak GB |")
    print("| --- " * 6 + "|")
    for n in args.scaling_points:
        # A fresh process, so that the peak is this run's alone.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            n_edges, seconds, peak = pool.submit(run_flow, args.shape, n).result()
        costs = " | ".join(f"{1e6 * each / n_edges:.2f}" for each in seconds.values())
        print(f"| {n:,} | {n_edges:,} | {costs} | {peak:.2f} |", flush=True)


def main() -> None:
    peers = {
        "orcut": against_orcut,
        "grc": against_graph_ricci_curvature,
        "expm": against_expm,
        "release": against_release,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(peers)} and scaling")
    parser.add_argument("--shape", choices=["clusters", "gaussian"], default="clusters")
    parser.add_argument("--points", type=int, nargs="+", default=[10_000, 25_000])
    parser.add_argument("--units", type=int, default=2000, help="for heat")
    parser.add_argument("--scaling-points", type=int, nargs="+", default=[25_000, 250_000])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--python", type=os.path.abspath, help="the release's")
    parser.add_argument(
        "--spaces", nargs="+", default=["clustered"], help="for release: shapes or .npy files"
    )
    parser.add_argument("--rows", type=int, default=24_980, help="for release")
    parser.add_argument("--width", type=int, default=512, help="for release")
    args = parser.parse_args()
    parts = args.parts or [part for part in [*peers, "scaling"] if args.python or part != "release"]
    if "release" in parts and not args.python:
        parser.error("release needs --python")
    if unknown := set(parts) - {*peers, "scaling"}:
        parser.error(f"no part is named {unknown.pop()}")

    ricci_flow(make_points(args.shape, 100))
    print(f"{args.shape}, on {CPU_COUNT} cores\n")
    if compared := [peers[part] for part in parts if part in peers]:
        print("| Case | Peer | Its seconds | embedgeom's | Speed-up |\n" + "| --- " * 5 + "|")
        for compare in compared:
            compare(args)
        print()
    if "scaling" in parts:
        scaling(args)


if __name__ == "__main__":
    main()
