"""Simulated encoders of the same people: three of faces and two of voices."""

from pathlib import Path

import numpy as np
import pandas as pd

# Each encoder's width, and how much noise drowns the traits that all of them see.
ENCODERS = {
    "face_a": (256, 0.3),
    "face_b": (224, 0.8),
    "face_c": (256, 1.5),
    "voice_a": (256, 1.0),
    "voice_b": (224, 2.5),
}


def write(folder: Path, people: int = 520, samples: int = 3) -> None:
    folder.mkdir(exist_ok=True)
    rng = np.random.default_rng(0)
    traits = rng.normal(size=(6, 12))[rng.integers(6, size=people)] + rng.normal(size=(people, 12))
    person = np.repeat(np.arange(people), samples)
    pd.DataFrame({"label": [f"p{number:03}" for number in person]}).to_csv(
        folder / "people.csv", index=False
    )
    for name, (width, noise) in ENCODERS.items():
        seen = (traits + noise * rng.normal(size=traits.shape))[person]
        seen += 0.4 * rng.normal(size=seen.shape)
        vectors = seen @ rng.normal(size=(12, width)) + rng.normal(size=(len(person), width))
        np.save(folder / f"{name}.npy", vectors.astype(np.float32))
        np.save(folder / f"{name}_100.npy", vectors[::samples][:100].astype(np.float32))


if __name__ == "__main__":
    write(Path(__file__).parent / "data")
