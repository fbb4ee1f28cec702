"""Noticing when an upgrade of some library has changed an encoder's vectors.

Few upgrades do, so their versions are not in the cache's key, where each would embed all again.
"""

from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

import numpy as np
from numpy.typing import NDArray

from embedgeom.encoders import worker
from embedgeom.encoders.corpus import Content
from embedgeom.encoders.encoder import Encoder
from embedgeom.encoders.vector_cache import VectorCache
from embedgeom.schemas.records import digest
from embedgeom.storage.store import RECORD

_DECODING = ("pillow", "soundfile", "scipy")
_ITEMS_CHECKED = 8
_LAST_CHECK = digest("libraries")


def library_versions(encoder: Encoder) -> dict[str, str]:
    versions = {}
    for name in (*_DECODING, *encoder.libraries):
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions


def drop_outdated(
    pool: Executor, setup: worker.Setup, contents: Sequence[tuple[str, Content]]
) -> None:
    """After an upgrade, empty each cache whose vectors of some of these items no longer repeat."""
    versions = library_versions(setup.encoder)
    for layer, cache in enumerate(setup.caches):
        now = digest([cache.recipe, versions])
        if cache.store.load(_LAST_CHECK) != now:
            stored = _some_stored(cache, contents)
            if not (stored and pool.submit(worker.still_gives, setup, layer, stored).result()):
                cache.store.delete(*(name + RECORD for name in cache.index()))
            cache.store.save(_LAST_CHECK, now)


def _some_stored(
    cache: VectorCache, contents: Sequence[tuple[str, Content]]
) -> list[tuple[tuple[str, Content], NDArray[np.float32]]]:
    """Items from all along `contents`, with their cached vectors."""
    places = {
        h: (name, row) for name, rows in cache.index().items() for row, h in enumerate(rows.hashes)
    }
    found = [item for item in contents if item[0] in places]
    stored = []
    for at in np.linspace(0, len(found) - 1, min(len(found), _ITEMS_CHECKED), dtype=int):
        name, row = places[found[at][0]]
        stored.append((found[at], cache.read(name)[row]))
    return stored
