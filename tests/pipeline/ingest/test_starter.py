import tomllib

import numpy as np
import pytest

from embedgeom.ingest.starter import starter_study
from embedgeom.schemas.errors import InputError


def spaces_of(files):
    return {space.pop("name"): space for space in tomllib.loads(starter_study(files))["space"]}


def test_kinds_and_items_are_recognised(load, data):
    spaces = spaces_of(
        data / name
        for name in [
            "facesim3d/similarity_2d.csv",
            "facesim3d/labels.csv",
            "kriegeskorte92/human_it.npy",
            "kriegeskorte92/labels.csv",
            "kriegeskorte92/categories.csv",
            "graphs/karate/edges.csv",
            "graphs/karate/nodes.csv",
            "graphs/football/edges.csv",
            "graphs/football/nodes.csv",
            "mfeat/mor.npy",
        ]
    )
    assert {name: (s.get("kind"), len(s.get("items", []))) for name, s in spaces.items()} == {
        "similarity_2d": ("similarity", 1),
        "human_it": ("distance", 2),
        "karate": ("graph", 1),
        "football": ("graph", 1),
        "mor": (None, 0),
    }
    assert [load(**space).source.n_items for space in spaces.values()] == [100, 92, 34, 115, 2000]


def test_awkward_names_and_problems_stay_valid_toml(tmp_path, vectors):
    path = tmp_path / 'a "b"\\\n😀.npz'
    np.savez(path, train=vectors, test=vectors)
    assert spaces_of([path]) == {
        f"{path.stem}-{key}": {"source": str(path), "key": key} for key in ("train", "test")
    }
    np.savez(path, tokens=np.ones((3, 4, 5)))
    assert spaces_of([path]) == {path.stem: {"source": str(path)}}
    assert "To fix: " in starter_study([path])


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        starter_study([tmp_path / "gone.npy"])


def test_a_stack_of_matrices_is_recognised_and_tokens_are_not(tmp_path):
    tokens = np.random.default_rng(0).normal(size=(4, 9, 9))
    products = tokens @ tokens.swapaxes(1, 2)
    arrays = {"tokens": tokens, "alike": products, "apart": np.abs(products) * (1 - np.eye(9))}
    for name, array in arrays.items():
        np.save(tmp_path / f"{name}.npy", array)
    spaces = spaces_of(tmp_path / f"{name}.npy" for name in arrays)
    assert [space.get("kind") for space in spaces.values()] == [None, "similarity", "distance"]
