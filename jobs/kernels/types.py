"""Names for the arrays that kernels take."""

from typing import Any

from numpy.typing import NDArray

type Floats = NDArray[Any]
type Ints = NDArray[Any]
type Mask = NDArray[Any]

# An array on either device. NumPy and CuPy share no static type.
type Tensor = Any
