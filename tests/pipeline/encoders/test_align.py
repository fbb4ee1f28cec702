"""Alignment on simulated face trials and on the real THINGS trials."""

import sys

import numpy as np
import pandas as pd
import pytest

import embedgeom
from embedgeom.encoders.align import align
from embedgeom.encoders.trials import cosine_accuracy, noise_ceiling, split
from embedgeom.schemas.errors import InputError
from support.encoders import Space, needs, simulate_face_trials

torch = needs("torch")


@pytest.fixture(scope="module")
def simulated(data, tmp_path_factory):
    files = simulate_face_trials(data, tmp_path_factory.mktemp("simulated"))
    return tuple(map(str, files))


@pytest.fixture
def few_trials(simulated, tmp_path):
    pd.read_csv(simulated[0])[:200].to_csv(tmp_path / "few.csv", index=False)
    return str(tmp_path / "few.csv")


def against_humans(data, **spaces):
    """Each space's row of `pairs` with the human matrix."""
    matrix = str(data / "facesim3d" / "similarity_2d.csv")
    human = {"name": "human", "source": matrix, "kind": "similarity"}
    others = [{"name": name, "source": source} for name, source in spaces.items()]
    study = embedgeom.Study(
        space=[human, *others], jobs=["rsa", "heat"], pairs={"against": "human"}
    )
    return embedgeom.run(study).table("pairs").set_index("space_b")


def test_the_aligned_space_is_closer_to_the_human_one(data, simulated, to):
    triplets, features = simulated
    report = align(triplets, to, space=features, max_epochs=6)
    assert report.accuracy > report.unaligned_accuracy + 0.1
    assert report.n_train + report.n_validation + report.n_test == 20_000
    assert not report.converged
    pairs = against_humans(data, frozen=features, aligned=to)
    for measure in ("rsa_direct", "rsa_geodesic", "rsa_curvature"):
        assert pairs[measure]["aligned"] > pairs[measure]["frozen"] + 0.5
    assert pairs.heat["aligned"] < 0.7 * pairs.heat["frozen"]


def test_the_convolutional_head_learns_but_not_the_odd_ones_place(simulated, to):
    triplets, features = simulated
    faster = {"batch_size": 64, "learning_rate": 2e-3, "max_epochs": 4}
    report = align(triplets, to, space=features, head="conv", **faster)
    # No model can do much better than a half on these noisy trials.
    assert 0.4 < report.accuracy < 0.55


def test_without_a_space_each_item_learns_a_vector(data, simulated, to):
    labels = pd.read_csv(data / "facesim3d" / "labels.csv", index_col="item").label
    report = align(simulated[0], to, items=str(data / "facesim3d" / "labels.csv"), patience=2)
    assert (report.unaligned_accuracy, report.converged) == (None, True)
    space = Space.at(to)
    assert against_humans(data, free=to).rsa_direct["free"] > 0.75
    assert space.labels == labels[space.ids].tolist()


def test_items_that_only_held_out_trials_show_are_trained_too(tmp_path, to):
    rows = "".join(f"a{n},b{n},c{n},c{n}\n" * 10 for n in range(20))
    (tmp_path / "t.csv").write_text(f"item_a,item_b,item_c,odd\n{rows}")
    align(str(tmp_path / "t.csv"), to, learning_rate=0.01, max_epochs=1)
    space = Space.at(to)
    trials = [[space.ids.index(f"{name}{n}") for name in "abc"] for n in range(20)]
    assert cosine_accuracy(space.vectors, np.array(trials)) == 1


def test_real_trials(data, to):
    things = data / "things"
    frozen = {"space": str(things / "vice_embedding.npy"), "items": str(things / "labels.csv")}
    report = align(str(things / "triplets.csv"), to, **frozen, max_epochs=4)
    assert 0.58 < report.accuracy < report.noise_ceiling < 0.7
    assert report.unaligned_accuracy == pytest.approx(0.63, abs=0.02)
    assert report.n_repeated == report.n_test == pytest.approx(3000, rel=0.05)
    assert Space.at(to).vectors.shape == (report.n_items, 300) == (1854, 300)


def test_the_seed_alone_decides_and_the_features_units_do_not(simulated, few_trials, tmp_path, to):
    def vectors(features, seed):
        align(few_trials, to, space=features, seed=seed, max_epochs=2)
        return Space.at(to).vectors

    (pd.read_csv(simulated[1], index_col="item") * 1e4 + 1e6).to_csv(tmp_path / "scaled.csv")
    first = vectors(simulated[1], 0)
    np.testing.assert_allclose(vectors(str(tmp_path / "scaled.csv"), 0), first, atol=1e-5)
    assert not np.allclose(vectors(simulated[1], 1), first, atol=1e-3)


def test_the_convolutions_are_torchs():
    from embedgeom.encoders.heads import ConvHead

    signal, shapes = torch.randn(4, 1, 6, 300), []
    for layer in ConvHead().layers[::2]:
        torch.nn.init.normal_(layer.bias)
        expected = torch.nn.Conv2d.forward(layer, signal)
        torch.testing.assert_close(layer(signal), expected)
        signal = expected
        shapes.append(signal.shape[1:])
    assert shapes == [(2, 3, 251), (1, 1, 152), (1, 1, 53), (1, 1, 3)]


def test_repeats_of_a_triplet_stay_on_one_side():
    triplets = np.arange(300).reshape(100, 3)
    sides = split(np.concatenate([triplets, triplets[:, ::-1], triplets]), seed=0)
    assert [len(side) for side in sides] == [210, 45, 45]
    assert sum(len(np.unique(side)) for side in sides) == 300


def test_noise_ceiling_and_ties():
    trials = np.array([[0, 1, 2], [1, 0, 2], [0, 1, 2], [2, 1, 0], [3, 4, 5]])
    assert noise_ceiling(trials) == (0.75, 4)
    assert noise_ceiling(trials[3:]) == (None, 0)
    assert cosine_accuracy(np.ones((6, 2)), trials) == pytest.approx(1 / 3)


def test_mistakes(simulated, few_trials, tmp_path, to, monkeypatch):
    features = pd.read_csv(simulated[1], index_col="item")
    np.save(tmp_path / "bare.npy", features)
    features.drop("Head7").to_csv(tmp_path / "short.csv")
    features.loc["Head9", "f3"] = np.inf
    features.to_csv(tmp_path / "infinite.csv")
    for options, message in [
        ({"space": str(tmp_path / "bare.npy")}, r"bare\.npy has no ids.*--items"),
        ({"space": str(tmp_path / "short.csv")}, r"short\.csv lacks 1 of .*: Head7\."),
        ({"space": str(tmp_path / "infinite.csv")}, r"infinity in 1 rows: Head9\."),
        ({"head": "cnv"}, "Did you mean 'conv'"),
        ({"max_epochs": 0}, "must be above 0"),
        ({"learning_rate": 1e30}, "diverged"),
    ]:
        with pytest.raises(InputError, match=message):
            align(few_trials, to, **options)

    pd.read_csv(few_trials)[:5].to_csv(few_trials, index=False)
    with pytest.raises(InputError, match="5 different triplets"):
        align(few_trials, to)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match=r'align needs torch.*pip install "\.\[torch\]"'):
        align(few_trials, to)
