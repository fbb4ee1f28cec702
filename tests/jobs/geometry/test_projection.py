import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform
from sklearn.decomposition import PCA

import embedgeom

X = np.random.default_rng(0).normal(size=(80, 6)) * [5, 3, 1, 1, 1, 1] + 100


@pytest.mark.parametrize("kind", ["vectors", "distance"])
def test_the_map_is_the_samples_principal_components(kind):
    space = {"source": squareform(pdist(X))}
    if kind == "vectors":
        space = {"source": X, "normalize": "none"}
    study = embedgeom.Study(space=[{"name": "a", "kind": kind, **space}], projection={"items": 50})
    table = embedgeom.run(study, jobs=["projection"]).table("sketch_map")
    places, sample = table[["x", "y"]].to_numpy(), X[table.item.astype(int)]
    reference = PCA(2).fit(sample)
    assert len(set(table.item)) == 50
    assert (places**2).mean(axis=0) == pytest.approx(reference.explained_variance_ratio_, rel=1e-5)
    expected = pdist(reference.transform(sample)) / np.sqrt(sample.var(axis=0).sum())
    assert pdist(places) == pytest.approx(expected, abs=1e-5)
