"""Image preprocessing for models that bring none of their own."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from embedgeom.schemas.encoding import Preprocess


def to_tensor(image: Image.Image, how: Preprocess) -> NDArray[np.float32]:
    assert how.size is not None
    height, width = (how.size, how.size) if isinstance(how.size, int) else how.size
    if how.channels == "gray":
        image = image.convert("L")
    resize = ImageOps.fit if how.fit == "crop" else Image.Image.resize
    pixels = np.atleast_3d(np.asarray(resize(image, (width, height), Image.Resampling.BILINEAR)))
    if how.channels == "bgr":
        pixels = pixels[..., ::-1]
    values = (pixels * how.scale - how.mean) / how.std
    return np.asarray(values.transpose(2, 0, 1) if how.layout == "nchw" else values, np.float32)


def with_defaults(given: Preprocess | None, defaults: Preprocess) -> Preprocess:
    """`defaults`, changed only where the user said so."""
    changes = given.model_dump(exclude_unset=True, exclude_none=True) if given else {}
    return defaults.model_copy(update=changes)
