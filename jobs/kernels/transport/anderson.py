"""Anderson's acceleration of a fixed-point iteration."""

import numpy as np

from embedgeom.jobs.kernels.arrays import namespace, to_host
from embedgeom.jobs.kernels.types import Tensor


class Anderson:
    """Proposes the mixture of the last few images whose residuals cancel best."""

    def __init__(self, like: Tensor, depth: int) -> None:
        xp = namespace(like)
        self._images = xp.zeros((depth, like.size), like.dtype)
        self._residuals = xp.zeros_like(self._images)
        self._gram = np.zeros((depth, depth))
        self._count = 0

    def forget(self) -> None:
        self._count = 0

    def propose(self, image: Tensor, residual: Tensor) -> Tensor:
        """The next point, given the map's image of the last one and their difference."""
        slot = self._count % len(self._gram)
        self._count += 1
        used = min(self._count, len(self._gram))
        self._images[slot], self._residuals[slot] = image.ravel(), residual.ravel()
        products = to_host(self._residuals[:used] @ self._residuals[slot])
        self._gram[slot, :used] = self._gram[:used, slot] = products
        gram = self._gram[:used, :used]
        ridge = 10 * np.finfo(image.dtype).eps * np.diag(gram) + 1e-300
        weights = np.linalg.solve(gram + np.diag(ridge), np.ones(used))
        weights = namespace(image).asarray((weights / weights.sum()).astype(image.dtype))
        return image + (weights @ (self._images[:used] - self._images[slot])).reshape(image.shape)
