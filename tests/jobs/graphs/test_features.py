import networkx as nx
import numpy as np
import pytest
from scipy import stats

from embedgeom.api.graph_measures import features
from support.graphs import run_spaces


@pytest.fixture
def network():
    """Two cliques. `weak` differs between them with p = 0.04, too little among four tests."""
    barbell = nx.barbell_graph(6, 0)
    side, within = np.repeat([0, 1], 6), np.tile(np.arange(6.0), 2)
    columns = {
        "strong": within + 20 * side,
        "weak": within + 2.55 * side,
        "same": within,
        "similar": within + 0.1 * side,
        "constant": np.ones(12),
    }
    for name, values in columns.items():
        nx.set_node_attributes(barbell, dict(enumerate(values)), name)
    return barbell


def selected(table):
    return table.feature[table.selected].tolist()


def test_features_are_ranked_by_anova_over_the_communities(network):
    table = features(network)
    assert table.feature.tolist() == ["strong", "weak", "similar", "same", "constant"]
    expected = stats.f_oneway(np.arange(6), np.arange(6) + 2.55)
    assert table.loc[1, ["f", "p"]].tolist() == pytest.approx(tuple(expected))
    np.testing.assert_allclose(table.q[:4], stats.false_discovery_control(table.p[:4]))


def test_the_papers_preset_selects_by_raw_p(network):
    assert selected(features(network)) == ["strong"]
    assert selected(features(network, preset="paper")) == ["strong", "weak"]
    assert selected(features(network, preset="paper", top=1)) == ["strong"]


def test_without_features_there_is_a_note():
    results = run_spaces({"g": {"source": nx.barbell_graph(4, 0)}}, ["features"])
    assert results.table("features").empty
    assert results.table("notes").code.tolist() == ["no_features"]
