"""Measure and compare the geometry of embedding spaces."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from embedgeom.measures import (
        cka,
        compactness,
        curvature,
        dimension,
        gw,
        knn,
        matching,
        mutual_knn,
        procrustes,
        spectrum,
    )
    from embedgeom.results import Results, open_results
    from embedgeom.runner import run
    from embedgeom.schemas.errors import InputError
    from embedgeom.schemas.study import Study

# Imported on first use, so that `embedgeom --help` is instant.
_MODULES = {
    "measures": "cka compactness curvature dimension gw knn matching mutual_knn procrustes spectrum",
    "results": "Results open_results",
    "runner": "run",
    "schemas.errors": "InputError",
    "schemas.study": "Study",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}

__all__ = [
    "InputError",
    "Results",
    "Study",
    "cka",
    "compactness",
    "curvature",
    "dimension",
    "gw",
    "knn",
    "matching",
    "mutual_knn",
    "open_results",
    "procrustes",
    "run",
    "spectrum",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
