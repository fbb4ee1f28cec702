"""One linear map from a pair's first space to its second, fitted on all the units."""

import math
from collections.abc import Mapping
from typing import Literal

from embedgeom.jobs import moments
from embedgeom.jobs.kernels.linalg import maps as kernels
from embedgeom.jobs.moments import Frame, Moments
from embedgeom.jobs.spaces import Pair
from embedgeom.jobs.steps import Context, Step, step
from embedgeom.schemas.records import Array

Method = Literal["orthogonal", "linear", "cca"]

_PRODUCTS = {"orthogonal": 1, "linear": 2, "cca": 3}
"""How many of X'Y, X'X and Y'Y each method needs."""


def fitted(pair: Pair, method: Method, components: int | None) -> Step:
    """The step whose result names the map's arrays. b is about `a @ matrix + offset`."""
    pair.require("vectors", units=2)
    spaces = {"x": pair.a, "y": pair.b}
    widths = {name: space.width or 0 for name, space in spaces.items()}
    frames = {
        name: moments.frame_in_own_columns(space, centred=method == "cca")
        for name, space in spaces.items()
    }
    products = [
        moments.of_frames(frames[i], frames[j], pair.n, widths[i] * widths[j])
        for i, j in [("x", "y"), ("x", "x"), ("y", "y")][: _PRODUCTS[method]]
    ]
    width = max(widths.values())
    solved = _solve(frames["x"], frames["y"], products, method, components)
    return solved.costing(memory=64 * width**2, flops=30 * width**3)


@step("compatibility", version=2, dense=True)
def _solve(
    context: Context,
    x: Frame,
    y: Frame,
    products: list[Moments],
    method: Method,
    components: int | None,
) -> Mapping[str, Array]:
    context.use_idle_cores()
    xy, *own = (context.to_device(each.cross) for each in products)
    x_mean, y_mean = context.to_device(x.mean), context.to_device(y.mean)
    arrays = {}
    if method == "orthogonal":
        matrix = kernels.orthogonal(xy, is_complete=True)
    elif method == "linear":
        matrix = kernels.least_squares(xy, own[0]) * (x.scale / y.scale)
    else:
        found = kernels.canonical(xy, own[0], own[1], components)
        matrix = found.x_axes @ (found.x_axes.T @ xy) * (x.scale / y.scale)
        arrays = {"x_mean": x_mean, "y_mean": y_mean, "correlations": found.correlations}
        for name, axes, frame in (("x_axes", found.x_axes, x), ("y_axes", found.y_axes, y)):
            arrays[name] = axes * (frame.scale * math.sqrt(x.n - 1))
    arrays |= {"matrix": matrix, "offset": y_mean - x_mean @ matrix}
    return {name: context.write(values) for name, values in arrays.items()}
