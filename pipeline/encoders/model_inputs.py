"""Samples as a Hugging Face model's inputs, batched so that no item affects another."""

import json
import math
import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoFeatureExtractor, AutoImageProcessor, AutoTokenizer

from embedgeom.encoders.samples import Recording, UnusableSampleError
from embedgeom.schemas.encoding import Media

Tensors = Mapping[str, torch.Tensor]

# Memory grows with a batch's length in time, so that limits it as well as `batch_size`.
PADDED_SECONDS = {"cpu": 16, "cuda": 256}


@dataclass(frozen=True, eq=False)
class Prepared:
    """One sample, as a batch of one."""

    tensors: Tensors
    length: int | None = None
    """How many of the model's positions stand for the sample, where some may be padding."""


@dataclass(frozen=True, eq=False)
class Pass:
    """The inputs of one forward pass."""

    rows: Sequence[int]
    """Positions in the batch."""
    tensors: Tensors
    lengths: Sequence[int | None]


class ModelInputs(ABC):
    processor: Any

    def describe(self) -> dict[str, Any]:
        return dict(json.loads(self.processor.to_json_string()))

    @abstractmethod
    def prepare(self, sample: Any) -> Any: ...

    def passes(self, batch: Sequence[Any]) -> Iterator[Pass]:
        """Samples of equal shape go together, which needs no padding."""
        alike = defaultdict(list)
        for row, sample in enumerate(batch):
            alike[tuple(tensor.shape for tensor in sample.tensors.values())].append(row)
        for rows in alike.values():
            names = batch[rows[0]].tensors
            tensors = {name: torch.cat([batch[r].tensors[name] for r in rows]) for name in names}
            yield Pass(rows, tensors, [batch[row].length for row in rows])


class ImageInputs(ModelInputs):
    def __init__(self, model: Any, checkpoint: str, **loading: Any) -> None:
        # With Pillow, vectors are the same whether or not torchvision is installed.
        self.processor = AutoImageProcessor.from_pretrained(checkpoint, backend="pil", **loading)

    def prepare(self, sample: Image.Image) -> Prepared:
        return Prepared(self.processor([sample], return_tensors="pt"))


class OneAtATime(torch.nn.Module):
    """Runs a speech model's convolutions on each recording without its padding, which is NaN.

    Their group norm averages over time, and takes no mask. The layers after them do take one.
    """

    def __init__(self, convolutions: torch.nn.Module) -> None:
        super().__init__()
        self.convolutions = convolutions

    def forward(self, sounds: torch.Tensor) -> torch.Tensor:
        frames = [self.convolutions(sound[sound.isfinite()][None])[0].T for sound in sounds]
        return pad_sequence(frames, batch_first=True).mT


class AudioInputs(ModelInputs):
    def __init__(self, model: Any, checkpoint: str, **loading: Any) -> None:
        self.processor = AutoFeatureExtractor.from_pretrained(checkpoint, **loading)
        self.rate: int = self.processor.sampling_rate
        self.config = config = model.config
        self.max_padded = PADDED_SECONDS[model.device.type] * self.rate
        # Batch norm and adapters see padding, whatever the attention mask says.
        self.ignores_padding = (
            config.model_type in {"wav2vec2", "hubert", "wavlm"}
            and not getattr(config, "add_adapter", False)
            and not getattr(config, "conv_pos_batch_norm", False)
        )
        if self.ignores_padding:
            model.feature_extractor = OneAtATime(model.feature_extractor)

    def prepare(self, sample: Recording) -> Prepared:
        sound = sample.resampled(self.rate)
        frames = self._frames(len(sound))
        if frames is not None and frames < 1:
            seconds = len(sound) / self.rate
            raise UnusableSampleError(f"{seconds:.3f} s is shorter than one frame of the model")
        tensors = self.processor([sound], sampling_rate=self.rate, return_tensors="pt")
        return Prepared(tensors, frames if self.ignores_padding or self._is_whisper else None)

    @property
    def _is_whisper(self) -> bool:
        return bool(self.config.model_type == "whisper")

    def _frames(self, length: int) -> int | None:
        if self._is_whisper:  # It pads every recording to 30 s, and halves the frame rate.
            return math.ceil(length / (2 * int(self.processor.hop_length)))
        if not hasattr(self.config, "conv_kernel"):
            return None
        for kernel, stride in zip(self.config.conv_kernel, self.config.conv_stride, strict=True):
            length = (length - kernel) // stride + 1
        return length

    def passes(self, batch: Sequence[Prepared]) -> Iterator[Pass]:
        if not self.ignores_padding:
            yield from super().passes(batch)
            return
        sounds = [sample.tensors["input_values"][0] for sample in batch]
        waiting = sorted(range(len(batch)), key=lambda row: -len(sounds[row]))
        while waiting:
            count = max(1, self.max_padded // len(sounds[waiting[0]]))
            rows, waiting = waiting[:count], waiting[count:]
            padded = pad_sequence(
                [sounds[r] for r in rows], batch_first=True, padding_value=math.nan
            )
            tensors = {"input_values": padded, "attention_mask": padded.isfinite().long()}
            yield Pass(rows, tensors, [batch[row].length for row in rows])


class TextInputs(ModelInputs):
    def __init__(self, model: Any, checkpoint: str, **loading: Any) -> None:
        # Padding on the left would shift the tokens' positions.
        self.processor = AutoTokenizer.from_pretrained(checkpoint, padding_side="right", **loading)
        if self.processor.pad_token is None:
            self.processor.pad_token = self.processor.eos_token
        positions = getattr(model.config.get_text_config(), "max_position_embeddings", 512)
        self.max_tokens: int = min(self.processor.model_max_length, positions)
        # SigLIP reads its last position, and was trained with every text padded to full length.
        self.padding = "max_length" if model.config.model_type.startswith("siglip") else "longest"
        self.lock = threading.Lock()  # A tokenizer changes its own settings as it runs.

    def describe(self) -> dict[str, Any]:
        return {"tokenizer": type(self.processor).__name__, "max_tokens": self.max_tokens}

    def prepare(self, sample: str) -> str:
        return sample

    def passes(self, batch: Sequence[str]) -> Iterator[Pass]:
        with self.lock:
            tensors = self.processor(
                list(batch),
                padding=self.padding,
                truncation=True,
                max_length=self.max_tokens,
                return_tensors="pt",
            )
        mask = tensors.get("attention_mask")
        lengths = [None] * len(batch) if mask is None else mask.sum(dim=1).tolist()
        yield Pass(range(len(batch)), tensors, lengths)


INPUTS: dict[Media, Callable[..., ModelInputs]] = {
    "image": ImageInputs,
    "audio": AudioInputs,
    "text": TextInputs,
}
