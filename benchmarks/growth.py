"""Identical rows and hubs, at the usual size and at ten times it.

    python benchmarks/growth.py [identical] [hubs]

The goals: a default run with half its rows identical within twice the time of distinct rows, and
a time for each edge that barely grows with the size of a graph that has hubs.
"""

import argparse
import time

import networkx as nx
import shapes
from common import describe_machine

import embedgeom

WIDTH = 64
IDENTICAL = ("blanks", "central_blanks", "blanks_in_5_groups", "near_blanks")


def cpu_seconds(source, **options):
    started = time.process_time()
    results = embedgeom.run({"x": source}, device="cpu", **options)
    assert not results.failed, results.failed
    return time.process_time() - started, results


def identical(rows):
    print("| Shape | Rows | CPU seconds | Of distinct rows' |\n" + "| --- " * 4 + "|")
    for n in (rows, 10 * rows):
        distinct = None
        for name in ("clustered", *IDENTICAL):
            seconds = cpu_seconds(getattr(shapes, name)(n, WIDTH))[0]
            distinct = distinct or seconds
            print(f"| {name} | {n:,} | {seconds:.1f} | {seconds / distinct:.2f} |", flush=True)


def hubs(rows):
    sources = {
        "wheel": lambda n: nx.wheel_graph(5 * n // 2),
        "one_hub": lambda n: shapes.one_hub(n, WIDTH),
        "hubs": lambda n: shapes.hubs(n, WIDTH),
    }
    print("| Shape | Edges | Largest degree | Core microseconds an edge: ricci | flow |")
    print("| --- " * 5 + "|")
    for name, make in sources.items():
        for n in (rows, 10 * rows):
            # Among wide vectors' hubs a flow is quadratic, and would take many minutes.
            jobs = ["ricci", "flow"] if n == rows or name == "wheel" else ["ricci"]
            results = cpu_seconds(make(n), jobs=jobs)[1]
            degrees, steps = results.table("points").degree, results.manifest["steps"]
            n_edges = degrees.sum() // 2
            times = (sum(s["seconds"] for s in steps if s["job"] == job) for job in jobs)
            costs = " | ".join(f"{1e6 * each / n_edges:.1f}" for each in times)
            print(f"| {name} | {n_edges:,} | {degrees.max():,} | {costs} |", flush=True)


def main():
    parts = {"identical": identical, "hubs": hubs}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help="identical, hubs or, by default, both")
    parser.add_argument("--rows", type=int, default=2000, help="the usual size")
    options = parser.parse_args()
    if unknown := set(options.parts) - parts.keys():
        parser.error(f"there is no part named {min(unknown)}")
    print(describe_machine())
    for source in (nx.wheel_graph(600), shapes.blanks(600, WIDTH)):
        cpu_seconds(source)  # So that compiling is in no measurement.
    for name in options.parts or parts:
        parts[name](options.rows)


if __name__ == "__main__":
    main()
