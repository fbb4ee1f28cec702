"""The rough size of a Hugging Face model, from its JSON files alone."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from embedgeom.encoders.encoder import ModelSize
from embedgeom.encoders.models.checkpoint import Checkpoint
from embedgeom.schemas.encoding import Encoding, Media

_CHARACTERS_A_TOKEN = 4
_FRAMES_A_SECOND = 50
_RESNET_50 = 25e6


def size_of(
    checkpoint: Checkpoint, encoding: Encoding, media: Media, samples: Sequence[Any]
) -> ModelSize:
    whole = checkpoint.read("config.json") or {}
    config = whole | (whole.get(f"{'vision' if media == 'image' else media}_config") or {})
    if stages := config.get("hidden_sizes"):
        return ModelSize(stages[-1], _RESNET_50)
    # A configuration leaves out what its class has as a default, which is mostly a base model's.
    width = _first(config, "hidden_size", "d_model", "n_embd", "dim") or ModelSize.width
    depth = _first(
        config, "num_hidden_layers", "encoder_layers", "num_layers", "n_layer", "n_layers"
    )
    parameters = 12 * (depth or 12) * width**2
    if encoding.wants_own_vector:
        width = _head_width(checkpoint, whole) or width
    if media == "image":
        crop = (checkpoint.read("preprocessor_config.json") or {}).get("crop_size")
        side = crop.get("height") if isinstance(crop, dict) else crop
        side = side or _first(config, "image_size") or 224
        return ModelSize(width, parameters, (side / (_first(config, "patch_size") or 16)) ** 2)
    if media == "audio":
        frames = [_FRAMES_A_SECOND * len(each.samples) / each.rate for each in samples]
        padded = _first(config, "max_source_positions")
        return ModelSize(width, parameters, padded or float(np.mean(frames)))
    own = _first(checkpoint.read("sentence_bert_config.json") or {}, "max_seq_length")
    longest = encoding.max_tokens or own or _first(config, "max_position_embeddings") or 512
    tokens = [min(2 + len(text) / _CHARACTERS_A_TOKEN, longest) for text in samples]
    return ModelSize(width, parameters, float(np.mean(tokens)))


def _head_width(checkpoint: Checkpoint, config: Mapping[str, Any]) -> int | None:
    for module in reversed(checkpoint.read("modules.json") or []):
        if module["type"].endswith("Dense"):
            return _first(checkpoint.read(f"{module['path']}/config.json") or {}, "out_features")
    has_x_vector = "XVector" in str(config.get("architectures"))
    return _first(config, "xvector_output_dim" if has_x_vector else "projection_dim")


def _first(config: Mapping[str, Any], *names: str) -> int | None:
    return next((value for value in map(config.get, names) if isinstance(value, int)), None)
