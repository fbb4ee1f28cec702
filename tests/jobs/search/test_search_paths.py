"""Each route through the exact search gives the float64 brute force's answer."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import embedgeom
from embedgeom.api.one_call import session
from embedgeom.execution.worker import Resources
from embedgeom.jobs import search
from embedgeom.jobs.kernels.search import candidates as search_candidates
from embedgeom.jobs.kernels.search import exact as search_exact
from embedgeom.jobs.kernels.search import tiles as search_tiles
from embedgeom.jobs.kernels.simd import integer_products
from embedgeom.jobs.search import growth as search_growth
from embedgeom.jobs.search import panels as search_panels
from embedgeom.jobs.search import ranking as search_ranking


def brute_force(x, k):
    distances = cdist(x, x)
    np.fill_diagonal(distances, np.inf)
    return np.argsort(distances, kind="stable")[:, :k]


@pytest.fixture(params=["float32", "int16"])
def products(request, monkeypatch):
    if request.param == "float32":
        monkeypatch.setattr(integer_products, "is_suitable", lambda width: False)
    elif not integer_products.is_suitable(8):
        pytest.skip("needs a processor with AVX2 or VNNI")


@pytest.mark.parametrize("width", [1, 7, 64, 1024, 1025, 2500, 8192])
def test_no_score_exceeds_its_squared_distance(products, width):
    rng = np.random.default_rng(width)
    x = rng.normal(size=(150, width)) * 10.0 ** rng.uniform(-6, 0, (150, 1))
    x[:20, 0] += 3
    x[20:40] = x[:20] + 1e-7 * rng.normal(size=(20, width))
    rows, scale = np.arange(150), search_tiles.unit_scale(np.abs(x).max())
    panel = search_tiles.empty_panel(rows, width)
    for first in (0, 75):
        search_tiles.fill_panel(panel, first, x, rows[first:][:75], x.mean(axis=0), scale)
    lists = search_candidates.empty_candidates(150, 149)
    search_candidates.scan(panel, panel, lists, lists)

    assert (lists.counts == 149).all()
    squares = np.take_along_axis(cdist(x, x) * scale, lists.rows[:, :149], axis=1) ** 2
    assert (lists.scores[:, :149] <= squares).all()
    assert (lists.scores[:, :149] > squares - 0.03 * squares.max()).all()


@pytest.mark.parametrize("chunk_rows", [None, 900])
def test_both_kinds_of_product_find_the_same_neighbours(products, chunk_rows):
    x = np.random.default_rng(0).normal(size=(1700, 33))
    assert (embedgeom.knn(x, 20, chunk_rows=chunk_rows)[1] == brute_force(x, 20)).all()


def test_tight_clumps_are_settled_without_searching_the_whole_space(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6, 20))[rng.integers(6, size=1500)] + 1e-5 * rng.normal(size=(1500, 20))
    left_over, search_again = [], search_ranking.search_again

    def counting(context, space, rows, chosen, *rest):
        left_over.append(chosen.sum())
        search_again(context, space, rows, chosen, *rest)

    monkeypatch.setattr(search_ranking, "search_again", counting)
    assert (embedgeom.knn(x, 10)[1] == brute_force(x, 10)).all()
    assert sum(left_over) < 50


def searched_after(x, old_rows, k, **options):
    """The lists of `x`, from a search that can build on one of `x[old_rows]`."""
    options = {"normalize": "none", "name": "x", **options}
    with (
        session("neighbors", {"old": x[old_rows]}, options) as first,
        session("neighbors", {"new": x}, options) as second,
    ):
        first.compute(lambda: search.nearest(first.spaces[0], k + 3))
        second.engine.store = first.engine.store
        near = second.compute(lambda: search.nearest(second.spaces[0], k))
        return second.read(near.distances), second.read(near.indices)


GROWING = {
    "noise": lambda rng: rng.normal(size=(700, 17)).astype(np.float32),
    "ties and copies": lambda rng: rng.integers(3, size=(700, 4)).astype(float),
    "tight": lambda rng: np.eye(3)[rng.integers(3, size=700)] + 1e-7 * rng.normal(size=(700, 3)),
    "huge": lambda rng: 1e200 * rng.normal(size=(700, 5)),
    "tiny": lambda rng: 1e-200 * rng.normal(size=(700, 5)),
}


@pytest.mark.parametrize("shape", GROWING)
@pytest.mark.parametrize(("n_new", "chunk_rows"), [(1, None), (40, 300), (340, None), (340, 130)])
@pytest.mark.parametrize("is_at_end", [True, False], ids=["appended", "interleaved"])
def test_growth_equals_a_fresh_search(products, monkeypatch, shape, n_new, chunk_rows, is_at_end):
    rng = np.random.default_rng(n_new)
    x = GROWING[shape](rng)
    old = np.arange(700 - n_new) if is_at_end else np.sort(rng.permutation(700)[n_new:])
    added, grow = [], search_growth.grow
    monkeypatch.setattr(search_growth, "grow", lambda *a: added.append(len(a[2].added)) or grow(*a))
    monkeypatch.setattr(search_growth, "_LARGEST_PIECE", 250)
    distances, indices = searched_after(x, old, 12, chunk_rows=chunk_rows)
    size = np.abs(x).max() if shape in ("huge", "tiny") else 1
    assert added == [n_new]
    np.testing.assert_array_equal(indices, brute_force(x / size, 12))
    np.testing.assert_allclose(distances, embedgeom.knn(x, 12)[0], rtol=1e-14)


@pytest.mark.parametrize("shape", GROWING)
@pytest.mark.parametrize(("n", "width", "k"), [(700, 8, 5), (513, 3, 5), (640, 1, 2), (100, 2, 1)])
def test_a_tree_finds_the_same_neighbours(monkeypatch, shape, n, width, k):
    x = GROWING[shape](np.random.default_rng(n))[:n, :width]
    monkeypatch.setattr(search_panels, "search", None)
    indices = embedgeom.knn(x, k, chunk_rows=300)[1]
    size = 2.0 ** {"huge": 664, "tiny": -664}.get(shape, 0)
    np.testing.assert_array_equal(indices, brute_force(x / size, k))


def test_rows_with_many_copies_list_the_first_ones_without_a_search(monkeypatch):
    x = np.eye(12)[np.random.default_rng(0).integers(5, size=600)]
    monkeypatch.setattr(search_exact, "search_vectors", None)
    assert (embedgeom.knn(x, 30)[1] == brute_force(x, 30)).all()


def test_a_very_long_list_is_in_order():
    x = np.random.default_rng(0).integers(9, size=(800, 3))
    assert (embedgeom.knn(x, 700)[1] == brute_force(x, 700)).all()


def test_a_space_that_is_half_copies_has_the_dimension_of_its_originals():
    x = np.random.default_rng(0).normal(size=(400, 6))
    doubled = np.repeat(x, 2, axis=0)
    assert embedgeom.dimension(doubled).id_mle == pytest.approx(embedgeom.dimension(x).id_mle)


@pytest.mark.filterwarnings("ignore::embedgeom.MeasureWarning")
def test_a_space_too_large_to_keep_in_memory_gives_the_same_results(monkeypatch):
    x = np.random.default_rng(0).normal(size=(900, 12))
    x[800:] = x[:100]
    expected = embedgeom.curvature(x, method="pointwise", m=3).points
    monkeypatch.setattr(Resources, "resident_memory", 1000)
    monkeypatch.setattr(Resources, "shard_memory", 400_000)
    assert (embedgeom.knn(x, 20)[1] == brute_force(x, 20)).all()
    found = embedgeom.curvature(x, method="pointwise", m=3).points
    np.testing.assert_allclose(found.mean_curvature, expected.mean_curvature, rtol=1e-6)
