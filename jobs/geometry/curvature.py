"""Extrinsic curvature: the second fundamental form, by either of two methods."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator

from embedgeom.jobs.geometry import pointwise_curvature, robust_curvature
from embedgeom.jobs.job import Job, Settings, check_k
from embedgeom.jobs.kernels.geometry.curvature import Form, Tangent
from embedgeom.jobs.spaces import Space
from embedgeom.jobs.steps import NotApplicable, Step
from embedgeom.schemas.errors import InputError
from embedgeom.schemas.tables import count, flag, measure, number

_POINTWISE_K = 50


class CurvatureSettings(Settings):
    method: Literal["robust", "pointwise"] = "robust"
    """`pointwise` reads noise as curvature. Setting `tangent`, `form` or `ridge` selects it."""
    k: int | None = Field(None, ge=3)
    """Neighbours in each fit. `robust` chooses it from the data, and `pointwise` takes 50."""
    m: int | None = Field(None, ge=1)
    """The tangent's dimension, at most k - 2 and width - 1. The default is `id_pca`, or for
    `pointwise` `id_mle`, rounded."""
    anchors: Annotated[int, Field(ge=10)] | Literal["all"] | None = None
    """For `robust`: the rows to fit around. The default is a fiftieth, from 300 to 2,000."""
    ridge: float = Field(1e-6, ge=1e-12)
    """For `pointwise`: the penalty on the fitted form, for offsets of unit size."""
    tangent: Tangent = "centered"
    """For `pointwise`: directions about the neighbours' mean, or the `point` as in the paper."""
    form: Form = "shape"
    """For `pointwise`: `shape` gives a unit sphere curvature 1, and `paper` is equation 10."""

    paper: ClassVar[Mapping[str, Any]] = {"tangent": "point", "form": "paper"}

    @model_validator(mode="before")
    @classmethod
    def _select_method(cls, table: Any) -> Any:
        if isinstance(table, Mapping) and table.keys() & {"tangent", "form", "ridge"}:
            return {"method": "pointwise", **table}
        return table


def of(space: Space) -> Step:
    settings = space.config[CurvatureSettings]
    space.require("vectors", rows=4)
    width = space.width or 0
    if width < 2:
        raise NotApplicable("too_narrow", "Needs at least 2 columns: a line has no normal.")
    k, m = None if settings.k is None else check_k(space, settings), settings.m
    if settings.method == "robust":
        _check_m(space, m, k or space.n - 1)
        return robust_curvature.of(space, k, m, settings.anchors)
    k = k or _POINTWISE_K
    _check_m(space, m, k)
    return pointwise_curvature.of(space, k, m, settings.ridge, settings.tangent, settings.form)


def _check_m(space: Space, m: int | None, k: int) -> None:
    width = space.width or 0
    if m is not None and m > (most := min(min(k, space.n - 1) - 2, width - 1)):
        raise InputError(
            f"curvature.m = {m} is too high for {space.title}, with k = {k}, {space.n} rows and "
            f"width {width}. Lower it to {most} or less."
        )


JOB = Job(
    "curvature",
    "How each space bends within its embedding.",
    CurvatureSettings,
    columns={
        "spaces": {
            "mean_curvature": measure("The median length of the mean curvature vector."),
            "mean_curvature_se": number("Its standard error."),
            "excess_curvature": measure("The part beyond the unit sphere's, for rows on it."),
            "scalar_curvature": measure("The median scalar curvature, which has a sign."),
            "log10_gauss_curvature": measure("The median of log10 |Gaussian curvature|."),
            "curvature_radius": number("The neighbourhoods' radius within the tangent."),
            "curvature_k": count("The neighbourhoods' effective size."),
            "curvature_m": count("The tangent's dimension."),
            "curvature_determined": flag("Whether the neighbours determine the whole form."),
            "curvature_fit": number("The fits' median leave-one-out R2."),
        },
        "points": {
            "mean_curvature": number("The length of the mean curvature vector."),
            "scalar_curvature": number("The scalar curvature: twice the Gaussian, on a surface."),
            "log10_gauss_curvature": number("The sum of log10 of the principal curvatures' sizes."),
        },
    },
    space=of,
    needs=["dimension"],
)
