"""Encoders with no weights: what the raw signal already gives."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image

from embedgeom.encoders.encoder import Encoder, ModelSize
from embedgeom.encoders.images import to_tensor, with_defaults
from embedgeom.encoders.samples import Recording
from embedgeom.schemas.encoding import Encoding, Media, Preprocess


class Pixels(Encoder):
    """The image itself, small and flattened."""

    takes = ("image",)
    options = ("preprocess",)

    def __init__(self, encoding: Encoding, media: Media) -> None:
        super().__init__(encoding, media)
        self.how = with_defaults(encoding.preprocess, Preprocess(size=32))

    def size(self, samples: Sequence[Any]) -> ModelSize:
        return ModelSize(len(self.prepare(Image.new("RGB", (1, 1)))), parameters=0)

    def load(self, device: str) -> dict[str, Any]:
        return {"preprocessing": self.how.model_dump()}

    def prepare(self, sample: Image.Image) -> NDArray[np.float32]:
        return to_tensor(sample, self.how).ravel()

    def encode(self, batch: Sequence[Any]) -> list[NDArray[Any]]:
        return [np.stack(batch)]


class LogMel(Encoder):
    """The mean and the standard deviation over time of each band's log energy."""

    takes = ("audio",)
    RATE, WINDOW, HOP, BANDS = 16_000, 400, 160, 40
    FLOOR = 1e-6

    def size(self, samples: Sequence[Any]) -> ModelSize:
        return ModelSize(2 * self.BANDS, parameters=0)

    def load(self, device: str) -> dict[str, Any]:
        self.filters = _mel_filters(np.fft.rfftfreq(self.WINDOW, 1 / self.RATE), self.BANDS)
        how = {"rate": self.RATE, "window": self.WINDOW, "hop": self.HOP, "bands": self.BANDS}
        return {"preprocessing": how}

    def prepare(self, sample: Recording) -> NDArray[np.float64]:
        sound = sample.resampled(self.RATE)
        sound = np.pad(sound, (0, max(0, self.WINDOW - len(sound))))
        frames = sliding_window_view(sound, self.WINDOW)[:: self.HOP] * np.hanning(self.WINDOW)
        energy = np.log(np.abs(np.fft.rfft(frames)) ** 2 @ self.filters + self.FLOOR)
        return np.concatenate([energy.mean(axis=0), energy.std(axis=0)])

    def encode(self, batch: Sequence[Any]) -> list[NDArray[Any]]:
        return [np.stack(batch)]


def _mel_filters(hertz: NDArray[Any], bands: int) -> NDArray[np.float64]:
    """Triangles, evenly spaced on HTK's mel scale: frequencies x bands."""
    mel = np.log1p(hertz / 700)
    peaks, spacing = np.linspace(0, mel[-1], bands + 2, retstep=True)
    return np.asarray(np.maximum(0, 1 - np.abs(mel[:, None] - peaks[1:-1]) / spacing))
