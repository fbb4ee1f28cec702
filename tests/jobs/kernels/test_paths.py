import networkx as nx
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from embedgeom.jobs.kernels.graphs.graph import adjacency
from embedgeom.jobs.kernels.graphs.paths import path_lengths
from support.graphs import all_paths, from_networkx


@given(n=st.integers(1, 70), spread=st.sampled_from([0, 1, 6]), seed=st.integers(0, 2**31))
def test_path_lengths_match_dijkstra(n, spread, seed):
    rng = np.random.default_rng(seed)
    graph = from_networkx(nx.gnm_random_graph(n, 3 * n // 2, seed))
    graph = graph.with_lengths(10 ** rng.uniform(0, spread, len(graph.source)))
    sources = rng.integers(0, n, rng.integers(1, 30))
    found = path_lengths(adjacency(graph), sources)
    np.testing.assert_allclose(found, all_paths(graph)[sources], rtol=1e-14)
