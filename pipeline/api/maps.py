"""Linear maps between two spaces: fitting, applying, saving and loading them."""

import io
import os
from dataclasses import dataclass, field
from typing import Any, Literal, Unpack, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from embedgeom.api import options as typed
from embedgeom.api.keywords import spelled_out
from embedgeom.api.one_call import session
from embedgeom.ingest.arrays import to_numpy
from embedgeom.ingest.paths import open_binary
from embedgeom.jobs.kernels.rows import unit_rows
from embedgeom.jobs.pairs import maps
from embedgeom.jobs.pairs.maps import Method
from embedgeom.schemas.errors import InputError, check_known
from embedgeom.storage.files import reading, write_whole
from embedgeom.storage.urls import Location, redacted

Values = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class VectorMap:
    """Sends vectors like x into the space of y, as `x @ matrix + offset`."""

    method: str
    normalize: str
    """Under `l2`, vectors are first scaled to unit length."""
    matrix: Values = field(repr=False)
    offset: Values = field(repr=False)
    canonical: dict[str, Values] = field(default_factory=dict, repr=False)
    """For `cca`: `x_mean`, `x_axes`, `y_mean`, `y_axes` and `correlations`."""

    def transform(self, x: ArrayLike) -> Values:
        """One vector or many, in the space of y."""
        return self._prepared(x, len(self.matrix)) @ self.matrix + self.offset

    def project(self, vectors: ArrayLike, side: Literal["x", "y"]) -> Values:
        """For `cca`: either side's vectors in the coordinates that both share, of variance 1."""
        if f"{side}_axes" not in self.canonical:
            raise InputError('project needs a map with method = "cca", and the side "x" or "y".')
        mean, axes = self.canonical[f"{side}_mean"], self.canonical[f"{side}_axes"]
        return (self._prepared(vectors, len(axes)) - mean) @ axes

    def save(self, path: Location) -> None:
        """Write a NumPy `.npz` file of plain arrays, which any language can apply.

        It holds `matrix`, `offset`, `method`, `normalize` and the arrays of `canonical`.
        """
        arrays: dict[str, Any] = {**vars(self), **self.canonical}
        del arrays["canonical"]
        np.savez(buffer := io.BytesIO(), **arrays)
        write_whole(os.fspath(path), buffer.getbuffer())

    def _prepared(self, vectors: ArrayLike, width: int) -> Values:
        values = np.asarray(to_numpy(vectors), np.float64)
        if values.shape[-1:] != (width,):
            raise InputError(f"The map takes vectors of width {width}, not shape {values.shape}.")
        if self.normalize == "l2":
            return unit_rows(values.reshape(-1, width)).reshape(values.shape)
        return values


@spelled_out(normalize="none")
def fit_map(
    x: Any,
    y: Any,
    method: Method = "orthogonal",
    *,
    components: int | None = None,
    **options: Unpack[typed.Options],
) -> VectorMap:
    """The map that best sends each vector of x to the same unit's in y. Rows are used as given.

    `orthogonal` only rotates and reflects, so it keeps all distances unless y is narrower. `linear`
    is least squares, with no offset. Where the rows leave them open, the first is the nearest to
    the identity and the second the smallest. `cca` centres both sides and predicts y from x's
    leading canonical coordinates: `components` of them, or all.

    Schönemann (1966), A Generalized Solution of the Orthogonal Procrustes Problem.
    Hotelling (1936), Relations between Two Sets of Variates.

    >>> quarter_turn = fit_map([[1, 0], [0, 1]], [[0, 1], [-1, 0]])
    >>> quarter_turn.transform([2, 1]).round(6).tolist()
    [-1.0, 2.0]
    """
    check_known([str(method)], get_args(Method), "fit_map has no method {!r}.")
    if components is not None and (method != "cca" or components < 1):
        raise InputError('components needs method = "cca", and must be 1 or more.')
    normalize = options.setdefault("normalize", "none")
    if normalize not in ("none", "l2"):
        raise InputError('A map takes normalize = "none" or "l2", for both sides.')
    with session("compatibility", {"x": x, "y": y}, options) as active:
        stored = active.compute(lambda: maps.fitted(active.pair, method, components))
        arrays = {name: np.array(active.read(array)) for name, array in stored.items()}
    return VectorMap(method, str(normalize), arrays.pop("matrix"), arrays.pop("offset"), arrays)


def load_map(path: Location) -> VectorMap:
    """The map that `VectorMap.save` wrote. Nothing is unpickled."""
    with reading(path), open_binary(os.fspath(path)) as file:
        loaded = np.load(file, allow_pickle=False)
        arrays = dict(loaded) if isinstance(loaded, np.lib.npyio.NpzFile) else {}
    if missing := {"method", "normalize", "matrix", "offset"} - arrays.keys():
        raise InputError(f"{redacted(path)} is not a saved map: it has no {min(missing)!r}.")
    method, normalize = str(arrays.pop("method")), str(arrays.pop("normalize"))
    return VectorMap(method, normalize, arrays.pop("matrix"), arrays.pop("offset"), arrays)
