"""Does the heat distance see shape? A torus and a swiss roll, each also squashed by a sigmoid.

    python examples/torus_and_roll.py

Squashing moves every point but keeps most neighbours. So each shape should be nearer its own
squashed copy (under 3) than the other shape (over 5).
"""

import numpy as np
from scipy.special import expit

import embedgeom

around, across = np.random.default_rng(0).uniform(0, 2 * np.pi, (2, 400))

radius = 2 + np.cos(across)
torus = np.column_stack([radius * np.cos(around), radius * np.sin(around), np.sin(across)])

turn = 1.5 * (np.pi + around)
roll = np.column_stack([turn * np.cos(turn), 3 * across - 9, turn * np.sin(turn)]) / 5

shapes = {
    "torus": torus,
    "squashed torus": expit(torus),
    "roll": roll,
    "squashed roll": expit(roll),
}
pairs = embedgeom.run(shapes, jobs=["heat"], normalize="none").table("pairs")

print(pairs.sort_values("heat")[["space_a", "space_b", "heat", "heat_time"]].to_string(index=False))
