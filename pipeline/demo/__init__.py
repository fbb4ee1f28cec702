"""The demo: six views of the same 2,000 handwritten digits."""

from importlib.resources import files

import numpy as np
import pandas as pd

from embedgeom.schemas.study import Study
from embedgeom.study.loading import load_study

CREDIT = (
    'Data: "Multiple Features" by R. P. W. Duin, UCI Machine Learning Repository, CC BY 4.0. '
    "Stored as float32, with item ids added."
)

VIEWS = ("fac", "fou", "kar", "mor", "pix", "zer")


def load_views() -> dict[str, np.ndarray]:
    with files(__name__).joinpath("mfeat.npz").open("rb") as file, np.load(file) as arrays:
        return {name: arrays[name].astype(np.float32) for name in VIEWS}


def demo_study(out: str) -> Study:
    rows = np.arange(2000)
    items = pd.DataFrame(
        {"item": [f"d{row:04}" for row in rows], "label": (rows // 200).astype(str)}
    )
    return load_study(load_views(), {"out": out}, {"items": items, "normalize": "zscore"})
