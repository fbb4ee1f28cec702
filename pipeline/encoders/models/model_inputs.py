"""Samples as a Hugging Face model's inputs, batched so that no item affects another."""

import copy
import json
import math
import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoFeatureExtractor, AutoImageProcessor, AutoTokenizer
from transformers.tokenization_utils_base import VERY_LARGE_INTEGER

from embedgeom.encoders.models.checkpoint import Checkpoint
from embedgeom.encoders.samples import Recording, UnusableSampleError
from embedgeom.schemas.encoding import Encoding, Media
from embedgeom.schemas.errors import InputError

Tensors = Mapping[str, torch.Tensor]

# Memory grows with a batch's length in time, so that limits it as well as `batch_size`.
PADDED_SECONDS = {"cpu": 16, "cuda": 256}


@dataclass(frozen=True, eq=False)
class SampleTensors:
    """One sample, as a batch of one."""

    tensors: Tensors
    length: int | None = None
    """How many of the model's positions stand for the sample, where some may be padding."""


@dataclass(frozen=True, eq=False)
class ForwardPass:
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

    def passes(self, batch: Sequence[Any]) -> Iterator[ForwardPass]:
        """Samples of equal shape go together, which needs no padding."""
        alike = defaultdict(list)
        for row, sample in enumerate(batch):
            alike[tuple(tensor.shape for tensor in sample.tensors.values())].append(row)
        for rows in alike.values():
            names = batch[rows[0]].tensors
            tensors = {name: torch.cat([batch[r].tensors[name] for r in rows]) for name in names}
            yield ForwardPass(rows, tensors, [batch[row].length for row in rows])


class ImageInputs(ModelInputs):
    def __init__(self, model: Any, processor: Any) -> None:
        self.processor = processor
        self.constants: dict[str, torch.Tensor] = {}
        # It hides patches at random even outside training. This shows it all of them, in order.
        if model.config.model_type == "vit_mae":
            model.config.mask_ratio = 0.0
            order = torch.arange(model.embeddings.patch_embeddings.num_patches)
            self.constants["noise"] = order[None].float()

    def describe(self) -> dict[str, Any]:
        return super().describe() | ({"mask_ratio": 0} if self.constants else {})

    def prepare(self, sample: Image.Image) -> SampleTensors:
        return SampleTensors({**self.processor([sample], return_tensors="pt"), **self.constants})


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
    def __init__(self, model: Any, processor: Any) -> None:
        self.processor = processor
        self.rate: int = self.processor.sampling_rate
        self.config = config = model.config
        self.max_padded = PADDED_SECONDS[model.device.type] * self.rate
        # Batch norm, adapters and heads see padding, whatever the attention mask says.
        self.ignores_padding = (
            config.model_type in {"wav2vec2", "hubert", "wavlm"}
            and model is model.base_model
            and not getattr(config, "add_adapter", False)
            and not getattr(config, "conv_pos_batch_norm", False)
        )
        if self.ignores_padding:
            model.feature_extractor = OneAtATime(model.feature_extractor)
        self.least_frames = 1
        if hasattr(model, "tdnn"):  # An x-vector is a spread over what these convolutions leave.
            spans = zip(config.tdnn_kernel, config.tdnn_dilation, strict=True)
            self.least_frames = 2 + sum((kernel - 1) * dilation for kernel, dilation in spans)

    def prepare(self, sample: Recording) -> SampleTensors:
        sound = sample.resampled(self.rate)
        frames = self._frames(len(sound))
        if frames is not None and frames < self.least_frames:
            seconds = len(sound) / self.rate
            raise UnusableSampleError(f"{seconds:.3f} s is too short for the model")
        tensors = self.processor([sound], sampling_rate=self.rate, return_tensors="pt")
        return SampleTensors(tensors, frames if self.ignores_padding or self._is_whisper else None)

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

    def passes(self, batch: Sequence[SampleTensors]) -> Iterator[ForwardPass]:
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
            yield ForwardPass(rows, tensors, [batch[row].length for row in rows])


class TextInputs(ModelInputs):
    def __init__(self, model: Any, tokenizer: Any, prompt: str | None, max_tokens: int) -> None:
        self.processor, self.prompt, self.max_tokens = tokenizer, prompt or "", max_tokens
        tokenizer.padding_side = "right"  # Padding on the left would shift the tokens' positions.
        if tokenizer.pad_token is None:
            tokenizer.pad_token = tokenizer.eos_token
        # SigLIP reads its last position, and was trained with every text padded to full length.
        self.padding = "max_length" if model.config.model_type.startswith("siglip") else "longest"
        self.lock = threading.Lock()  # A tokenizer changes its own settings as it runs.

    def describe(self) -> dict[str, Any]:
        prompt = {"prompt": self.prompt} if self.prompt else {}
        return {"tokenizer": type(self.processor).__name__, "max_tokens": self.max_tokens, **prompt}

    def prepare(self, sample: str) -> str:
        return self.prompt + sample

    def passes(self, batch: Sequence[str]) -> Iterator[ForwardPass]:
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
        yield ForwardPass(range(len(batch)), tensors, lengths)


def load_inputs(
    model: Any, checkpoint: Checkpoint, encoding: Encoding, media: Media, given: Any = None
) -> ModelInputs:
    """With the checkpoint's processor, unless one is `given`."""

    def load(kind: Any, **options: Any) -> Any:
        if given is not None:  # It may be the processor of several media.
            part = {"image": "image_processor", "audio": "feature_extractor"}.get(
                media, "tokenizer"
            )
            return copy.deepcopy(getattr(given, part, given))
        return kind.from_pretrained(checkpoint.name, **checkpoint.loading, **options)

    if media == "image":
        # With Pillow, vectors are the same whether or not torchvision is installed.
        return ImageInputs(model, load(AutoImageProcessor, backend="pil"))
    if media == "audio":
        return AudioInputs(model, load(AutoFeatureExtractor))
    tokenizer = load(AutoTokenizer)
    limits = tokenizer.model_max_length, _positions(model) or VERY_LARGE_INTEGER
    longest = min(limits) if min(limits) < VERY_LARGE_INTEGER else 512
    length = token_limit(model, encoding.max_tokens or longest)
    return TextInputs(model, tokenizer, encoding.prompt, length)


def token_limit(model: Any, wanted: int) -> int:
    if wanted > (most := _positions(model) or wanted):
        raise InputError(f"The model reads at most {most} tokens. Lower `max_tokens`.")
    return wanted


def _positions(model: Any) -> int | None:
    """The most tokens that a model can read, if it has a limit."""
    for name, module in model.named_modules():
        # RoBERTa and its kin number their positions from after the padding token's.
        if (
            name.endswith("position_embeddings")
            and getattr(module, "padding_idx", None) is not None
        ):
            return int(len(module.weight) - module.padding_idx - 1)
    count = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    return count if count and count > 0 else None


def blank(media: Media) -> Any:
    silence = Recording(np.zeros(16_000, np.float32), 16_000)
    return {"image": Image.new("RGB", (224, 224)), "audio": silence, "text": "a"}[media]
