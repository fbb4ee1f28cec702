"""A loaded Hugging Face model: its forward pass, layers and pooling."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from transformers import AutoModel
from transformers.utils import logging

from embedgeom.encoders.devices import torch_device
from embedgeom.encoders.encoder import listed
from embedgeom.encoders.model_inputs import INPUTS, Pass
from embedgeom.encoders.samples import Recording
from embedgeom.schemas.encoding import Encoding, Media, Pooling
from embedgeom.schemas.errors import InputError

POOL: dict[Pooling, Callable[[torch.Tensor], torch.Tensor]] = {
    "mean": lambda tokens: tokens.mean(dim=0),
    "max": lambda tokens: tokens.amax(dim=0),
    "cls": lambda tokens: tokens[0],
    "last": lambda tokens: tokens[-1],
}

# Checkpoints often lack these, and hidden states do not depend on them.
OPTIONAL_WEIGHTS = ("pooler", "masked_spec_embed", "mask_token", "decoder.", "num_batches_tracked")

BAD_CHECKPOINT = "Check its files. A model with code of its own needs `trust_remote_code`."
WRONG_MEDIA = "Check that the model suits the files, or choose other files with `media`."


class Transformer:
    def __init__(
        self, checkpoint: str, commit: str | None, encoding: Encoding, media: Media, device: str
    ) -> None:
        self.checkpoint = checkpoint
        self.layers = listed(encoding.layer)
        self.device = torch_device(device)
        loading: dict[str, Any] = {
            "revision": commit,
            "trust_remote_code": encoding.trust_remote_code,
        }
        with _explained(f"{checkpoint} cannot be loaded", BAD_CHECKPOINT):
            model, report = AutoModel.from_pretrained(
                checkpoint, dtype=torch.float32, output_loading_info=True, **loading
            )
        missing = sorted(report["missing_keys"])
        if random := [key for key in missing if not any(w in key for w in OPTIONAL_WEIGHTS)]:
            raise InputError(
                f"{checkpoint} lacks {len(random)} weights of {type(model).__name__}, such as "
                f"{random[0]}, so its vectors would be random. Use a complete checkpoint."
            )
        model = model.to(self.device).eval()
        with _explained(f"{checkpoint} cannot preprocess {media}", WRONG_MEDIA):
            self.inputs = INPUTS[media](model, checkpoint, **loading)

        # A model of two media, such as CLIP, projects each into their shared space.
        tower = getattr(model, f"get_{media}_features", None)
        self.forward = tower or (model.get_encoder() if model.config.is_encoder_decoder else model)

        # Only an output shows which layers and pooling a model offers.
        with _explained(f"{checkpoint} cannot embed {media}", WRONG_MEDIA):
            trial = self._run(next(self.inputs.passes([self.inputs.prepare(_blank(media))])))
        self._check_layers(trial)
        has_pooler = trial.get("pooler_output") is not None
        has_pooler &= not any("pooler" in key for key in missing)
        prefers_pooler = encoding.layer is None and (media == "image" or tower is not None)
        self.pooling = encoding.pooling or ("model" if has_pooler and prefers_pooler else "mean")
        if self.pooling == "model" and not has_pooler:
            raise InputError(f'{checkpoint} has no trained pooled output. Use pooling = "mean".')

    def _check_layers(self, output: Any) -> None:
        count = len(output.get("hidden_states") or ())
        for layer in self.layers:
            if layer is not None and not -count <= layer < count:
                raise InputError(
                    f"{self.checkpoint} has no layer {layer}. Choose from 0 to {count - 1}."
                )

    def encode(self, batch: Sequence[Any]) -> list[NDArray[np.float32]]:
        rows: list[int] = []
        pooled = []
        for inputs in self.inputs.passes(batch):
            output = self._run(inputs)
            pooled.append([self._pool(output, layer, inputs) for layer in self.layers])
            rows += inputs.rows
        order = np.argsort(rows)
        return [torch.cat(layer).cpu().numpy()[order] for layer in zip(*pooled, strict=True)]

    @torch.inference_mode()
    def _run(self, inputs: Pass) -> Any:
        torch.set_num_threads(1)  # The executor runs one task a core, and this is set per thread.
        tensors = {name: tensor.to(self.device) for name, tensor in inputs.tensors.items()}
        return self.forward(**tensors, output_hidden_states=self.layers != (None,))

    def _pool(self, output: Any, layer: int | None, inputs: Pass) -> torch.Tensor:
        if self.pooling == "model":
            return torch.flatten(output.pooler_output, 1)
        states = output.last_hidden_state if layer is None else output.hidden_states[layer]
        if states.ndim == 4:  # A convolutional map: each position is a token.
            states = states.flatten(2).mT
        pool = POOL[self.pooling]
        items = zip(states, inputs.lengths, strict=True)
        return torch.stack([pool(tokens[:length]) for tokens, length in items])


def _blank(media: Media) -> Any:
    silence = Recording(np.zeros(16_000, np.float32), 16_000)
    return {"image": Image.new("RGB", (224, 224)), "audio": silence, "text": "a"}[media]


@contextmanager
def _explained(problem: str, fix: str) -> Iterator[None]:
    """Replace transformers' reports and tracebacks by one message."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    except Exception as error:  # Each architecture and file format raises its own.
        first_sentence = " ".join(str(error).split()).partition(". ")[0].rstrip(".")
        raise InputError(f"{problem} ({first_sentence}). {fix}") from None
    finally:
        logging.set_verbosity(verbosity)
