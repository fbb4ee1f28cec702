import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from support.graphs import run_spaces

GRAPH_JOBS = ["features", "heat", "rsa", "agreement"]


@pytest.mark.parametrize("kind", ["vectors", "distance"])
def test_a_shuffled_copy_agrees_in_everything(kind):
    rng = np.random.default_rng(0)
    # Whole numbers, so that ties abound and only the ids can break them.
    points = rng.integers(1, 5, (90, 4)) + 3 * np.eye(4)[np.arange(90) % 3]
    items = pd.DataFrame({"item": [f"i{row}" for row in range(90)], "group": np.arange(90) % 3})
    order = rng.permutation(90)

    def space(rows):
        values = points[rows]
        source = values if kind == "vectors" else np.abs(values[:, None] - values).sum(axis=2)
        return {"source": source, "kind": kind, "items": items.iloc[rows].reset_index(drop=True)}

    results = run_spaces({"a": space(np.arange(90)), "b": space(order)}, GRAPH_JOBS)
    pair = results.table("pairs").iloc[0]
    ones = ["rsa_direct", "rsa_geodesic", "rsa_curvature", "node_curvature_r", "community_ari"]
    assert pair[ones].tolist() == pytest.approx([1] * 5)
    assert pair[["heat", "curvature_kl", "shared_features"]].tolist() == [0, 0, 1]
    a, b = (edges.drop(columns="space") for _, edges in results.table("edges").groupby("space"))
    np.testing.assert_array_equal(a, b)


def test_graphs_are_built_on_the_shared_units_alone():
    points = np.random.default_rng(0).normal(size=(100, 5))
    items = pd.DataFrame({"item": [f"i{row}" for row in range(100)]})
    spaces = {
        "all": {"source": points, "items": items},
        "some": {"source": points[:60], "items": items[:60]},
    }
    pair = run_spaces(spaces, GRAPH_JOBS).table("pairs").iloc[0]
    assert (pair.n_units, pair.heat, pair.community_ari) == (60, 0, 1)
    assert pd.isna(pair.shared_features)


def test_still_and_moving_faces_agree_as_their_own_tables_say(data):
    spaces = {
        view: {"source": data / "facesim3d" / f"similarity_{view}.csv", "kind": "similarity"}
        for view in ("2d", "3d")
    }
    results = run_spaces(spaces, GRAPH_JOBS)
    pair, points = results.table("pairs").iloc[0], results.table("points")
    curvature, community = (
        points.pivot(index="item", columns="space", values=name) for name in ("ricci", "community")
    )
    assert pair.node_curvature_r == pytest.approx(curvature["2d"].corr(curvature["3d"]))
    assert pair.community_ari == pytest.approx(adjusted_rand_score(*community.to_numpy().T))
    assert min(pair.curvature_kl, pair.curvature_kl_reverse, pair.heat) > 0


def test_brains_and_behaviour_share_animacy_and_an_early_model_is_farther(data):
    folder = data / "kriegeskorte92"
    items = [folder / "labels.csv", folder / "categories.csv"]
    spaces = {
        name: {"source": folder / f"{name}.npy", "kind": "distance", "items": items}
        for name in ("human_it", "monkey_it", "behaviour", "model_v1", "model_category")
    }
    results = run_spaces(spaces, GRAPH_JOBS, pairs={"against": "human_it"})
    chosen = results.table("features").query("selected").groupby("space").feature.agg(set)
    assert all("animate" in chosen[name] for name in ("human_it", "monkey_it", "behaviour"))
    pairs = results.table("pairs").set_index("space_b")
    assert pairs.shared_features["behaviour"] == len(chosen["human_it"] & chosen["behaviour"])
    assert pairs.rsa_direct["monkey_it"] == pytest.approx(0.491, abs=5e-4)
    assert pairs.heat["monkey_it"] < pairs.heat["model_v1"]
