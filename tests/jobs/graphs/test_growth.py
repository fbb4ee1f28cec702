"""Identical rows and hubs. Work is counted in cells of transport problems, never timed."""

import networkx as nx
import numpy as np
import pytest
from scipy.sparse import coo_array

import embedgeom
from embedgeom.api.runner import run_study
from embedgeom.execution.cluster import Hardware
from embedgeom.execution.progress import Progress
from embedgeom.jobs.graphs import ricci as ricci_job
from embedgeom.jobs.kernels.graphs.flow import flowed
from embedgeom.jobs.kernels.transport import ricci
from embedgeom.study.loading import load_study
from support.graphs import all_paths, from_networkx, pot_curvature
from support.vectors import ignore_notes

pytestmark = ignore_notes


@pytest.fixture
def cells(monkeypatch):
    """For each block that is solved, its edges times the room that its largest problem needs."""
    counts, largest_problem = [], ricci._largest_problem

    def counting(arcs, owned, most_far):
        side, most_cells = largest_problem(arcs, owned, most_far)
        counts.append(len(owned.arcs) * most_cells)
        return side, most_cells

    monkeypatch.setattr(ricci, "_largest_problem", counting)
    return counts


def half_identical(n, width=64):
    rows = np.random.default_rng(0).normal(size=(n, 4)) @ np.eye(4, width) + 0.1
    copied = rows.copy()
    copied[::2] = rows[0]
    return rows, copied


def wheel(n):
    rim = np.arange(1, n)
    half = coo_array(
        (np.ones(2 * n - 2), (np.r_[0 * rim, rim], np.r_[rim, np.roll(rim, 1)])), (n, n)
    )
    return half + half.T


@pytest.mark.parametrize("n", [500, 2000])
def test_identical_rows_cost_no_more_than_distinct_ones(cells, n):
    totals = []
    for rows in half_identical(n):
        cells.clear()
        embedgeom.ricci_flow(rows, steps=3)
        totals.append(sum(cells))
    assert 0 < totals[1] <= 2 * totals[0]


def test_the_flow_of_identical_rows_matches_pot():
    rows, options = half_identical(60)[1], {"k_min": 4, "k_max": 6}
    graph = from_networkx(embedgeom.neighbor_graph(rows, **options))
    for _ in range(3):
        cost = (1 - pot_curvature(graph)) * all_paths(graph)[graph.source, graph.target]
        graph = graph.with_lengths(flowed(graph.length, cost))
    found = embedgeom.ricci_flow(rows, steps=3, **options).edges(data="flow_length")
    np.testing.assert_allclose([length for *_, length in found], graph.length, rtol=1e-9)


def test_a_wheels_spokes_have_their_known_curvature_at_a_cost_linear_in_the_edges(cells):
    totals = []
    for n in (5000, 50_000):
        cells.clear()
        spokes = embedgeom.ollivier_ricci(wheel(n)).query("source == 0").ricci
        # A third of the mass moves one hop, and nearly half of it two.
        np.testing.assert_allclose(spokes, np.full(n - 1, 4 / (n - 1) - 1 / 3), rtol=1e-12)
        totals.append(sum(cells))
    assert 0 < totals[1] < 11 * totals[0]


def test_progress_moves_through_the_curvatures_of_a_heavy_graph(monkeypatch):
    class Recorder(Progress):
        def update(self, activity, share_done):
            seen.append((activity, share_done))

    # Too few edges to split, but as heavy as a graph with a thousand times the cells.
    monkeypatch.setattr(ricci_job, "_CELLS_A_BLOCK", ricci_job._CELLS_A_BLOCK // 1000)
    seen, study = [], load_study({"x": nx.gnm_random_graph(80, 1200, seed=0)}, {"jobs": ["ricci"]})
    run_study(study, Hardware("cpu"), Recorder())
    shares = [share for activity, share in seen if activity == "ricci x"]
    assert shares == sorted(shares)
    assert np.diff(shares).max() < (shares[-1] - shares[0]) / 2
