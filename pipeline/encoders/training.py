"""Fitting a bridge and a decision block to odd-one-out trials.

A trial is a row of three item numbers, the odd one last.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn.functional import cross_entropy

from embedgeom.encoders.heads import HEADS, WIDTH
from embedgeom.encoders.models.devices import one_thread
from embedgeom.schemas.errors import InputError

EVALUATION_BATCH = 4096


@dataclass(frozen=True)
class Schedule:
    learning_rate: float
    batch_size: int
    max_epochs: int
    patience: int


class Bridge(nn.Module):
    """A linear map from frozen features to the aligned space."""

    features: torch.Tensor

    def __init__(self, features: NDArray[Any]) -> None:
        super().__init__()
        # One learning rate suits any features once they are centred and about unit length.
        self.centre = features.mean(axis=0, dtype=np.float64)
        self.scale = math.sqrt(features.var(axis=0, dtype=np.float64).sum()) or 1.0
        self.register_buffer("features", self.standardised(features), persistent=False)
        self.linear = nn.Linear(features.shape[1], WIDTH)
        nn.init.zeros_(self.linear.bias)

    def forward(self, items: torch.Tensor) -> Any:
        return self.linear(self.features[items])

    def standardised(self, features: NDArray[Any]) -> torch.Tensor:
        return torch.from_numpy((features - self.centre) / self.scale).float()


class Aligner(nn.Module):
    """With no features, each item has a free vector instead of a bridge's output."""

    def __init__(self, features: NDArray[Any] | None, n_items: int, head: str, seed: int) -> None:
        super().__init__()
        self.generator = torch.Generator().manual_seed(seed)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.head = HEADS[head]()
            self.vectors = nn.Embedding(n_items, WIDTH) if features is None else Bridge(features)
            weights = next(self.vectors.parameters())
            nn.init.normal_(weights, std=self.head.initial_scale)

    @one_thread()
    def fit(
        self,
        train: NDArray[np.int64],
        validation: NDArray[np.int64] | None,
        schedule: Schedule,
        progress: Callable[[int, int], None],
    ) -> int:
        """Keep the weights of the epoch with the lowest validation loss, and return its number."""
        optimizer = torch.optim.Adam(self.parameters(), schedule.learning_rate, fused=True)
        checks = None if validation is None else self._shuffled(validation)
        best_epoch, best_loss, best_weights = 0, math.inf, self.state_dict()
        for epoch in range(1, schedule.max_epochs + 1):
            trials, odd = self._shuffled(train)
            size = schedule.batch_size
            for batch, answers in zip(trials.split(size), odd.split(size), strict=True):
                optimizer.zero_grad()
                cross_entropy(self.head(self.vectors(batch)), answers).backward()
                optimizer.step()
            progress(epoch, schedule.max_epochs)
            if checks is None:
                best_epoch = epoch
                continue
            loss = cross_entropy(self._logits(checks[0]), checks[1]).item()
            if loss < best_loss:
                best_epoch, best_loss, best_weights = epoch, loss, copy.deepcopy(self.state_dict())
            elif epoch - best_epoch >= schedule.patience:
                break
        if not best_epoch:
            raise InputError("Training diverged in its first epoch. Lower the learning rate.")
        self.load_state_dict(best_weights)
        return best_epoch

    def accuracy(self, test: NDArray[np.int64]) -> float:
        trials, odd = self._shuffled(test)
        return (self._logits(trials).argmax(dim=1) == odd).double().mean().item()

    @torch.no_grad()
    def project(self, features: NDArray[Any]) -> NDArray[np.float32]:
        assert isinstance(self.vectors, Bridge)
        return np.asarray(self.vectors.linear(self.vectors.standardised(features)).numpy())

    def free_vectors(self) -> NDArray[np.float32]:
        assert isinstance(self.vectors, nn.Embedding)
        return self.vectors.weight.detach().numpy()

    @torch.no_grad()
    def _logits(self, trials: torch.Tensor) -> torch.Tensor:
        return torch.cat([self.head(self.vectors(each)) for each in trials.split(EVALUATION_BATCH)])

    def _shuffled(self, trials: NDArray[np.int64]) -> tuple[torch.Tensor, torch.Tensor]:
        """Trials and their items in random order, and where each odd one went.

        The convolutional block sees positions, and would otherwise learn to answer "the last".
        """
        rows = torch.randperm(len(trials), generator=self.generator)
        places = torch.rand(len(trials), 3, generator=self.generator).argsort(dim=1)
        return torch.from_numpy(trials)[rows].gather(1, places), places.argmax(dim=1)
