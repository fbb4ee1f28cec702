"""From an item's tokens to one vector."""

from collections.abc import Callable, Sequence

import torch

from embedgeom.schemas.encoding import Pooling

_POOL: dict[Pooling, Callable[[torch.Tensor], torch.Tensor]] = {
    "mean": lambda tokens: tokens.mean(dim=0),
    "max": lambda tokens: tokens.amax(dim=0),
    "cls": lambda tokens: tokens[0],
    "last": lambda tokens: tokens[-1],
}


def pooled_tokens(
    states: torch.Tensor, pooling: Pooling, lengths: Sequence[int | None]
) -> torch.Tensor:
    """`states` is items x tokens x width, of which each item's first `length` tokens count."""
    if states.ndim > 3:  # A convolutional map: each position is a token.
        states = states.flatten(2).mT
    items = zip(states.float(), lengths, strict=True)
    return torch.stack([_POOL[pooling](tokens[:length]) for tokens, length in items])
