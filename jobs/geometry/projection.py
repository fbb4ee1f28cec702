"""A flat map of a sample of a space's items, for the report."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from embedgeom.jobs.job import Job, Outcome, Settings
from embedgeom.jobs.kernels.linalg.leading import leading_eigenpairs
from embedgeom.jobs.kernels.types import Floats, Ints
from embedgeom.jobs.spaces import Prepared, Space
from embedgeom.jobs.steps import Context, Step, split, step
from embedgeom.schemas.tables import SPACE, Table, number, text


class ProjectionSettings(Settings):
    items: int = Field(500, ge=3, le=500)
    """Items on the report's map of a space."""


def of(space: Space) -> Step:
    # Rows are in order of id, so spaces with the same items pick the same ones.
    count = min(space.config[ProjectionSettings].items, space.n)
    rows = np.sort(np.random.default_rng(space.config.seed).choice(space.n, count, replace=False))
    width = space.width or count
    return _project(space.rows, rows, space.names_of(rows).to_pylist()).costing(
        memory=8 * count * (4 * count + 2 * width), flops=count**2 * (2 * width + 4 * count)
    )


@step("projection", version=1)
def _project(context: Context, space: Prepared, rows: Ints, names: Sequence[str]) -> Outcome:
    """Classical scaling, which for vectors gives their two principal components."""
    if space.kind not in ("vectors", "distance") or len(rows) < 3:
        return Outcome()
    if space.kind == "vectors":
        vectors = context.take(space.values, rows).astype(np.float64) / (space.magnitude or 1)
        vectors -= vectors.mean(axis=0)
        products = vectors @ vectors.T
    else:
        blocks = split(len(rows), context.memory // (32 * space.n))
        table = np.vstack([context.take(space.values, rows[each])[:, rows] for each in blocks])
        products = -((table.astype(np.float64) / (table.max() or 1)) ** 2) / 2
        products -= products.mean(axis=0)
        products -= products.mean(axis=1, keepdims=True)
    places = _leading_axes(products).tolist()
    found = [{"item": name, "x": x, "y": y} for name, (x, y) in zip(names, places, strict=True)]
    return Outcome(rows={"sketch_map": found})


def _leading_axes(products: Floats) -> Floats:
    n = len(products)
    sizes, axes = (each[..., ::-1] for each in leading_eigenpairs(products, 2))
    signs = np.sign(axes[np.abs(axes).argmax(axis=0), [0, 1]])
    shares = np.maximum(sizes, 0) / (np.trace(products) or 1)
    places: Floats = axes * signs * np.sqrt(n * shares)
    return places


JOB = Job(
    "projection",
    "A sample of each space on its two principal axes, from which the report draws a map.",
    ProjectionSettings,
    tables=[
        Table(
            "sketch_map",
            "Where a seeded sample of items stands on a flat map, in the default variant.",
            {**SPACE, "item": text("The item.")},
            {
                "x": number("Along the first axis. Its mean square is the share of the variance."),
                "y": number("The same along the second."),
            },
        )
    ],
    space=of,
    follows=["dimension", "curvature", "health", "retrieval", "ricci"],
    is_swept=False,
)
