"""Vectors already computed, kept by the hash of the content that they stand for."""

import re
import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedgeom.schemas.errors import InputError
from embedgeom.schemas.records import Damaged, Record, digest
from embedgeom.storage.store import RECORD, ZarrStore
from embedgeom.storage.urls import redacted

OLD_PART = ".npz"
"""How version 0.2 ended an entry's name."""

_ENTRY = re.compile(r"[0-9a-f]{32}-[0-9a-f]{32}")


class CachedRows(Record):
    """What one task computed for one space. The vectors are in the array of the same name."""

    hashes: Sequence[str]
    facts: Mapping[str, Any]
    """What the loaded encoder said about itself."""


@dataclass(frozen=True)
class VectorCache:
    """A store beside the space, SPACE.zarr.parts, with one entry a task: RECIPE-ATTEMPT."""

    space: str
    recipe: Mapping[str, Any]

    @property
    def store(self) -> ZarrStore:
        return ZarrStore(f"{self.space}.parts")

    def write(self, rows: CachedRows, vectors: NDArray[np.float32]) -> None:
        name = f"{digest(self.recipe)}-{uuid.uuid4().hex}"
        self.store.put_array(name, vectors)
        self.store.save(name, rows)

    def index(self) -> dict[str, CachedRows]:
        prefix = digest(self.recipe)
        names = [name for name in self.entries(RECORD) if name.startswith(prefix)]
        found = zip(names, self.store.load_many(names), strict=True)
        return {name: rows for name, rows in found if rows is not None}

    def read(self, name: str) -> NDArray[np.float32]:
        try:
            return self.store.read_array(name, slice(None))
        except Damaged:
            self.store.forget(name)
            where = redacted(f"{self.store.url}/{name}")
            raise InputError(f"{where} was damaged. Run again to recompute it.") from None

    def keep_only(self, names: Collection[str]) -> None:
        """Delete what other settings, removed files and killed tasks left behind."""
        for ending in (RECORD, "", OLD_PART):
            self.store.delete(*(name + ending for name in set(self.entries(ending)) - set(names)))

    def entries(self, ending: str) -> list[str]:
        """The names that a task gave to files with this ending. Any others are the user's."""
        names = (name for name in self.store.names("") if name.endswith(ending))
        return sorted(filter(_ENTRY.fullmatch, (name.removesuffix(ending) for name in names)))
