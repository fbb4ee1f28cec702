"""Every mode and depth of image, against what a viewer shows."""

import struct
import zlib
from io import BytesIO

import numpy as np
import pytest
from PIL import Image, ImageCms

from embedgeom.encoders.samples import UnusableSampleError, decode
from embedgeom.schemas.encoding import Encoding

RAMP = np.arange(256).reshape(16, 16)
COLOURS = np.random.default_rng(0).integers(40, 216, size=(16, 16, 3), dtype=np.uint8)


def shown(image, format="TIFF", **options):
    image = image if isinstance(image, Image.Image) else Image.fromarray(image)
    image.save(file := BytesIO(), format, **options)
    return np.asarray(decode(file.getvalue(), "image", Encoding()), int)


@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [
        *(("u1", 0, 255), ("u2", 0, 255), ("u2", 0, 1023), ("u2", 0, 4080), ("u2", 0, 4095)),
        *(("u2", 0, 65535), (">u2", 0, 16383), ("i4", 0, 255), ("i4", 0, 65535), ("i4", 0, 10**6)),
        *(("i4", 0, 2**31 - 1), ("i4", -1024, 3071), ("f4", 0, 1), ("f4", 0, 1.02), ("f4", -1, 1)),
        *(("f4", 0, 255), ("f4", 0, 65535), ("f4", 0, 1e-6)),
    ],
)
def test_a_grey_ramp_at_any_depth(dtype, black, white):
    stored = (black + RAMP * (white - black) / 255).astype(dtype)
    np.testing.assert_allclose(shown(stored), np.dstack([RAMP] * 3), atol=1)


def test_a_dim_image_stays_dim():
    dim = RAMP // 8
    for stored in (dim.astype("u1"), (257 * dim).astype("u2"), (dim / 255).astype("f4")):
        np.testing.assert_array_equal(shown(stored)[..., 0], dim)


def test_what_a_tiffs_tags_say_of_its_values():
    np.testing.assert_array_equal(
        shown((RAMP * 257).astype("u2"), tiffinfo={262: 0})[..., 0], 255 - RAMP
    )
    Image.fromarray((RAMP * 0x01010101).astype("u4").view("i4")).save(file := BytesIO(), "TIFF")
    signed, unsigned = (struct.pack("<HHIH", 339, 3, 1, kind) for kind in (2, 1))
    image = decode(file.getvalue().replace(signed, unsigned), "image", Encoding())
    np.testing.assert_array_equal(np.asarray(image)[..., 0], RAMP)


def test_other_colour_models():
    image = Image.fromarray(COLOURS)
    profiles = [ImageCms.createProfile(name) for name in ("sRGB", "LAB")]
    lab = ImageCms.applyTransform(image, ImageCms.buildTransform(*profiles, "RGB", "LAB"))
    back = ImageCms.applyTransform(lab, ImageCms.buildTransform(*profiles[::-1], "LAB", "RGB"))
    np.testing.assert_array_equal(shown(lab), back)
    np.testing.assert_allclose(shown(image.convert("CMYK"), "JPEG", quality=100), COLOURS, atol=3)
    indexed = Image.fromarray(RAMP.astype("u1"))
    indexed.putpalette(COLOURS.tobytes())
    np.testing.assert_array_equal(shown(indexed, "PNG"), COLOURS)
    np.testing.assert_array_equal(shown(RAMP > 99, "PNG")[..., 0], 255 * (RAMP > 99))


@pytest.mark.parametrize("format", ["GIF", "TIFF", "PNG"])
def test_the_first_of_several_frames(format):
    others = [Image.new("L", (16, 16))]
    found = shown(RAMP.astype("u1"), format, save_all=True, append_images=others)
    np.testing.assert_array_equal(found[..., 0], RAMP)


def test_transparent_images_lie_on_white():
    for channels in (1, 3):
        ink = np.dstack([np.zeros((16, 16, channels)), RAMP]).astype("u1")
        np.testing.assert_array_equal(shown(ink, "PNG")[..., 0], 255 - RAMP)
    grey = Image.fromarray(RAMP.astype("u1"))
    for image in (grey, grey.convert("P"), (RAMP * 257).astype("u2")):
        found = shown(image, "PNG", transparency=0)[..., 0]
        np.testing.assert_array_equal(found, np.where(RAMP, RAMP, 255))


def deep_colour_png(values):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + zlib.crc32(content).to_bytes(4)

    lines = b"".join(b"\0" + line.astype(">u2").tobytes() for line in values)
    header = b"IHDR" + struct.pack(">IIBBBBB", 16, 16, 16, 2, 0, 0, 0)
    chunks = map(chunk, [header, b"IDAT" + zlib.compress(lines), b"IEND"])
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


def test_what_cannot_be_shown_is_skipped():
    with pytest.raises(UnusableSampleError, match="NaN"):
        shown(np.where(RAMP, RAMP, np.nan).astype("f4"))
    with pytest.raises(UnusableSampleError, match="blank on a white page"):
        shown(np.dstack([np.full((16, 16), 255), RAMP]).astype("u1"), "PNG")
    whole = decode(deep_colour_png(COLOURS.astype(int) * 257), "image", Encoding())
    np.testing.assert_array_equal(whole, COLOURS)
    with pytest.raises(UnusableSampleError, match="at most 12 bits"):
        decode(deep_colour_png(COLOURS.astype(int) * 16), "image", Encoding())
