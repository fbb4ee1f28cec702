"""Decoding a file's bytes into an image, a recording or a text."""

import threading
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
from embedgeom.ingest.arrays import to_numpy
from embedgeom.schemas.encoding import Encoding, Media

SUFFIXES: dict[Media, tuple[str, ...]] = {
    # HEIC and AAC cannot be decoded; they are listed so that such files are named, not passed over.
    "image": (
        *(".jpg", ".jpeg", ".jfif", ".jp2", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
        *(".avif", ".heic", ".heif", ".pbm", ".pgm", ".ppm", ".pnm"),
    ),
    "audio": (".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff", ".sph", ".m4a", ".aac"),
    "text": (".txt",),
    "array": (".npy",),
}

_reading_an_image = threading.Lock()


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
    """An upright RGB `PIL.Image.Image`, a `Recording`, a `str` or a NumPy array."""
    decoders: dict[Media, Callable[[], Any]] = {
        "image": lambda: _shown(lambda: Image.open(BytesIO(content))),
        "audio": lambda: _recording(content, encoding.max_seconds),
        "text": lambda: _text(content),
        "array": lambda: _array(content),
    }
    return decoders[media]()


def _shown(opened: Callable[[], Image.Image]) -> Image.Image:
    try:
        return as_displayed(opened())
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


def _array(content: bytes) -> NDArray[Any]:
    try:
        return np.asarray(np.lib.format.read_array(BytesIO(content)))
    except (ValueError, EOFError):
        raise UnusableSampleError("not an array of numbers in NumPy's format") from None


def as_file(sample: Any) -> bytes:
    """What a file of this text, PIL image or array would hold."""
    if isinstance(sample, str):
        return sample.encode(errors="surrogatepass")
    file = BytesIO()
    if isinstance(sample, Image.Image):
        with (
            _reading_an_image
        ):  # A list may hold one image twice, and Pillow reads it on first use.
            _shown(lambda: sample).save(file, "PPM")
    else:
        np.save(file, to_numpy(sample), allow_pickle=False)
    return file.getvalue()
