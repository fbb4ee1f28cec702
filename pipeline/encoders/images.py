"""Images as a viewer shows them, and preprocessing for models that bring none of their own."""

import re
from collections.abc import Mapping
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from PIL.TiffImagePlugin import PHOTOMETRIC_INTERPRETATION, SAMPLEFORMAT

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


def as_displayed(file: Image.Image) -> Image.Image:
    """The first frame, upright, in 8-bit RGB. Raises `ValueError` if the picture is lost."""
    tags = getattr(file, "tag_v2", {})
    is_cut_to_8_bits = re.search(r"(RGB.?|LA|CMYK);16", str(getattr(file, "tile", "")))
    image = ImageOps.exif_transpose(file)
    if image.mode == "F" or image.mode.startswith("I"):
        return _deep_grey(image, tags).convert("RGB")
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        from PIL import ImageCms

        screen = ImageCms.createProfile("sRGB")
        image = (
            ImageCms.profileToProfile(image, BytesIO(profile), screen, outputMode="RGB") or image
        )
    image = _on_white(image) if image.has_transparency_data else image.convert("RGB")
    if is_cut_to_8_bits and np.asarray(image).max() < 16:
        raise ValueError("its 16-bit colours use at most 12 bits. Save it with 8 bits a colour")
    return image


def _on_white(image: Image.Image) -> Image.Image:
    image = image.convert("RGBA")
    shown = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    if np.asarray(shown).min() == 255 and np.asarray(image).min() < 255:
        raise ValueError("it is blank on a white page. Save it without transparency")
    return shown


def _deep_grey(image: Image.Image, tags: Mapping[int, Any]) -> Image.Image:
    """Such files seldom say which value is white, so the values decide."""
    stored = np.asarray(image)
    if image.mode == "I" and tags and tags.get(SAMPLEFORMAT, (1,)) == (1,):
        stored = stored.view(np.uint32)  # Pillow reads these as signed.
    values = stored.astype(np.float64)
    if not np.isfinite(values).all():
        raise ValueError("it holds NaN or infinity")
    low, high = min(values.min(), 0), values.max()
    if image.mode == "F" and not low and 0.01 < high <= 1:
        grey = np.round(255 * values)
    elif not low and high < 2**16 and not (values % 1).any():
        was_8_bits = not (values % 257).any()
        bits = 16 if was_8_bits else next(bits for bits in (8, 10, 12, 14, 16) if high < 2**bits)
        grey = values // 2 ** (bits - 8)
    else:
        grey = np.round(255 * (values - low) / ((high - low) or 1))
    if tags.get(PHOTOMETRIC_INTERPRETATION) == 0:  # White is zero.
        grey = 255 - grey
    grey[stored == image.info.get("transparency", np.nan)] = 255
    return Image.fromarray(grey.astype(np.uint8))
