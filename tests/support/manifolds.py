"""Points on shapes whose dimension and curvature are known."""

from typing import NamedTuple

import numpy as np


class Shape(NamedTuple):
    rows: np.ndarray
    m: int
    mean: np.ndarray | float
    """|H| at each row, or at all of them."""
    scalar: np.ndarray | float


def placed(rows, width, noise=0.0, seed=0):
    """Turned at random into `width` columns, plus Gaussian vectors of about this length."""
    rng = np.random.default_rng([seed, 1])
    turn = np.linalg.qr(rng.normal(size=(width, rows.shape[1])))[0].T
    return rows @ turn + rng.normal(size=(len(rows), width)) * noise / np.sqrt(width)


def spheres(rng, n, dimensions, radius=1.0):
    """A product of spheres of one radius."""
    parts = [rng.normal(size=(n, m + 1)) for m in dimensions]
    rows = np.hstack([radius * part / np.linalg.norm(part, axis=1)[:, None] for part in parts])
    m = np.array(dimensions)
    return Shape(rows, m.sum(), np.linalg.norm(m) / m.sum() / radius, m @ (m - 1) / radius**2)


def cube(rng, n, m=5):
    return Shape(rng.uniform(-1, 1, (n, m)), m, 0, 0)


def gaussian(rng, n, spreads=(1,) * 8):
    return Shape(rng.normal(size=(n, len(spreads))) * spreads, len(spreads), 0, 0)


def cylinder(rng, n, m=1):
    """A unit m-sphere times a segment of length 2 pi."""
    rows = np.column_stack([spheres(rng, n, [m]).rows, rng.uniform(0, 2 * np.pi, n)])
    return Shape(rows, m + 1, m / (m + 1), m * (m - 1))


def saddle(rng, n):
    """z = xy."""
    x, y = rng.uniform(-1, 1, (2, n))
    metric = 1 + x**2 + y**2
    return Shape(np.column_stack([x, y, x * y]), 2, np.abs(x * y) / metric**1.5, -2 / metric**2)


def ripples(rng, n, height=0.01, frequency=30):
    """A sheet that bends sharply, but only over short distances."""
    x, y = rng.uniform(-1, 1, (2, n))
    rise, slope = height * np.sin(frequency * x), height * frequency * np.cos(frequency * x)
    mean = frequency**2 * np.abs(rise) / (1 + slope**2) ** 1.5 / 2
    return Shape(np.column_stack([x, y, rise]), 2, mean, 0)


def swiss_roll(rng, n):
    t, height = 1.5 * np.pi * rng.uniform(1, 3, n), rng.uniform(0, 21, n)
    rows = np.column_stack([t * np.cos(t), height, t * np.sin(t)]) / 5
    return Shape(rows, 2, 2.5 * (t**2 + 2) / (t**2 + 1) ** 1.5, 0)


def helix(rng, n):
    t = rng.uniform(0, 6 * np.pi, n)
    return Shape(np.column_stack([np.cos(t), np.sin(t), t / 2]), 1, 0.8, 0)


def flat_clusters(rng, n, count=10, m=3):
    """Cubes that lie apart, and are each turned their own way in 16 columns."""
    parts = [
        placed(cube(rng, n // count, m).rows, 16, seed=seed) + rng.normal(size=16)
        for seed in rng.integers(2**31, size=count)
    ]
    return Shape(np.vstack(parts), m, 0, 0)


def torus(rng, n, tube=0.375):
    """Evenly over the surface, whose ring has radius 1."""
    around = rng.uniform(0, 2 * np.pi, 4 * n)
    around = around[rng.uniform(0, 1 + tube, 4 * n) < 1 + tube * np.cos(around)][:n]
    angle, reach = rng.uniform(0, 2 * np.pi, n), 1 + tube * np.cos(around)
    rows = np.column_stack([reach * np.cos(angle), reach * np.sin(angle), tube * np.sin(around)])
    along = np.cos(around) / reach
    return Shape(rows, 2, np.abs(1 / tube + along) / 2, 2 * along / tube)


def ellipsoid(rng, n, axes=(1.5, 0.9, 0.9)):
    axes, m = np.array(axes), len(axes) - 1
    rows = spheres(rng, n, [m]).rows * axes
    hessian, gradient = axes**-2.0, rows / axes**2
    slope = np.linalg.norm(gradient, axis=1)
    normal_squares = (gradient / slope[:, None]) ** 2
    across = normal_squares @ hessian
    trace = (hessian.sum() - across) / slope
    squares = (hessian @ hessian - 2 * normal_squares @ hessian**2 + across**2) / slope**2
    return Shape(rows, m, trace / m, trace**2 - squares)
