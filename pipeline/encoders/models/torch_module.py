"""Running a caller's torch module, and reading its inner layers, without changing it."""

import copy
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch

from embedgeom.encoders.encoder import listed
from embedgeom.encoders.models.devices import placed
from embedgeom.encoders.models.pooling import pooled_tokens
from embedgeom.schemas.encoding import Encoding
from embedgeom.schemas.errors import InputError, suggestion


def for_inference(module: torch.nn.Module) -> Any:
    """A copy in evaluation mode that shares the original's tensors."""
    attributes = (each for part in module.modules() for each in vars(part).values())
    tensors = chain(module.parameters(), module.buffers(), filter(torch.is_tensor, attributes))
    return copy.deepcopy(module, {id(tensor): tensor for tensor in tensors}).eval()


class TappedModule:
    """Gives the pooled output of each layer that the encoding names."""

    def __init__(self, module: torch.nn.Module, encoding: Encoding) -> None:
        if encoding.pooling == "model":
            raise InputError(
                "A module's output is read as it is. Remove `pooling`, or pool by mean."
            )
        self.module, self.name = for_inference(module), encoding.encoder
        self.pooling = encoding.pooling or "mean"
        tensors = chain(module.parameters(), module.buffers(), [torch.zeros(0)])
        self.weight = next(filter(torch.is_floating_point, tensors))
        self.outputs: dict[Any, list[Any]] = {layer: [] for layer in listed(encoding.layer)}
        self.is_input = {
            layer for layer in self.outputs if isinstance(layer, int) and not self._depth(layer)
        }
        for layer in self.outputs.keys() - self.is_input - {None}:
            self._part(layer).register_forward_hook(partial(self._on_output, layer))

    def _depth(self, layer: int) -> int:
        """How many of a `Sequential`'s modules the input has passed."""
        if not isinstance(self.module, torch.nn.Sequential):
            raise InputError(
                f"{self.name} is not a Sequential, so its layers have no numbers. Name them as "
                f"its named_modules() does. {suggestion('', dict(self.module.named_children()))}"
            )
        if not -(count := len(self.module) + 1) <= layer < count:
            raise InputError(f"{self.name} has no layer {layer}. Choose from 0 to {count - 1}.")
        return layer % count

    def _part(self, layer: int | str) -> Any:
        if isinstance(layer, int):
            return self.module[self._depth(layer) - 1]
        parts = dict(self.module.named_modules(remove_duplicate=False))
        if layer not in parts:
            raise InputError(
                f"{self.name} has no layer {layer!r}. {suggestion(layer, filter(None, parts))}"
            )
        return parts[layer]

    def _on_output(self, layer: Any, part: Any, inputs: Any, output: Any) -> None:
        """Pooled or copied at once, since the next layer may work in place."""
        self.outputs[layer].append(self._vectors(layer, output))

    def _vectors(self, layer: Any, output: Any) -> torch.Tensor:
        states = output[0] if isinstance(output, tuple) else output
        if not torch.is_tensor(states):
            what = self.name if layer is None else f"Layer {layer!r} of {self.name}"
            raise InputError(
                f"{what} gives a {type(states).__name__}, not a tensor. Choose a `layer`, or give "
                "a function that calls the module and returns its vectors."
            )
        if states.ndim > 2:
            return pooled_tokens(states, self.pooling, [None] * len(states))
        return states.to(torch.float32, copy=True)

    @torch.inference_mode()
    def __call__(self, batch: Any) -> list[torch.Tensor]:
        if isinstance(batch, np.ndarray | torch.Tensor):
            batch = placed(torch.as_tensor(batch), self.weight.device, self.weight.dtype)
        for layer in self.outputs:
            self.outputs[layer] = [self._vectors(layer, batch)] if layer in self.is_input else []
        output = self.module(batch)
        if None in self.outputs:
            self.outputs[None].append(self._vectors(None, output))
        for layer, found in self.outputs.items():
            if len(found) != 1:
                raise InputError(
                    f"Layer {layer!r} of {self.name} runs {len(found)} times in a forward pass. "
                    "Choose one that runs once."
                )
        return [found[0] for found in self.outputs.values()]
