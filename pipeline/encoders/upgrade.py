"""Taking over the vectors that version 0.2 kept in SPACE.zarr.parts, as RECIPE-ATTEMPT.npz."""

import json
from collections.abc import Mapping
from concurrent.futures import Executor
from contextlib import suppress
from io import BytesIO
from typing import Any
from zipfile import BadZipFile

import numpy as np
import soundfile
from numpy.typing import NDArray
from PIL import Image, ImageOps

from embedgeom.encoders import worker
from embedgeom.encoders.corpus import Content
from embedgeom.encoders.encoder import Encoder
from embedgeom.encoders.samples import UnusableSampleError, decode
from embedgeom.encoders.vector_cache import OLD_PART, CachedRows, VectorCache
from embedgeom.schemas.records import digest
from embedgeom.storage.urls import locate


def adopt_old_parts(pool: Executor, setup: worker.Setup, contents: Mapping[str, Content]) -> None:
    """Move into the cache those old vectors of these hashes that are still right."""
    for cache in setup.caches:
        tasks = []
        for name in old_parts(cache, setup.encoder):
            hashes = map(str, _read(cache, name).get("hashes", ()))
            wanted = {each: contents[each] for each in hashes if each in contents}
            tasks += [pool.submit(_adopt, setup, cache, name, wanted)] if wanted else []
        for task in tasks:
            task.result()


def old_parts(cache: VectorCache, encoder: Encoder) -> list[str]:
    # A recipe then held the whole path of local weights.
    prefix = digest({**cache.recipe, "encoder": encoder.encoding.encoder})
    return [name for name in cache.entries(OLD_PART) if name.startswith(prefix)]


def _read(cache: VectorCache, name: str) -> dict[str, NDArray[Any]]:
    """Nothing, if a kill cut the file short."""
    filesystem, path = locate(f"{cache.store.url}/{name}{OLD_PART}")
    with suppress(BadZipFile):
        return dict(np.lib.npyio.NpzFile(BytesIO(filesystem.cat_file(path))))
    return {}


def _adopt(
    setup: worker.Setup, cache: VectorCache, name: str, contents: Mapping[str, Content]
) -> None:
    old, facts = _read(cache, name), worker.model(setup).facts
    # The facts name whatever is now done with a model that was not done then.
    if old and json.loads(old["facts"].item()) == json.loads(json.dumps(facts)):
        hashes = old["hashes"]
        kept = [h in contents and _decodes_as_then(contents[h], setup.encoder) for h in hashes]
        if any(kept):
            cache.write(CachedRows(hashes[kept].tolist(), facts), old["vectors"][kept])
    cache.store.delete(name + OLD_PART)


def _decodes_as_then(content: Content, encoder: Encoder) -> bool:
    try:
        sample = decode(data := content.read(), encoder.media, encoder.encoding)
    except (OSError, UnusableSampleError):
        return False
    if encoder.media == "audio":
        channels, _ = soundfile.read(
            BytesIO(data), len(sample.samples), dtype="float32", always_2d=True
        )
        return np.array_equal(channels.mean(axis=1), sample.samples)
    if encoder.media == "image":
        image = ImageOps.exif_transpose(Image.open(BytesIO(data)))
        if image.mode.startswith("I"):
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return np.array_equal(np.asarray(image.convert("RGB")), sample)
    return True
