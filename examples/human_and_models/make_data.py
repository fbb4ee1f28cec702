"""Write made-up data for study.toml: 100 faces, judged by simulated people and seen by two models.

The people attend to a face's traits and ignore the photograph. So does the aligned model, nearly.
The original model is swayed most by the photograph.
"""

from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

rng = np.random.default_rng(0)
n_faces = 100
ids = pd.Index([f"face{number:03}" for number in range(n_faces)], name="item")


def columns(*names: str) -> pd.DataFrame:
    """Features that fall into four kinds of face, or of photograph."""
    kinds = 1.5 * rng.normal(size=(4, len(names)))
    values = kinds[rng.integers(4, size=n_faces)] + 0.6 * rng.normal(size=(n_faces, len(names)))
    return pd.DataFrame(values, ids, names)


traits = columns("age", "face_width", "nose_length", "eye_distance")
photograph = columns("brightness", "contrast", "tilt", "sharpness")


def judged_similarity() -> np.ndarray:
    """Every triplet is shown once, and the two faces that seem most alike stay together."""
    apart = cdist(traits, traits)
    pairs = np.array(list(combinations(range(n_faces), 3)))[:, [[0, 1], [0, 2], [1, 2]]]
    seems = apart[pairs[..., 0], pairs[..., 1]] + rng.gumbel(size=pairs.shape[:2])
    together = np.zeros((n_faces, n_faces))
    np.add.at(together, tuple(pairs[np.arange(len(pairs)), seems.argmin(axis=1)].T), 1)
    return (together + together.T) / (n_faces - 2) + np.eye(n_faces)


def model(trait_weight: float, photograph_weight: float, width: int) -> np.ndarray:
    seen = np.hstack([trait_weight * traits, photograph_weight * photograph])
    return seen @ rng.normal(size=(seen.shape[1], width)) + rng.normal(size=(n_faces, width))


folder = Path(__file__).parent / "data"
folder.mkdir(exist_ok=True)
traits.join(photograph).to_csv(folder / "faces.csv")
pd.DataFrame(judged_similarity(), ids, ids).to_csv(folder / "human.csv")
np.save(folder / "aligned.npy", model(1.0, 0.2, width=300))
np.save(folder / "original.npy", model(0.5, 1.0, width=4096))
