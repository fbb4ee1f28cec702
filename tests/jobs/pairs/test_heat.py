import networkx as nx
import pytest
from scipy.special import expit

from embedgeom.api.graph_measures import heat
from embedgeom.api.one_call import MeasureWarning
from support.graphs import run_spaces, torus_and_roll


def test_shapes_are_nearer_their_own_sigmoids_than_each_other():
    torus, roll = torus_and_roll()
    shapes = {"torus": torus, "torus_s": expit(torus), "roll": roll, "roll_s": expit(roll)}
    spaces = {name: {"source": points, "normalize": "none"} for name, points in shapes.items()}
    found = run_spaces(spaces, ["heat"]).table("pairs").set_index(["space_a", "space_b"]).heat
    own = [("torus", "torus_s"), ("roll", "roll_s")]
    assert found[own].tolist() == pytest.approx([2.95, 2.75], abs=0.01)
    across = found.drop(own)
    assert (across.min(), across.max()) == pytest.approx((5.4, 6.9), abs=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_an_estimate_is_within_three_standard_errors(seed):
    shapes = torus_and_roll()
    exact = heat(*shapes, normalize="none")
    estimate = heat(*shapes, normalize="none", exact_units=0, seed=seed)
    assert exact.heat_se == 0
    assert abs(estimate.heat - exact.heat) < 3 * estimate.heat_se < 0.25 * exact.heat


def test_an_estimate_does_not_depend_on_the_shards():
    shapes = [points[:60] for points in torus_and_roll()]
    whole, split = (heat(*shapes, exact_units=0, chunk_rows=rows) for rows in (None, 5))
    assert split.values == pytest.approx(whole.values, rel=1e-9)


@pytest.mark.parametrize("exact_units", [3000, 0])
def test_a_peak_at_the_last_time_counts_components_and_says_so(exact_units):
    ring = nx.ring_of_cliques(4, 5)
    cliques = nx.disjoint_union_all([nx.complete_graph(5)] * 4)
    with pytest.warns(MeasureWarning, match="counts components"):
        found = heat(cliques, ring, exact_units=exact_units)
    assert found.heat_time == 100
    assert found.heat == pytest.approx(4 - 1, abs=3 * found.heat_se + 1e-3)
