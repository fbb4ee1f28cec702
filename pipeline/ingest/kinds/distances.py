"""Completing and checking a square matrix, and turning similarities into distances.

Everything works in place and a row at a time, so that memory stays near one matrix.
"""

import math

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from embedgeom.schemas.errors import InputError
from embedgeom.schemas.space import SpaceSpec

Square = NDArray[np.float64]

# Differences under this share of the largest value are rounding.
TOLERANCE = 1e-5


def to_distances(values: Square, ids: pa.Array | None, origin: str, spec: SpaceSpec) -> bool:
    """Returns whether some were negative, as cross-validated dissimilarities can be.

    Those are all raised by one amount, which changes neither their order nor their correlations.
    """
    if len(values) < 2:
        raise InputError(f"{origin} has one item, and a matrix needs at least two.")
    diagonal = values.diagonal().copy()
    np.fill_diagonal(values, 0)
    if np.isinf(values).any():
        raise InputError(
            f"{origin} has an infinite value for {_first_pair(ids, np.isinf(values))}. "
            "Replace it with a finite one."
        )
    diagonal[np.isinf(diagonal)] = np.nan
    tolerance = TOLERANCE * max(np.nanmax(values), -np.nanmin(values))
    _make_symmetric(values, tolerance, origin, ids)
    if (n_unknown := int(np.isnan(values).sum()) // 2) > 0:
        raise InputError(
            f"{origin} has no value for {n_unknown:,} of its {math.comb(len(values), 2):,} pairs, "
            f"such as {_first_pair(ids, np.isnan(values))}. Fill them in, remove those items, "
            'or give the known pairs as kind = "graph".'
        )

    np.fill_diagonal(values, values[0, 1])  # So that the extremes are those of true pairs.
    is_signed = spec.kind == "distance" and bool(values.min() < -tolerance)
    if spec.kind == "distance":
        _check_distances(values, diagonal, tolerance, origin, ids)
        values -= 2 * values.min() if is_signed else 0
    else:
        top = _top(values.max(), diagonal, tolerance, origin, spec)
        np.subtract(top, values, out=values)
    np.fill_diagonal(values, 0)
    np.maximum(values, 0, out=values)
    return is_signed


def _make_symmetric(values: Square, tolerance: float, origin: str, ids: pa.Array | None) -> None:
    """Copy each value across the diagonal where it is missing. An all-zero triangle is missing."""
    sides = [(values[row, :row], values[:row, row]) for row in range(1, len(values))]
    has_lower = any(np.nan_to_num(lower).any() for lower, _ in sides)
    has_upper = any(np.nan_to_num(upper).any() for _, upper in sides)
    for row, (lower, upper) in enumerate(sides, 1):
        if has_lower != has_upper:
            mean = (lower if has_lower else upper).copy()
        elif (apart := np.abs(lower - upper) > tolerance).any():
            column = int(apart.argmax())
            raise InputError(
                f"{origin} is not symmetric: {_name(ids, row)} to {_name(ids, column)} is "
                f"{lower[column]:g}, and the reverse {upper[column]:g}. Check that rows and "
                "columns are in one order, or average the matrix with its transpose."
            )
        else:
            mean = (np.fmin(lower, upper) + np.fmax(lower, upper)) / 2
        lower[:] = upper[:] = mean


def _check_distances(
    values: Square,
    diagonal: NDArray[np.float64],
    tolerance: float,
    origin: str,
    ids: pa.Array | None,
) -> None:
    fix = 'If it holds similarities, set kind = "similarity".'
    if (off := np.abs(diagonal) > tolerance).any():
        row = int(off.argmax())
        raise InputError(
            f"{origin} has {diagonal[row]:g} on its diagonal at {_name(ids, row)}, but an item's "
            f"distance to itself is 0. {fix}"
        )
    if values.min() < -tolerance and values.max() <= tolerance:
        raise InputError(f"{origin} has negative distances, and no positive one. {fix}")


def _top(
    largest: float, diagonal: NDArray[np.float64], tolerance: float, origin: str, spec: SpaceSpec
) -> float:
    """The similarity that stands for distance 0."""
    if spec.max_similarity is not None:
        if largest > spec.max_similarity + tolerance:
            raise InputError(
                f"{origin} has a similarity of {largest:g}, above max_similarity = "
                f"{spec.max_similarity:g}. Raise max_similarity."
            )
        return spec.max_similarity
    known = diagonal[~np.isnan(diagonal)]
    if known.size and known.max() >= largest - tolerance:
        return float(known.max())
    if largest <= 1 + tolerance:
        return 1.0
    raise InputError(
        f"{origin} has similarities up to {largest:g}, and its diagonal does not say how similar "
        "an item is to itself. Set max_similarity to the top of the scale or, if these are "
        'distances, kind = "distance".'
    )


def _name(ids: pa.Array | None, row: int) -> str:
    return f"row {row}" if ids is None else repr(ids[row].as_py())


def _first_pair(ids: pa.Array | None, where: NDArray[np.bool_]) -> str:
    row, column = divmod(int(where.argmax()), len(where))
    return f"{_name(ids, row)} and {_name(ids, column)}"
