import runpy
import shutil

import embedgeom
from support.source import ROOT

EXAMPLES = ROOT / "examples"


def test_each_shape_is_nearest_its_squashed_copy():
    pairs = runpy.run_path(str(EXAMPLES / "torus_and_roll.py"))["pairs"]
    is_own = pairs.space_b == "squashed " + pairs.space_a
    assert pairs.heat[is_own].max() < 3 < 5 < pairs.heat[~is_own].min()


def test_the_aligned_model_is_nearer_the_human_judgments(tmp_path):
    for name in ("make_data.py", "study.toml"):
        shutil.copy(EXAMPLES / "human_and_models" / name, tmp_path)
    made = runpy.run_path(str(tmp_path / "make_data.py"))
    results = embedgeom.run(tmp_path / "study.toml")

    pairs = results.table("pairs").query("space_a == 'human'").set_index(["space_b", "variant"])
    aligned, original = pairs.loc["aligned"], pairs.loc["original"]
    assert len(aligned) == 5
    assert (aligned.heat < original.heat).all()
    assert (aligned.rsa_geodesic > original.rsa_geodesic).all()
    assert (aligned.community_ari > original.community_ari).all()

    features = results.table("features").query("selected and variant == 'default'")
    chosen = features.groupby("space").feature.agg(set)
    assert chosen["human"] == chosen["aligned"] == set(made["traits"])
    assert len(chosen["original"] & set(made["photograph"])) >= 3
