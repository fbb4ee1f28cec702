"""What the tests of encoders and alignment share."""

import importlib
import os
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ortho_group

from embedgeom.encoders.embed import embed
from embedgeom.ingest.stored import read_space
from embedgeom.schemas.encoding import Encoding


def unavailable(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason, allow_module_level=True)


def needs(package):
    """Import an optional package, or skip; CI must have it."""
    try:
        return importlib.import_module(package)
    except ImportError:
        return unavailable(f"needs {package}")


def downloadable(model):
    """The name of a Hugging Face model that can be had here, or skip."""
    needs("transformers")
    try:
        needs("huggingface_hub").hf_hub_download(model, "model.safetensors")
    except OSError:
        unavailable(f"needs to download {model}")
    return model


@dataclass(frozen=True)
class Space:
    vectors: np.ndarray
    ids: list
    labels: list | None
    features: dict
    provenance: dict

    @classmethod
    def at(cls, url):
        stored = read_space(url)
        items = stored.items
        return cls(
            stored.rows.read(0, stored.rows.shape[0]),
            None if items.ids is None else items.ids.to_pylist(),
            None if items.labels is None else items.labels.to_pylist(),
            dict(items.features),
            stored.provenance,
        )


def embedded(source, to, **options):
    """Embed, and read back the one space that results."""
    (url,) = embed(str(source), Encoding(**options), str(to), device="cpu").spaces
    return Space.at(url)


def simulate_face_trials(data, folder, n_trials=20_000):
    """Write simulated `triplets.csv` and `features.csv` for the 100 faces of FaceSim3D.

    A trial keeps a pair together with a chance in proportion to its human similarity. The features
    are the 10 leading coordinates of the human matrix and 22 stronger random ones, rotated.
    """
    human = pd.read_csv(data / "facesim3d" / "similarity_2d.csv", index_col="item")
    similarity, names = human.to_numpy(), human.index.to_numpy()
    rng = np.random.default_rng(0)

    centring = np.eye(len(names)) - 1 / len(names)
    variances, axes = np.linalg.eigh(-centring @ (1 - similarity) ** 2 @ centring / 2)
    leading = axes[:, -10:] * np.sqrt(variances[-10:]) * np.sign(axes[0, -10:])
    nuisance = rng.normal(scale=1.5 * leading[:, -1].std(), size=(len(names), 22))
    features = np.hstack([leading, nuisance]) @ ortho_group.rvs(32, random_state=rng)
    columns = [f"f{column}" for column in range(32)]
    pd.DataFrame(features, human.index, columns).to_csv(folder / "features.csv")

    shown = rng.random((n_trials, len(names))).argsort(axis=1)[:, :3]
    others = similarity[shown[:, [1, 0, 0]], shown[:, [2, 2, 1]]]
    odd = (np.log(others) + rng.gumbel(size=others.shape)).argmax(axis=1)
    trials = pd.DataFrame(names[shown], columns=["item_a", "item_b", "item_c"])
    trials["odd"] = names[shown[np.arange(n_trials), odd]]
    trials.to_csv(folder / "triplets.csv", index=False)
    return folder / "triplets.csv", folder / "features.csv"
