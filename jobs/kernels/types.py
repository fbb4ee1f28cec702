"""Names for the arrays that kernels take."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Floats: TypeAlias = NDArray[Any]
Ints: TypeAlias = NDArray[Any]
Mask: TypeAlias = NDArray[Any]

# An array on either device. NumPy and CuPy share no static type.
Tensor: TypeAlias = Any
