import networkx as nx
import numpy as np
import ot
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import embedgeom
from support.vectors import ignore_notes, rotated, unit, views

pytest_plugins = ["support.devices"]
pytestmark = ignore_notes


def costs(rows):
    return cdist(rows, rows, "cosine")


@pytest.mark.parametrize(("epsilon", "widths"), [("auto", (5, 8)), (0.05, (5, 8)), (0.05, (6, 90))])
def test_it_equals_pot(epsilon, widths):
    x, y = views(50, widths)
    a, b = costs(x), costs(y)
    weight = 0.1 * a.std() * b.std() if epsilon == "auto" else epsilon
    loss = ot.gromov.entropic_gromov_wasserstein2(a, b, epsilon=weight, tol=1e-10)
    found = embedgeom.gw(x, y, epsilon=epsilon)
    assert found.gw == pytest.approx(np.sqrt(loss), rel=1e-3)
    assert found.gw_converged
    independent = np.mean(a**2) + np.mean(b**2) - 2 * a.mean() * b.mean()
    assert found.gw_independent == pytest.approx(np.sqrt(independent))


@pytest.mark.parametrize("cost", ["cosine", "own"])
def test_the_light_axes_of_wide_spaces_count(device, cost):
    rng = np.random.default_rng(0)
    x, y = (
        rng.normal(size=(n, w)) / np.arange(1, w + 1) ** 0.6 for n, w in [(110, 70), (100, 150)]
    )
    x, y = unit(x), unit(y)
    a, b = (cdist(rows, rows, "cosine" if cost == "cosine" else "euclidean") for rows in (x, y))
    weight = 0.3 * a.std() * b.std()
    loss = ot.gromov.entropic_gromov_wasserstein2(a, b, epsilon=weight, tol=1e-10, warmstart=True)
    found = embedgeom.gw(x, y, cost=cost, epsilon=weight, match="none", device=device)
    assert found.gw == pytest.approx(np.sqrt(loss), rel=2e-6)
    assert found.gw < 0.9 * found.gw_independent


@pytest.mark.parametrize("epsilon", [1, 0.1, 0.01, 1e-3, 1e-4])
def test_no_epsilon_gives_a_false_zero(epsilon):
    x, y = views(40, [5, 8])
    found = embedgeom.gw(x, y, epsilon=epsilon)
    # No coupling with the right marginals beats the best pairing of the sorted costs.
    floor = np.sqrt(np.mean((np.sort(costs(x), None) - np.sort(costs(y), None)) ** 2))
    if np.isnan(found.gw):
        assert epsilon < 1e-3, "only the smallest may be given up on"
        assert not found.gw_converged
    else:
        assert 0 < floor <= found.gw <= found.gw_independent + 1e-9


def test_it_needs_no_pairing_of_the_rows():
    x, y = views(40, [5, 8])
    shuffled = rotated(np.random.default_rng(1).permutation(y))
    assert embedgeom.gw(x, shuffled).gw == pytest.approx(embedgeom.gw(x, y).gw, rel=1e-4)


def test_a_coupling_that_stays_at_its_start_gets_a_note():
    with pytest.warns(embedgeom.MeasureWarning, match="never left its start"):
        embedgeom.gw(*views(40, [5, 8]), epsilon=100)


def test_samples_follow_the_seed_and_have_a_spread():
    x, y = views(90, [5, 8])
    first, again, other = (embedgeom.gw(x, y, max_units=30, seed=seed) for seed in (0, 0, 1))
    assert first.gw == again.gw != other.gw
    assert first.gw_sd > 0


def test_face_centroids_are_nearest_themselves(data):
    rows = unit(np.load(data / "lfw_facenet/embeddings.npy"))
    labels = pd.read_csv(data / "lfw_facenet/labels.csv").label
    centroids = unit(pd.DataFrame(rows).groupby(labels).mean())
    noise = np.random.default_rng(0).normal(size=centroids.shape)
    assert len(centroids) == 353
    assert embedgeom.gw(centroids, centroids).gw == pytest.approx(0.001, abs=0.001)
    assert embedgeom.gw(centroids, centroids + 0.02 * noise).gw == pytest.approx(0.03, abs=0.007)
    assert embedgeom.gw(centroids, noise).gw == pytest.approx(0.15, abs=0.01)
    # The paper's epsilon gets the order wrong.
    own, unrelated = (embedgeom.gw(centroids, y, preset="paper").gw for y in (centroids, noise))
    assert (own, unrelated) == pytest.approx((0.215, 0.187), abs=0.002)


@pytest.mark.parametrize("seed", range(6))
def test_a_dozen_units_keep_their_marginals(seed):
    """Their coupling is nearly a permutation, where scaling rows and columns hardly moves it."""
    x, y = views(12, [40, 60], noise=2, seed=seed)
    assert embedgeom.gw(x, y).gw_converged


def mild_epsilon(a, b):
    """At the default, POT's kernel can underflow."""
    return 0.4 * a.std() * b.std()


def assert_equals_pot(found, a, b):
    options = {"epsilon": mild_epsilon(a, b), "tol": 1e-8, "warmstart": True, "log": True}
    coupling, log = ot.gromov.entropic_gromov_wasserstein(a, b, **options)
    assert found.gw_converged
    assert found.gw == pytest.approx(np.sqrt(log["gw_dist"]), rel=1e-3)
    np.testing.assert_allclose(found.coupling, coupling, atol=0.01 * coupling.max())
    np.testing.assert_allclose(found.coupling.sum(axis=1), 1 / len(a))
    np.testing.assert_allclose(found.coupling.sum(axis=0), 1 / len(b))


@pytest.mark.parametrize("sizes", [(31, 20), (20, 31)])
@pytest.mark.parametrize("case", ["cosine", "own", "matrices", "mixed"])
def test_spaces_of_two_sizes_equal_pot(device, case, sizes):
    x, y = (unit(view[:n]) for view, n in zip(views(40, [8, 5]), sizes, strict=True))
    a, b = cdist(x, x, "cityblock"), cdist(y, y)
    sources, options, expected = {
        "cosine": ((x, y), {}, (costs(x), costs(y))),
        "own": ((x, y), {"cost": "own"}, (cdist(x, x), b)),
        "matrices": ((a, b), {"kind": "distance"}, (a, b)),
        "mixed": ((x, b), {"kind": (None, "distance")}, (costs(x), b)),
    }[case]
    options |= {"match": "none", "device": device, "epsilon": mild_epsilon(*expected)}
    assert_equals_pot(embedgeom.gw(*sources, **options), *expected)


def test_geodesic_costs_are_shortest_paths_over_the_longest():
    x, y = views(40, [3, 4])
    options = {"k_min": 6, "k_max": 9, "lengths": "distance"}
    graphs = [embedgeom.neighbor_graph(rows, **options) for rows in (x, y[:30])]
    paths = [nx.floyd_warshall_numpy(graph, sorted(graph), "length") for graph in graphs]
    assert np.isinf(paths[1]).any()
    for table, graph in zip(paths, graphs, strict=True):
        mean_edge = graph.size("length") / graph.size()
        table[np.isinf(table)] = table[np.isfinite(table)].max() + mean_edge
    tables = [table / table.max() for table in paths]
    along = {"match": "none", "cost": "geodesic", "epsilon": mild_epsilon(*tables)}
    found = embedgeom.gw(x, y[:30], **along, **options)
    assert_equals_pot(found, *tables)
    given = embedgeom.gw(*graphs, key="length", **along)
    assert given.gw == pytest.approx(found.gw, rel=1e-4)
    with pytest.raises(embedgeom.InputError, match=r'needs gw.cost = "geodesic"'):
        embedgeom.gw(*graphs, match="none")


def test_where_no_path_leads_the_cost_is_one_edge_more_than_the_longest():
    pieces = nx.disjoint_union(nx.path_graph(4), nx.path_graph(2))
    a, b = np.minimum(nx.floyd_warshall_numpy(pieces), 4) / 4, 1 - np.eye(3)
    found = embedgeom.gw(pieces, nx.complete_graph(3), match="none", cost="geodesic")
    assert found.gw_independent == pytest.approx(np.sqrt(np.mean(np.subtract.outer(a, b) ** 2)))


def test_the_coupling_follows_each_source_s_own_order():
    (x,) = views(30, [5])
    order = np.random.default_rng(0).permutation(30)
    ids = [pd.DataFrame({"item": [f"{side}{row}" for row in range(30)]}) for side in "xy"]
    found = embedgeom.gw(x, rotated(x[order]), items=tuple(ids), match="none")
    assert found.coupling.argmax(axis=0).tolist() == order.tolist()
    assert found.units_y.tolist() == ids[1].item.tolist()


def test_only_a_space_above_max_units_is_sampled():
    x, y = views(60, [5, 8])
    found = embedgeom.gw(x, y[:20], match="none", max_units=30)
    assert found.gw_sd > 0
    assert found.units_y.tolist() == list(range(20))
    first = embedgeom.gw(x[found.units_x], y[:20], match="none")
    np.testing.assert_allclose(found.coupling, first.coupling)


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_a_matrix_s_units_change_the_distance_and_not_the_coupling(scale):
    a, b = map(costs, views(25, [5, 8]))
    plain, both = (embedgeom.gw(s * a, s * b, kind="distance") for s in (1, scale))
    assert both.gw / scale == pytest.approx(plain.gw)
    with pytest.warns(embedgeom.MeasureWarning, match="mostly measures their units"):
        one = embedgeom.gw(scale * a, b, kind="distance")
    np.testing.assert_allclose(one.coupling, plain.coupling, atol=1e-6)


def test_a_study_with_no_units_has_gw():
    x, y = views(40, [5, 8])
    results = embedgeom.run({"x": x, "y": y[:25]}, jobs=["gw", "cka"], settings={"match": "none"})
    assert results.table("pairs").gw[0] == embedgeom.gw(x, y[:25], match="none").gw
    assert results.table("notes").set_index("job").code.to_dict() == {"cka": "no_units"}


def test_a_matrix_of_cosine_distances_gives_what_its_vectors_do():
    x, y = views(40, [5, 8])
    found = embedgeom.gw(costs(x), costs(y), kind="distance")
    assert found.gw == pytest.approx(embedgeom.gw(x, y).gw, rel=1e-4)


def foscttm(coupling, y):
    """The share of cells that are nearer than the true match, once x is carried onto y."""
    distances = cdist(coupling @ y / coupling.sum(axis=1, keepdims=True), y)
    nearer = [(each < distances.diagonal()).sum() for each in (distances, distances.T)]
    return np.mean(nearer) / len(y) / (len(y) - 1)


def test_two_measurements_of_cells_are_aligned_without_their_pairing(data):
    x, y = (unit(np.load(data / f"snareseq/{name}.npy")) for name in ("atac", "rna"))
    order = np.random.default_rng(0).permutation(len(x))
    found = embedgeom.gw(x[order], y, match="none", cost="geodesic")
    assert foscttm(found.coupling[np.argsort(order)], y) <= 0.16


def test_scot_s_published_alignment(data):
    x, y = (unit(np.load(data / f"snareseq/{name}.npy")) for name in ("atac", "rna"))
    # Centred unit rows have the neighbours of the correlation distance.
    centred = (rows - rows.mean(axis=1, keepdims=True) for rows in (x, y))
    found = embedgeom.gw(*centred, cost="geodesic", k_min=109, k_max=109, epsilon=0.001)
    assert found.gw**2 == pytest.approx(0.03708, abs=5e-5)
    assert foscttm(found.coupling, y) == pytest.approx(0.1496, abs=2e-4)
