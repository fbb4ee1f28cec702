"""AnnData's layout, which is the same in HDF5 and in Zarr."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedgeom.ingest import names
from embedgeom.ingest.arrays import Sparse
from embedgeom.ingest.contents import Bundle, Sliceable

Attributes = Mapping[str, Mapping[str, Any]]
"""Those of each group, by its path."""


@dataclass(frozen=True, eq=False)
class _Decoded:
    """A column that is stored as codes and their categories, or as values and a mask."""

    values: Sliceable
    key: Sliceable
    is_coded: bool
    dtype: Any = object

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        if self.is_coded:  # The code -1 means no value.
            categories = np.array([*self.key[:].tolist(), None], object)
            return np.asarray(categories[self.values[rows]])
        values = np.array(self.values[rows].tolist(), object)
        values[self.key[rows]] = None
        return values


def is_anndata(groups: Attributes) -> bool:
    return "_index" in groups.get("obs", {})


def anndata_bundle(arrays: Mapping[str, Sliceable], groups: Attributes, key: str | None) -> Bundle:
    """`X`, `obsm`, `layers` and what `key` names, beside the columns of `obs`."""
    wanted = ("X", "obs", "obsm", "layers")
    found = {
        name: array
        for name, array in arrays.items()
        if name.partition("/")[0] in wanted or f"{name}/".startswith(f"{key}/")
    }
    for group, attributes in reversed(list(groups.items())):
        inside = {name: name.removeprefix(f"{group}/") for name in found}
        members = {inner: found[name] for name, inner in inside.items() if inner != name}
        if (whole := _assembled(members, attributes)) is not None:
            found = {name: found[name] for name, inner in inside.items() if inner == name}
            found[group] = whole
    found[f"obs/{names.INDEX}"] = found.pop(f"obs/{groups['obs']['_index']}")
    return Bundle(found, dict.fromkeys(found, "obs"))


def _assembled(members: Mapping[str, Sliceable], attributes: Mapping[str, Any]) -> Sliceable | None:
    """The one array that a group stands for, if it does."""
    if members.keys() == {"codes", "categories"}:
        return _Decoded(members["codes"], members["categories"], is_coded=True)
    if members.keys() == {"values", "mask"}:
        return _Decoded(members["values"], members["mask"], is_coded=False)
    if members.keys() != {"data", "indices", "indptr"}:
        return None
    n_rows, width = map(int, attributes["shape"])
    parts = members["data"], members["indices"], members["indptr"][:]
    if attributes["encoding-type"] == "csr_matrix":
        return Sparse(*parts, (n_rows, width))
    return Sparse.of(Sparse(*parts, (width, n_rows)).compressed().T)
