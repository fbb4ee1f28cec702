"""A loaded Hugging Face model: its forward pass, layers and pooling."""

import inspect
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, get_args

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from transformers.utils import logging

from embedgeom.encoders.encoder import listed
from embedgeom.encoders.models.checkpoint import Checkpoint
from embedgeom.encoders.models.devices import placed, torch_device
from embedgeom.encoders.models.model_inputs import ForwardPass, ModelInputs, blank, load_inputs
from embedgeom.encoders.models.pooling import pooled_tokens
from embedgeom.schemas.encoding import Encoding, Media
from embedgeom.schemas.errors import InputError

# Checkpoints often lack these, and hidden states do not depend on them.
OPTIONAL_WEIGHTS = ("pooler", "masked_spec_embed", "mask_token", "decoder.", "num_batches_tracked")

BAD_CHECKPOINT = "Check its files. A model with code of its own needs `trust_remote_code`."
WRONG_MEDIA = "Check that the model suits the files, or choose other files with `media`."


def load_weights(kind: Any, checkpoint: Checkpoint, **options: Any) -> tuple[Any, bool]:
    """The model, and whether the checkpoint holds its pooler's weights."""
    with explained(f"{checkpoint.name} cannot be loaded", BAD_CHECKPOINT):
        model, report = kind.from_pretrained(
            checkpoint.name, output_loading_info=True, **checkpoint.loading, **options
        )
    missing = sorted(report["missing_keys"])
    if random := [key for key in missing if not any(w in key for w in OPTIONAL_WEIGHTS)]:
        raise InputError(
            f"{checkpoint.name} lacks {len(random)} weights of {type(model).__name__}, such as "
            f"{random[0]}, so its vectors would be random. Use a complete checkpoint."
        )
    return model, not any("pooler" in key for key in missing)


def load_network(
    checkpoint: Checkpoint, encoding: Encoding, media: Media, device: str
) -> tuple[Any, ModelInputs, bool]:
    saved_as = (checkpoint.read("config.json") or {}).get("architectures") or [""]
    with explained(f"{checkpoint.name} cannot be loaded", BAD_CHECKPOINT):
        kind = getattr(transformers, saved_as[0], None)
        has_head = encoding.wants_own_vector and gives_embedding(kind, media)
    model, is_pooler_trained = load_weights(
        kind if has_head else transformers.AutoModel, checkpoint, dtype=torch.float32
    )
    model = model.to(torch_device(device)).eval()
    with explained(f"{checkpoint.name} cannot preprocess {media}", WRONG_MEDIA):
        return model, load_inputs(model, checkpoint, encoding, media), is_pooler_trained


def gives_embedding(kind: Any, media: Media) -> bool:
    """Whether a class of transformers declares an embedding among its outputs."""
    if not hasattr(kind, "forward") or kind.can_generate():
        return False
    signature = inspect.signature(kind.forward, eval_str=True)
    # A model of two media is run a tower at a time, whatever task it was saved for.
    if {"input_ids", "pixel_values"} <= signature.parameters.keys():
        return False
    declared = signature.return_annotation
    outputs = (
        getattr(each, "__dataclass_fields__", ()) for each in (declared, *get_args(declared))
    )
    return any(_embedding_among(names, media) for names in outputs)


def _embedding_among(outputs: Collection[str], media: Media) -> str | None:
    """By the library's conventions. A pooled output counts where there are no tokens beside it."""
    names = [f"{media}_embeds", "embeddings"]
    names += ["pooler_output"] * ("last_hidden_state" not in outputs)
    return next((name for name in names if name in outputs), None)


class Transformer:
    def __init__(
        self,
        name: str,
        encoding: Encoding,
        media: Media,
        model: Any,
        inputs: ModelInputs,
        is_pooler_trained: bool = False,
    ) -> None:
        self.name, self.device, self.dtype, self.inputs = name, model.device, model.dtype, inputs
        self.layers = listed(encoding.layer)

        # A model of two media, such as CLIP, projects each into their shared space.
        tower = getattr(model, f"get_{media}_features", None)
        self.forward = tower or (model.get_encoder() if model.config.is_encoder_decoder else model)

        # Only an output shows which layers and pooling a model offers.
        with explained(f"{self.name} cannot embed {media}", WRONG_MEDIA):
            trial = self._run(next(inputs.passes([inputs.prepare(blank(media))])))
            self.head = _embedding_among(trial.keys(), media) if encoding.wants_own_vector else None
        self._check_layers(trial)
        has_pooler = is_pooler_trained and trial.get("pooler_output") is not None
        prefers_pooler = encoding.layer is None and (media == "image" or tower is not None)
        is_own = self.head is not None or (has_pooler and prefers_pooler)
        self.pooling = encoding.pooling or ("model" if is_own else "mean")
        if self.pooling == "model" and not (self.head or has_pooler):
            raise InputError(f'{self.name} has no trained pooled output. Use pooling = "mean".')
        if self.head and trial[self.head].ndim != 2:
            raise InputError(f'{self.name} gives several vectors an item. Use pooling = "mean".')

    def describe(self) -> dict[str, Any]:
        head = {"output": self.head} if self.head else {}
        return {"pooling": self.pooling, **head, "preprocessing": self.inputs.describe()}

    def prepare(self, sample: Any) -> Any:
        return self.inputs.prepare(sample)

    def _check_layers(self, output: Any) -> None:
        count = len(output.get("hidden_states") or ())
        for layer in self.layers:
            if layer is not None and not -count <= layer < count:
                raise InputError(f"{self.name} has no layer {layer}. Choose from 0 to {count - 1}.")

    def encode(self, batch: Sequence[Any]) -> list[NDArray[np.float32]]:
        rows: list[int] = []
        pooled = []
        for inputs in self.inputs.passes(batch):
            output = self._run(inputs)
            pooled.append([self._pool(output, layer, inputs) for layer in self.layers])
            rows += inputs.rows
        order = np.argsort(rows)
        return [
            torch.cat(layer).float().cpu().numpy()[order] for layer in zip(*pooled, strict=True)
        ]

    @torch.inference_mode()
    def _run(self, inputs: ForwardPass) -> Any:
        torch.set_num_threads(1)  # The executor runs one task a core, and this is set per thread.
        tensors = {name: placed(x, self.device, self.dtype) for name, x in inputs.tensors.items()}
        return self.forward(**tensors, output_hidden_states=self.layers != (None,))

    def _pool(self, output: Any, layer: int | None, inputs: ForwardPass) -> torch.Tensor:
        if self.pooling == "model":
            return torch.flatten(output[self.head or "pooler_output"], 1)
        states = output.last_hidden_state if layer is None else output.hidden_states[layer]
        return pooled_tokens(states, self.pooling, inputs.lengths)


@contextmanager
def explained(problem: str, fix: str) -> Iterator[None]:
    """Replace transformers' reports and tracebacks by one message."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Each architecture and file format raises its own.
        first_sentence = " ".join(str(error).split()).partition(". ")[0].rstrip(".")
        raise InputError(f"{problem} ({first_sentence}). {fix}") from None
    finally:
        logging.set_verbosity(verbosity)
