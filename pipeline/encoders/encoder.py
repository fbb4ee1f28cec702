"""What an encoder is. Other packages subclass this too."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from numpy.typing import NDArray

from embedgeom.schemas.encoding import Encoding, Media


@dataclass(frozen=True)
class ModelSize:
    """A rough size, for `plan`. The defaults are those of ViT-Base."""

    width: int = 768
    parameters: float = 85e6
    positions: float = 200
    """How many times an item meets each parameter: its tokens, patches or frames."""


class Encoder(ABC):
    """Turns samples into vectors.

    An instance is made in the calling process and pickled to the workers, so whatever is large
    belongs in `load`. After that, several threads call `prepare` and `encode` at once.
    """

    takes: ClassVar[tuple[Media, ...]]
    """The kinds of sample it can embed."""
    options: ClassVar[tuple[str, ...]] = ()
    """The fields of `Encoding` that it reads, beyond those that apply to every encoder."""
    version: ClassVar[int] = 1
    """Raise it when the same settings start to give other vectors."""
    libraries: ClassVar[tuple[str, ...]] = ()
    """Packages whose upgrade may change its vectors. After one, a few stored ones are checked."""

    on_gpu = False
    """Set by `load`."""

    def __init__(self, encoding: Encoding, media: Media) -> None:
        self.encoding = encoding
        self.media = media

    def weights(self) -> dict[str, Any]:
        """What identifies the weights, found without loading them. A change embeds again."""
        return {}

    def size(self, samples: Sequence[Any]) -> ModelSize:
        """For samples like these, found without loading the model."""
        return ModelSize()

    def load(self, device: str) -> dict[str, Any]:
        """Load the model on `auto`, `cpu` or `gpu`. Returns facts to store with the space."""
        return {}

    def prepare(self, sample: Any) -> Any:
        """Preprocess one sample. `UnusableSampleError` skips it; `InputError` stops the run."""
        return sample

    @abstractmethod
    def encode(self, batch: Sequence[Any]) -> list[NDArray[Any]]:
        """The vectors of prepared samples: one array a layer, or one in all without `layer`."""


def listed(option: Any) -> tuple[Any, ...]:
    """The values of an option that takes one value or a list."""
    return option if isinstance(option, tuple) else (option,)


def hash_files(files: Iterable[Path]) -> str:
    """The revision of weights that are local files."""
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
