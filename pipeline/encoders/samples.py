"""Decoding a file's bytes into an image, a recording or a text."""

from collections.abc import Callable
from dataclasses import dataclass
from io import BytesIO
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import soundfile
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from embedgeom.encoders.images import as_displayed
from embedgeom.schemas.encoding import Encoding, Media

SUFFIXES: dict[Media, tuple[str, ...]] = {
    # HEIC and AAC cannot be decoded; they are listed so that such files are named, not passed over.
    "image": (
        *(".jpg", ".jpeg", ".jfif", ".jp2", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
        *(".avif", ".heic", ".heif", ".pbm", ".pgm", ".ppm", ".pnm"),
    ),
    "audio": (".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff", ".sph", ".m4a", ".aac"),
    "text": (".txt",),
}


class UnusableSampleError(Exception):
    """This item cannot be embedded. It is skipped, with the message as the reason."""


@dataclass(frozen=True, eq=False)
class Recording:
    """Mono sound, as float32 in -1..1."""

    samples: NDArray[np.float32]
    rate: int

    def resampled(self, rate: int) -> NDArray[np.float32]:
        from scipy.signal import resample_poly

        return np.asarray(resample_poly(self.samples, rate, self.rate), np.float32)


def media_of(path: str) -> Media | None:
    suffix = PurePosixPath(path).suffix.lower()
    return next((media for media, known in SUFFIXES.items() if suffix in known), None)


def decode(content: bytes, media: Media, encoding: Encoding) -> Any:
    """An upright RGB `PIL.Image.Image`, a `Recording` or a `str`."""
    decoders: dict[Media, Callable[[], Any]] = {
        "image": lambda: _image(content),
        "audio": lambda: _recording(content, encoding.max_seconds),
        "text": lambda: _text(content),
    }
    return decoders[media]()


def _image(content: bytes) -> Image.Image:
    try:
        return as_displayed(Image.open(BytesIO(content)))
    except UnidentifiedImageError:
        raise UnusableSampleError("not an image in a known format") from None
    except MemoryError:
        raise
    except Exception as error:  # Each of Pillow's decoders raises its own.
        raise UnusableSampleError(f"unusable image: {error}") from None


def _recording(content: bytes, max_seconds: float | None) -> Recording:
    try:
        with soundfile.SoundFile(BytesIO(content)) as file:
            rate = file.samplerate
            frames = -1 if max_seconds is None else round(max_seconds * rate)
            channels = file.read(frames, dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise UnusableSampleError(f"{error.error_string} Convert it to WAV or FLAC") from None
    if not len(channels):
        raise UnusableSampleError("the recording is empty")
    if not np.isfinite(channels).all():
        raise UnusableSampleError("the recording holds NaN or infinity")
    return Recording(_mono(channels), rate)


def _mono(channels: NDArray[np.float32]) -> NDArray[np.float32]:
    """The channels' mean or, if they cancel in it, the loudest alone."""
    mean: NDArray[np.float32] = channels.mean(axis=1)
    powers = channels.var(axis=0)
    if_unrelated = powers.sum() / len(powers) ** 2
    return channels[:, powers.argmax()].copy() if mean.var() < if_unrelated / 4 else mean


def _text(content: bytes) -> str:
    try:
        text = content.decode("utf-8-sig").strip()
    except UnicodeDecodeError:
        raise UnusableSampleError("not UTF-8 text; save it as UTF-8") from None
    if not text:
        raise UnusableSampleError("the text is empty")
    return text
