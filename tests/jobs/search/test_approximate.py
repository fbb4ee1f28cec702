"""The approximate search lists exactly the nearest rows that share a cell, and meets its aim."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import embedgeom
from embedgeom.api.one_call import session
from embedgeom.execution.worker import Resources
from embedgeom.jobs import duplicates, search
from embedgeom.jobs.kernels.rows import find_in_order, fingerprints
from embedgeom.jobs.search import approximate, cells, shuffle
from embedgeom.storage.store import MemoryStore
from support.vectors import brute_force, ignore_notes

pytest_plugins = ["support.devices"]

APPROXIMATE = {"method": "approximate"}


@pytest.fixture(autouse=True)
def small_cells(monkeypatch):
    """So that a few thousand rows have two levels of cells, and repay them."""
    monkeypatch.setattr(cells, "ROWS_A_CELL", 32)
    monkeypatch.setattr(cells, "_SAMPLED_A_CELL", 8)
    monkeypatch.setattr(cells, "_CELLS_A_COARSE_CELL", 5)
    monkeypatch.setattr(approximate, "_COST_OF_A_ROW", 0)
    monkeypatch.setattr(approximate, "_COST_OF_A_CELL", 0)
    monkeypatch.setattr(approximate, "_IMBALANCE", 0.1)


@pytest.fixture
def no_exact_search(monkeypatch):
    monkeypatch.setattr(search, "search_rounds", None)


@pytest.fixture
def joined(monkeypatch):
    """Each row's cells in the last search, by the bytes of its values."""
    seen, join = {}, cells.join

    def watched(context, space, found, values, *counts):
        own = join(context, space, found, values, *counts)
        seen.update(zip(map(bytes, values), own.copy(), strict=True))
        return own

    monkeypatch.setattr(cells, "join", watched)
    return lambda x: np.array([seen[bytes(row)] for row in x])


def sharing(joined):
    is_member = np.zeros((len(joined), joined.max() + 2), np.float32)
    np.put_along_axis(is_member, joined, 1, axis=1)
    return is_member[:, :-1] @ is_member[:, :-1].T > 0


def nearest_allowed(x, is_allowed, k):
    """By brute force. A row that is allowed fewer than k gets its true nearest."""
    distances = cdist(x, x)
    distances[~is_allowed & (is_allowed.sum(axis=1, keepdims=True) > k)] = np.inf
    np.fill_diagonal(distances, np.inf)
    return np.argsort(distances, kind="stable")[:, :k]


def recall_of(indices, x):
    true = brute_force(x, indices.shape[1])[1]
    return (indices[:, :, None] == true[:, None]).any(axis=2).mean()


def with_copies(rng, n):
    x = rng.normal(size=(n, 5))
    x[rng.permutation(n)[: n // 2]] = x[rng.integers(3, size=n // 2)]
    return x


SHAPES = {
    "noise": lambda rng, n: rng.normal(size=(n, 12)).astype(np.float32),
    "ties": lambda rng, n: rng.integers(3, size=(n, 6)) + 0.0,
    "copies": with_copies,
    "tight": lambda rng, n: np.eye(3)[rng.integers(3, size=n)] + 1e-9 * rng.normal(size=(n, 3)),
    "huge": lambda rng, n: 2.0**600 * rng.normal(size=(n, 5)),
}


def measurable(x):
    return x / 2.0 ** np.frexp(np.abs(x).max())[1]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("probes", "k"), [(1, 30), (3, 8)])
def test_a_list_holds_the_nearest_rows_that_share_a_cell(joined, shape, probes, k):
    x = SHAPES[shape](np.random.default_rng(probes), 1500)
    distances, indices = embedgeom.knn(x, k, probes=probes, chunk_rows=400, **APPROXIMATE)
    np.testing.assert_array_equal(indices, nearest_allowed(measurable(x), sharing(joined(x)), k))
    true = np.take_along_axis(cdist(measurable(x), measurable(x)), indices, axis=1)
    np.testing.assert_allclose(distances * (measurable(x).max() / x.max()), true, rtol=1e-12)


@pytest.mark.parametrize("shape", ["noise", "copies"])
def test_shards_do_not_change_the_result(monkeypatch, shape):
    x = SHAPES[shape](np.random.default_rng(0), 1500)
    expected = embedgeom.knn(x, 8, probes=3, **APPROXIMATE)
    # Several passes each way, and single cells that are too large for a shard.
    monkeypatch.setattr(shuffle, "_MOST_BINS", 4)
    monkeypatch.setattr(Resources, "shard_memory", 100_000)
    monkeypatch.setattr(approximate, "_LARGEST_BIN", 60_000)
    passes, pass_on = [], shuffle._pass_on
    monkeypatch.setattr(shuffle, "_pass_on", lambda *a: passes.append(a[2]) or pass_on(*a))
    np.testing.assert_array_equal(embedgeom.knn(x, 8, probes=3, **APPROXIMATE), expected)
    assert set(passes) == {1, 3}


@pytest.mark.parametrize("shape", ["noise", "tight"])
def test_a_gpu_finds_the_same_lists(gpu, shape):
    x, options = SHAPES[shape](np.random.default_rng(0), 300), {"probes": 2, **APPROXIMATE}
    on_gpu, on_cpu = (embedgeom.knn(x, 5, device=device, **options) for device in ("gpu", "cpu"))
    np.testing.assert_array_equal(on_gpu[1], on_cpu[1])
    np.testing.assert_allclose(on_gpu[0], on_cpu[0], rtol=1e-14)


@pytest.mark.usefixtures("no_exact_search")
@pytest.mark.parametrize(("aim", "ceiling"), [(0.6, 0.8), (0.95, 0.99)])
def test_it_widens_until_the_recall_is_met_and_little_further(aim, ceiling):
    x = SHAPES["noise"](np.random.default_rng(0), 3000)
    assert aim <= recall_of(embedgeom.knn(x, 15, recall=aim, **APPROXIMATE)[1], x) < ceiling


def test_a_recall_that_cells_reach_too_slowly_gets_the_exact_search(monkeypatch):
    monkeypatch.setattr(approximate, "_IMBALANCE", 1)
    x = np.random.default_rng(0).normal(size=(1000, 60))
    assert recall_of(embedgeom.knn(x, 10, **APPROXIMATE)[1], x) == 1


@pytest.mark.parametrize("n", [2, 3, 40])
def test_a_space_smaller_than_its_cells_is_searched_whole(n):
    x = np.random.default_rng(n).normal(size=(n, 3))
    assert recall_of(embedgeom.knn(x, n - 1, probes=32, chunk_rows=7, **APPROXIMATE)[1], x) == 1


def test_recall_is_measured_and_a_low_one_is_noted():
    x, options = np.random.default_rng(0).normal(size=(1000, 24)), {"probes": 1, **APPROXIMATE}
    recall = recall_of(embedgeom.knn(x, 20, **options)[1], x)
    study = {"jobs": ["neighbors"], "normalize": "none", "device": "cpu"}
    results = embedgeom.run({"a": x}, settings={"neighbors": options}, **study)
    assert recall < 0.9
    assert results.table("spaces").neighbors_recall[0] == pytest.approx(recall)
    assert results.table("notes").code.tolist() == ["low_recall"]
    assert embedgeom.run({"a": x}, **study).table("spaces").neighbors_recall.isna().all()


@pytest.mark.usefixtures("no_exact_search")
def test_many_duplicates_do_not_make_it_exact():
    x = np.random.default_rng(0).normal(size=(800, 4))
    found = embedgeom.dimension(x.repeat(2, axis=0), neighbors=APPROXIMATE)
    assert found.id_mle == pytest.approx(embedgeom.dimension(x, neighbors=APPROXIMATE).id_mle)


def searched_in_turn(spaces, k, options):
    """The lists of each space, from searches that can build on the one before."""
    store, found = MemoryStore(), []
    for x, own in zip(spaces, options, strict=True):
        with session("neighbors", {"x": x}, {"normalize": "none", **APPROXIMATE, **own}) as active:
            active.engine.store = store
            near = active.compute(lambda active=active: search.nearest(active.spaces[0], k))
            found.append(active.read(near.indices))
    return found


@pytest.mark.parametrize("shape", ["noise", "copies", "ties"])
def test_a_grown_space_keeps_its_old_lists_and_adds_the_pairs_with_a_new_row(joined, shape):
    rng = np.random.default_rng(0)
    x, is_old = SHAPES[shape](rng, 1500), rng.random(1500) < 0.8
    # A new row that stood just before an old copy of itself would be taken for it.
    hashes = fingerprints(x)[0]
    is_old = np.isin(np.arange(1500), find_in_order(hashes[is_old], hashes))
    before, after = searched_in_turn([x[is_old], x], 6, [{"probes": 2}] * 2)
    is_allowed, old = sharing(joined(x)) & ~np.outer(is_old, is_old), np.flatnonzero(is_old)
    is_allowed[old[:, None], old[before]] = True
    is_allowed[old, old] = True
    np.testing.assert_array_equal(after, nearest_allowed(x, is_allowed, 6))


def test_lists_made_for_another_aim_are_not_built_on():
    x = SHAPES["noise"](np.random.default_rng(0), 1000)
    after = searched_in_turn([x[:990], x], 6, [{"probes": 1}, {"probes": 4}])[1]
    np.testing.assert_array_equal(after, embedgeom.knn(x, 6, probes=4, **APPROXIMATE)[1])


@ignore_notes
def test_jobs_that_read_neighbours_give_nearly_their_exact_values(monkeypatch):
    rng = np.random.default_rng(0)
    x = np.tanh(rng.normal(size=(500, 4)) @ rng.normal(size=(4, 12)) / 2)
    x[:20] = x[20:40]
    spaces = {"a": x, "b": x + 0.02 * rng.normal(size=x.shape)}
    jobs = ["neighbors", "dimension", "health", "spectrum", "ricci", "mutual_knn"]
    expected = embedgeom.run(spaces, jobs=jobs, device="cpu")
    monkeypatch.setattr(search, "search_rounds", None)
    found = embedgeom.run(spaces, jobs=jobs, device="cpu", settings={"neighbors": APPROXIMATE})

    assert found.table("spaces").n_duplicates.tolist() == [20, 0]
    assert found.table("spaces").neighbors_recall.between(0.95, 1).all()
    for table in ("spaces", "pairs"):
        own = expected.table(table).select_dtypes("number").dropna(axis=1).astype(float)
        np.testing.assert_allclose(found.table(table)[own.columns].astype(float), own, 0.1, 0.02)


@pytest.mark.usefixtures("no_exact_search")
def test_lists_full_of_copies_are_not_all_searched_again(monkeypatch):
    x = np.random.default_rng(0).normal(size=(1500, 24))
    x[:100] = 0  # Near to every row, and too few to call for a new search by their number.
    mended, search_again = [], duplicates.search_again
    monkeypatch.setattr(duplicates, "_MOST_MENDED", 200)
    monkeypatch.setattr(
        duplicates, "search_again", lambda *a: mended.append(len(a[2])) or search_again(*a)
    )
    with session("neighbors", {"x": x}, {"normalize": "none", "recall": 0.8, **APPROXIMATE}) as run:
        grouped = run.compute(lambda: duplicates.groups(run.spaces[0]))
        distinct = run.compute(lambda: duplicates.distinct(run.spaces[0], 10))
        indices, tolerance = run.read(distinct.neighbors.indices), run.spaces[0].duplicate_tolerance

    spacing = np.median(brute_force(x[99:], 10)[0][:, -1])
    assert sum(mended) == 200
    assert grouped.threshold == pytest.approx(tolerance * spacing, rel=0.03)
    assert recall_of(indices, x[99:]) >= 0.8
