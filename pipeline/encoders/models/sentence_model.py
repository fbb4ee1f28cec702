"""A loaded sentence-transformers model, run by that library."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sentence_transformers import SentenceTransformer

from embedgeom.encoders.models.checkpoint import Checkpoint
from embedgeom.encoders.models.devices import torch_device
from embedgeom.encoders.models.model_inputs import TextInputs, blank, token_limit
from embedgeom.encoders.models.transformer import (
    BAD_CHECKPOINT,
    WRONG_MEDIA,
    explained,
    load_weights,
)
from embedgeom.schemas.encoding import Encoding, Media
from embedgeom.schemas.errors import InputError, suggestion


def load_sentence_model(checkpoint: Checkpoint, device: str) -> Any:
    options: Any = {"device": str(torch_device(device)), "model_kwargs": {"dtype": torch.float32}}
    with explained(f"{checkpoint.name} cannot be loaded", BAD_CHECKPOINT):
        model = SentenceTransformer(checkpoint.name, **options, **checkpoint.loading)
    # The library lets missing weights pass, and draws them.
    if (network := getattr(model[0], "auto_model", None)) is not None:
        load_weights(
            type(network), checkpoint, subfolder=checkpoint.read("modules.json")[0]["path"]
        )
    return model


class SentenceModel:
    def __init__(self, name: str, encoding: Encoding, media: Media, model: Any) -> None:
        self.name, self.model, self.device = name, model, model.device
        self.network = getattr(model[0], "auto_model", None)
        self.prompt = self._prompt(encoding)
        if encoding.max_tokens is not None:
            if self.network is None:
                raise InputError(f"{name} has no length to set. Remove `max_tokens`.")
            self.model.max_seq_length = token_limit(self.network, encoding.max_tokens)

        lock, preprocess = threading.Lock(), self.model.preprocess

        def in_turn(*arguments: Any, **options: Any) -> Any:
            with lock:  # A tokenizer changes its own settings as it runs.
                return preprocess(*arguments, **options)

        self.model.preprocess = in_turn
        with explained(f"{name} cannot embed {media}", WRONG_MEDIA):
            self.encode([blank(media)])

    def _prompt(self, encoding: Encoding) -> str | None:
        name, prompts = encoding.prompt_name, self.model.prompts
        if name is not None and name not in prompts:
            hint = suggestion(name, prompts)
            raise InputError(f"{self.name} has no prompt named {name!r}. {hint}")
        own: str | None = prompts.get(name or self.model.default_prompt_name)
        return own if encoding.prompt is None else encoding.prompt

    def describe(self) -> dict[str, Any]:
        how = {
            "modules": [type(module).__name__ for module in self.model],
            "prompt": self.prompt,
            "max_tokens": None if self.network is None else self.model.max_seq_length,
        }
        return {"pooling": "model", "preprocessing": how}

    def prepare(self, sample: Any) -> Any:
        return sample

    def encode(self, batch: Sequence[Any]) -> list[NDArray[np.float32]]:
        torch.set_num_threads(1)  # The executor runs one task a core, and this is set per thread.
        options = {"prompt": self.prompt, "batch_size": len(batch), "show_progress_bar": False}
        return [self.model.encode(list(batch), **options)]

    def first_module(self) -> tuple[Any, TextInputs]:
        """The transformer inside, with the inputs that the whole model gives it."""
        if self.network is None:
            raise InputError(f"{self.name} has no layers. Remove `layer` and `pooling`.")
        length = self.model.max_seq_length
        return self.network, TextInputs(self.network, self.model.tokenizer, self.prompt, length)
