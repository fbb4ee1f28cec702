"""An encoder: text as the number of times that each letter occurs."""

from collections.abc import Sequence
from string import ascii_lowercase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedgeom.encoders.encoder import Encoder


class Letters(Encoder):
    takes = ("text",)

    def encode(self, batch: Sequence[str]) -> list[NDArray[Any]]:
        counts = [[text.lower().count(letter) for letter in ascii_lowercase] for text in batch]
        return [np.array(counts, np.float32)]
