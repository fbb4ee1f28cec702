"""Encoders made of a model or a function that the caller holds. Only `load` imports torch."""

import copy
import sys
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from embedgeom.encoders.encoder import Encoder
from embedgeom.encoders.images import to_tensor, with_defaults
from embedgeom.encoders.models.checkpoint import Checkpoint
from embedgeom.encoders.models.huggingface import TEXT_OPTIONS, HuggingFace
from embedgeom.ingest.arrays import to_numpy
from embedgeom.ingest.formats.memory import is_instance
from embedgeom.schemas.encoding import Encoding, Media, Preprocess
from embedgeom.schemas.errors import InputError

# The most that rounding to 16 bits should move a vector, as a share of its length.
_HALF_PRECISION = 0.05


class InMemory(Encoder):
    given: ClassVar[Any]
    processor: ClassVar[Any]

    def weights(self) -> dict[str, Any]:
        """Nothing shows that an object still does what it did, so its vectors are never reused."""
        return {"call": uuid.uuid4().hex}


class LoadedTransformer(InMemory, HuggingFace):
    """A model of transformers or sentence-transformers, run as `hf:` would run it."""

    options = ("layer", "pooling", *TEXT_OPTIONS)

    def find(self) -> tuple[Checkpoint, bool]:
        if _is_sentence_model(self.given):
            if self.processor is not None:
                raise InputError(
                    "A sentence-transformers model has its own `processor`. Remove it."
                )
            return Checkpoint(str(self.encoding.encoder), None, False), True
        if self.processor is None and not self.given.name_or_path:
            raise InputError(
                f"{self.encoding.encoder} was not loaded from a checkpoint. Give its tokenizer, "
                "image processor or feature extractor as `processor`."
            )
        name = self.given.name_or_path or str(self.encoding.encoder)
        return Checkpoint(name, getattr(self.given.config, "_commit_hash", None), False), False

    def sentence_model(self, device: str) -> Any:
        from embedgeom.encoders.models.torch_module import for_inference

        return for_inference(self.given)

    def network(self, device: str) -> tuple[Any, Any, bool]:
        from embedgeom.encoders.models.model_inputs import load_inputs
        from embedgeom.encoders.models.torch_module import for_inference
        from embedgeom.encoders.models.transformer import explained, gives_embedding

        model, encoding = for_inference(self.given), self.encoding
        has_head = encoding.wants_own_vector and gives_embedding(type(model), self.media)
        if not has_head and type(model).__module__.startswith("transformers."):
            model = model.base_model
        # transformers draws a pooler's weights where a checkpoint has none, and leaves no trace.
        may_be_random = any("pooler" in name for name, _ in model.named_parameters())
        with explained(
            f"{self.checkpoint.name} cannot preprocess {self.media}", "Give `processor`."
        ):
            inputs = load_inputs(model, self.checkpoint, encoding, self.media, self.processor)
        return model, inputs, encoding.pooling == "model" or not may_be_random


class BatchFunction(InMemory):
    """A function from a batch of samples to their vectors. One thread makes all the calls."""

    takes = ("image", "audio", "text", "array")
    widths: list[int] | None = None
    is_known_to_ignore_batch = False

    def prepare(self, sample: Any) -> Any:
        return sample if self.processor is None else self.processor(sample)

    def encode(self, batch: Sequence[Any]) -> list[NDArray[Any]]:
        """Arrays of one shape are stacked, so nothing is padded."""
        alike = defaultdict(list)
        for row, sample in enumerate(batch):
            alike[getattr(sample, "shape", None)].append(row)
        groups = [self._layers([batch[row] for row in rows]) for rows in alike.values()]
        order = np.argsort(np.concatenate(list(alike.values())))
        return [np.concatenate(layer)[order] for layer in zip(*groups, strict=True)]

    def _layers(self, samples: list[Any]) -> list[NDArray[Any]]:
        if self.is_known_to_ignore_batch or len(samples) == 1:
            return self._checked(samples)
        # The last is the shortest, and so the most padded.
        alone, together = self._checked(copy.deepcopy(samples[-1:])), self._checked(samples)
        for one, many in zip(alone, together, strict=True):
            if np.linalg.norm(one[0] - many[-1]) > _HALF_PRECISION * np.linalg.norm(one[0]):
                raise InputError(
                    f"{self.encoding.encoder} gives an item another vector in a batch than alone. "
                    "Mask its padding and use no statistic of the batch, or set batch_size = 1."
                )
        self.is_known_to_ignore_batch = True
        return together

    def _checked(self, samples: list[Any]) -> list[NDArray[Any]]:
        layers = [to_numpy(each) for each in self.call(_stacked(samples))]
        for vectors in layers:
            if vectors.shape[:-1] != (len(samples),) or vectors.dtype.kind not in "biuf":
                raise InputError(
                    f"For a batch of {len(samples)}, {self.encoding.encoder} gave {vectors.dtype} "
                    f"of shape {vectors.shape}. It must take a batch, and give a row of numbers "
                    "for each sample."
                )
        widths = [vectors.shape[1] for vectors in layers]
        if widths != (self.widths or widths):
            raise InputError(
                f"{self.encoding.encoder} gave vectors of widths {self.widths}, and then {widths}. "
                "Resize or pool its inputs, so that every item gets the same width."
            )
        self.widths = widths
        return [vectors.astype(np.float32) for vectors in layers]

    def call(self, batch: Any) -> Sequence[Any]:
        return [self.given(batch)]


class TorchModule(BatchFunction):
    """Any other torch module, where it is and in its own precision."""

    options = ("layer", "pooling", "preprocess")

    def __init__(self, encoding: Encoding, media: Media) -> None:
        super().__init__(encoding, media)
        if encoding.preprocess is not None and (self.processor is not None or media != "image"):
            raise InputError("`preprocess` is for images that have no `processor`. Remove it.")
        if media == "audio" and self.processor is None:
            raise InputError(
                "A module does not say which sampling rate it takes. Give a `processor`, such as "
                "lambda sound: sound.resampled(16_000)."
            )

    def load(self, device: str) -> dict[str, Any]:
        from embedgeom.encoders.models.torch_module import TappedModule

        self.module = TappedModule(self.given, self.encoding)
        return {}

    def prepare(self, sample: Any) -> Any:
        if self.media != "image" or self.processor is not None:
            return super().prepare(sample)
        own_size = Preprocess(size=(sample.height, sample.width))
        return to_tensor(sample, with_defaults(self.encoding.preprocess, own_size))

    def call(self, batch: Any) -> Sequence[Any]:
        return self.module(batch)


def encoder_of(model: Callable[..., Any], processor: Any) -> type[InMemory]:
    kind: type[InMemory] = BatchFunction
    if _is_sentence_model(model) or is_instance(
        model, "transformers.modeling_utils", "PreTrainedModel"
    ):
        kind = LoadedTransformer
    elif is_instance(model, "torch.nn", "Module"):
        kind = TorchModule
    name = getattr(model, "__name__", type(model).__name__)
    return type(name, (kind,), {"given": staticmethod(model), "processor": staticmethod(processor)})


def _is_sentence_model(model: Any) -> bool:
    return is_instance(model, "sentence_transformers", "SentenceTransformer")


def _stacked(samples: list[Any]) -> Any:
    if is_instance(samples[0], "torch", "Tensor"):
        return sys.modules["torch"].stack(samples)
    return np.stack(samples) if isinstance(samples[0], np.ndarray) else samples
