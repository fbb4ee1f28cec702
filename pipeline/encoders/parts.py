"""Vectors already computed, kept by the hash of the content that they stand for."""

import json
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from embedgeom.schemas.errors import InputError
from embedgeom.storage.urls import locate, redacted


@dataclass(frozen=True, eq=False)
class Part:
    """What one task computed for one space."""

    hashes: Sequence[str]
    vectors: NDArray[np.float32]
    facts: dict[str, Any]
    """What the loaded encoder said about itself."""


class Parts:
    """The folder SPACE.zarr.parts, which holds one file a task: RECIPE-ATTEMPT.npz."""

    def __init__(self, space: str, recipe: str) -> None:
        self.fs, path = locate(space)
        self.folder = f"{path}.parts"
        self.prefix = f"{self.folder}/{recipe}-"

    def write(self, part: Part) -> None:
        content = BytesIO()
        np.savez(content, hashes=part.hashes, vectors=part.vectors, facts=json.dumps(part.facts))
        try:
            self.fs.makedirs(self.folder, exist_ok=True)
            self.fs.pipe_file(f"{self.prefix}{uuid.uuid4().hex}.npz", content.getvalue())
        except OSError as error:
            raise InputError(redacted(f"{self.folder} cannot be written ({error}).")) from None

    def index(self) -> dict[str, list[str]]:
        """The hashes in each whole file.

        A zip file's directory comes last, so one that a kill cut short cannot pass for whole.
        """
        found = {}
        for path in self._files():
            if path.startswith(self.prefix):
                with suppress(BadZipFile):
                    found[path] = self._read(path, "hashes")[0].tolist()
        return found

    def read(self, paths: Sequence[str]) -> Iterator[Part]:
        for path in paths:
            try:
                hashes, vectors, facts = self._read(path, "hashes", "vectors", "facts")
            except BadZipFile:
                self.fs.rm_file(path)
                raise InputError(f"{path} was damaged. Run again to recompute it.") from None
            yield Part(hashes.tolist(), vectors, json.loads(facts.item()))

    def keep_only(self, paths: Sequence[str]) -> None:
        """Delete what other settings and removed files left behind."""
        for path in set(self._files()).difference(paths):
            self.fs.rm_file(path)

    def _files(self) -> list[str]:
        self.fs.invalidate_cache()  # Workers have written here since the last listing.
        return sorted(path for path in self.fs.find(self.folder) if path.endswith(".npz"))

    def _read(self, path: str, *names: str) -> list[NDArray[Any]]:
        with self.fs.open(path, "rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            return [arrays[name] for name in names]
