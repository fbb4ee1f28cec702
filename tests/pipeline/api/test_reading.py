import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import embedgeom
from embedgeom.ingest import source

X = np.random.default_rng(0).normal(size=(23, 4)).astype(np.float32)


@pytest.fixture
def path(tmp_path):
    np.save(tmp_path / "x.npy", X)
    return tmp_path / "x.npy"


@pytest.mark.parametrize(
    "index",
    [
        *(np.s_[:], np.s_[-1], np.s_[3:19:5], np.s_[::-2, 1], np.s_[5:5], np.s_[..., 2], (2, 3)),
        *([22, 0, 7, 7, -3], X[:, 0] > 0, ([1, 9], [0, 3]), np.array([[1, 20], [3, 4]])),
    ],
)
def test_vectors_index_like_an_array(path, monkeypatch, index):
    monkeypatch.setattr(source, "BLOCK_VALUES", 20)
    assert_array_equal(embedgeom.read_space(path).vectors[index], X[index], strict=True)


def test_vectors_are_a_source_and_items_a_frame(path):
    ids, labels = [f"u{row}" for row in range(23)], ["a", "b"] * 11 + [None]
    items = pd.DataFrame({"item": ids, "label": labels, "text": "x", "age": np.arange(23) / 2})
    space = embedgeom.read_space(path, items=items)
    pd.testing.assert_frame_equal(space.items, items)
    assert embedgeom.cka(space.vectors, X) == pytest.approx(1)
    backwards = embedgeom.read_space(X[::-1], items=items[::-1])
    assert embedgeom.cka(space, backwards) == pytest.approx(1)
    assert_array_equal(list(space.vectors), X)
    assert embedgeom.read_space(path).items.shape == (23, 0)
    with pytest.raises(IndexError):
        space.vectors[23]
