"""Every row's 50 nearest at a recall of 0.95: our approximate search, our exact one, and the peers.

    python benchmarks/approximate.py manifold tokens x.npy --against exact faiss-fastscan

A peer's time is its build and its search of every row. Its effort is tuned first, free of charge,
to the least that reaches the recall on 1,000 rows. The goals, at 1,000,000 x 128, are 7 times the
exact search and twice the fastest peer.
"""

import argparse
import os
import re
import time
from pathlib import Path

import numpy as np
from common import describe_machine, timed
from shapes import SHAPES

import embedgeom

CHECKED_ROWS = 1000


def tokens(n, width):
    """Real embeddings: MiniLM's first layer, for each token of the installed packages' prose."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    name, lines = "sentence-transformers/all-MiniLM-L6-v2", set()
    for path in sorted(Path(np.__file__).parents[1].rglob("*.py")):
        text = path.read_text(errors="ignore")
        lines.update(re.findall(r"^ *([A-Za-z][A-Za-z ,.'-]{50,})$", text, re.MULTILINE))
        if 10 * len(lines) > n:
            break
    encoded = AutoTokenizer.from_pretrained(name)(sorted(lines), add_special_tokens=False)
    ids = np.concatenate(encoded.input_ids)[:n]
    texts = np.random.default_rng(0).permutation(ids[: len(ids) // 32 * 32].reshape(-1, 32))
    model, axes, rows = AutoModel.from_pretrained(name, num_hidden_layers=1).eval(), None, []
    for batch in torch.tensor(texts).split(256):
        with torch.no_grad():
            states = model(batch).last_hidden_state.flatten(0, 1).numpy()
        if axes is None:
            axes = np.linalg.svd(states - states.mean(axis=0), full_matrices=False)[2][:width].T
        rows.append(states @ axes)
    x = np.vstack(rows)
    return x / np.linalg.norm(x, axis=1, keepdims=True)


SPACES = {**SHAPES, "tokens": tokens}


class Truth:
    def __init__(self, x, k):
        self.x, self.k = x, k
        self.rows = np.random.default_rng(1).choice(len(x), CHECKED_ROWS, replace=False)
        self.farthest = embedgeom.knn(x, k + 1, queries=x[self.rows], device="cpu")[0][:, -1:]

    def recall(self, listed):
        """Of the checked rows' lists, which may hold the rows themselves. Ties count either way."""
        offsets = self.x[listed].astype(float) - self.x[self.rows, None]
        is_near = np.linalg.norm(offsets, axis=2) <= self.farthest * (1 + 1e-9)
        found = (is_near & (listed >= 0) & (listed != self.rows[:, None])).sum(axis=1)
        return np.minimum(found, self.k).mean() / self.k


def rising(first, last):
    """Efforts about a tenth apart."""
    return np.unique(np.geomspace(first, last, int(10 * np.log(last / first)) + 2).astype(int))


def faiss_index(x, recipe, trained_rows=0):
    import faiss

    index = faiss.index_factory(x.shape[1], recipe)
    if trained_rows:
        faiss.extract_index_ivf(index).cp.niter = 6
        index.train(x[np.random.default_rng(0).permutation(len(x))[:trained_rows]])
    return faiss, index


def inverted_file(x, k, codes, refined):
    """Its searches, by their settings. Codes that lose detail are refined from longer lists."""
    cells = int((1 if refined else 2) * len(x) ** 0.5)
    faiss, index = faiss_index(x, f"IVF{cells},{codes}{',RFlat' * refined}", 40 * cells)
    index.add(x)

    def search(queries, probes, factor):
        faiss.extract_index_ivf(index).nprobe = int(probes)
        if refined:
            index.k_factor = factor
        return index.search(queries, k + 1)[1]

    factors = (1.5, 2, 3, 5) if refined else (1,)
    return search, [[(probes, each) for probes in rising(1, cells)] for each in factors]


def faiss_ivf(x, k):
    return inverted_file(x, k, "Flat", refined=False)


def faiss_fastscan(x, k):
    return inverted_file(x, k, f"PQ{x.shape[1] // 2}x4fs", refined=True)


def faiss_hnsw(x, k):
    index = faiss_index(x, "HNSW16")[1]
    index.hnsw.efConstruction = 40
    index.add(x)

    def search(queries, effort):
        index.hnsw.efSearch = int(effort)
        return index.search(queries, k + 1)[1]

    return search, [[(effort,) for effort in rising(k // 2, 40 * k)]]


def hnswlib(x, k):
    import hnswlib

    index = hnswlib.Index("l2", x.shape[1])
    index.init_index(len(x), M=16, ef_construction=40)
    index.add_items(x)

    def search(queries, effort):
        index.set_ef(int(effort))
        return index.knn_query(queries, k + 1)[0].astype(np.int64)

    return search, [[(effort,) for effort in rising(k + 1, 40 * k)]]


def time_index(build, x, truth, options):
    built, (search, ladders) = timed(lambda: build(x, truth.k), repeats=1)
    checked, enough = x[truth.rows], []
    for ladder in ladders:
        for settings in ladder:
            seconds, listed = timed(lambda own=settings: search(checked, *own), repeats=1)
            if (recall := truth.recall(listed)) >= options.recall:
                enough.append((seconds, settings, recall))
            if recall >= options.recall or (enough and seconds > min(enough)[0]):
                break
    if not enough:
        return built, recall, "its build alone: no setting reaches the recall"
    _, settings, recall = min(enough)
    queries = x[: int(len(x) * options.share)]
    searched = timed(lambda: search(queries, *settings), repeats=1)[0] / options.share
    how = f"build {built:.1f} s, settings {[float(each) for each in settings]}"
    scaled = f", search scaled from {options.share:.0%} of the rows" * (options.share < 1)
    return built + searched, recall, how + scaled


def time_pynndescent(x, truth, options):
    from pynndescent import NNDescent

    def graph(rows, rounds):
        settings = {"n_trees": 8, "max_candidates": 20, "n_iters": rounds, "low_memory": False}
        return NNDescent(rows, n_neighbors=truth.k + 1, n_jobs=-1, **settings).neighbor_graph[0]

    graph(x[:2000], 1)
    for rounds in range(options.rounds, 13):
        seconds, listed = timed(lambda rounds=rounds: graph(x, rounds), repeats=1)
        if (recall := truth.recall(listed[truth.rows])) >= options.recall:
            break
        print(f"    pynndescent: {seconds:.1f} s for a recall of {recall:.3f}, in {rounds} rounds")
    return seconds, recall, f"{rounds} rounds"


def time_exact(x, truth, options):
    """Scaling a share of the rows would flatter us, since not all the work is quadratic."""
    sizes = [len(x)] if options.share == 1 else [int(len(x) * options.share * f) for f in (1, 2)]
    times = [timed(lambda n=n: embedgeom.knn(x[:n], truth.k, device="cpu"), 1)[0] for n in sizes]
    if options.share == 1:
        return times[0], 1.0, "in full"
    a_row = np.polyval(np.polyfit(sizes, np.divide(times, sizes), 1), len(x))
    return a_row * len(x), 1.0, f"estimated as an + bn^2, from {sizes[0]:,} and {sizes[1]:,} rows"


INDEXES = faiss_ivf, faiss_fastscan, faiss_hnsw, hnswlib
RIVALS = {"exact": time_exact, "pynndescent": time_pynndescent} | {
    build.__name__.replace("_", "-"): lambda *given, build=build: time_index(build, *given)
    for build in INDEXES
}


def compare(x, options):
    truth, ours = Truth(x, options.k), {"method": "approximate", "device": options.device}
    embedgeom.knn(x[:3000], options.k, probes=3, **ours)
    started, spent = time.perf_counter(), time.process_time()
    listed = embedgeom.knn(x, options.k, recall=options.recall, **ours)[1][truth.rows]
    seconds, spent = time.perf_counter() - started, time.process_time() - spent
    print(f"  embedgeom: {seconds:.1f} s ({spent:.0f} core-s), recall {truth.recall(listed):.3f}")
    for name in options.against:
        theirs, recall, how = RIVALS[name](x, truth, options)
        print(f"  {name}: {theirs:.1f} s, {theirs / seconds:.1f}x, recall {recall:.3f} ({how})")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("spaces", nargs="+", help=f"any of {', '.join(SPACES)}, or .npy files")
    parser.add_argument("--against", nargs="*", choices=RIVALS, default=list(RIVALS))
    parser.add_argument("--rows", type=int, default=10**6)
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--k", type=int, default=50)
    parser.add_argument("--recall", type=float, default=0.95)
    parser.add_argument("--device", default="cpu", help="for the approximate search")
    parser.add_argument("--rounds", type=int, default=2, help="pynndescent's first try")
    parser.add_argument(
        "--share", type=float, default=1, help="estimate the exact time, and indexes' searches"
    )
    options = parser.parse_args()
    print(describe_machine())
    for name in options.spaces:
        if os.path.isfile(name):
            x = np.ascontiguousarray(np.load(name)[: options.rows], np.float32)
        else:
            x = SPACES[name](options.rows, options.width)
        print(f"{name}, {len(x):,} x {x.shape[1]}", flush=True)
        compare(x, options)


if __name__ == "__main__":
    main()
