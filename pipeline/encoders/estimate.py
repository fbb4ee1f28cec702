"""What embedding would have to do, found from the names of the items and a few of their files."""

import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedgeom.encoders.assembly import current_provenance, describe_items
from embedgeom.encoders.embed import Assignment
from embedgeom.encoders.encoder import Encoder, ModelSize
from embedgeom.encoders.samples import UnusableSampleError, decode
from embedgeom.encoders.upgrade import old_parts
from embedgeom.encoders.vector_cache import VectorCache
from embedgeom.ingest import stored_items
from embedgeom.ingest.contents import Array
from embedgeom.ingest.source import row_blocks
from embedgeom.ingest.stored import read_space
from embedgeom.schemas.errors import InputError

_ITEMS_OPENED = 16


@dataclass(frozen=True, eq=False)
class EmbeddingEstimate:
    """Of one revision, whose layers come from one forward pass."""

    sources: Sequence[str | Array]
    """For each layer: its space if that would stay as it is, or else a stand-in of its shape."""
    n_items: int
    """To embed."""
    why: str | None
    """None if nothing would change."""
    size: ModelSize
    decoding_seconds: float
    """Of one item."""


def estimate(work: Assignment) -> Iterator[EmbeddingEstimate]:
    """A file that an earlier run embedded is taken to be unchanged."""
    for encoder, caches in work.encoders:
        changes = [_change(work, encoder, cache) for cache in caches]
        if not any(changes):
            yield EmbeddingEstimate([cache.space for cache in caches], 0, None, ModelSize(), 0)
            continue
        started = time.perf_counter()
        samples = _some_samples(work, encoder)
        decoding_seconds = (time.perf_counter() - started) / len(samples)
        size = encoder.size(samples)
        sources = [
            _stand_in(work, size.width) if change else cache.space
            for cache, change in zip(caches, changes, strict=True)
        ]
        yield EmbeddingEstimate(sources, *max(filter(None, changes)), size, decoding_seconds)


def _change(work: Assignment, encoder: Encoder, cache: VectorCache) -> tuple[int, str] | None:
    """How many items a space lacks, and why it would be written again."""
    made, n_items = current_provenance(cache.space, "embed"), len(work.items)
    cached = sum(len(rows.hashes) for rows in cache.index().values())
    changed = [
        key for key, value in cache.recipe.items() if key != "encoder" and made.get(key) != value
    ]
    if changed or not (cached or old_parts(cache, encoder)):
        why = "new" if not made else f"{changed[0] if changed else 'an option'} changed"
        return max(n_items - cached, 0), why
    stored = read_space(cache.space).items
    assert stored.ids is not None
    had, has = set(stored.ids.to_pylist()), {item.id for item in work.items}
    if (n_new := len(has - had) - made.get("n_skipped", 0)) > 0 or had - has:
        return max(n_new, 0), "source changed"
    return None


def _some_samples(work: Assignment, encoder: Encoder) -> list[Any]:
    samples: list[Any] = []
    spread = np.random.default_rng(0).permutation(len(work.items))
    for item in (work.items[at] for at in spread):
        with suppress(OSError, UnusableSampleError):
            samples.append(decode(item.content.read(), encoder.media, encoder.encoding))
        if len(samples) == _ITEMS_OPENED:
            break
    if not samples:
        raise InputError(
            f"None of the {len(work.items):,} items of {work.corpus.origin} can be read."
        )
    return samples


@dataclass(frozen=True)
class _UnknownRows:
    """Rows that no step has seen, so that all that follows them is to be computed."""

    shape: tuple[int, int]
    seed: int

    def read(self, start: int, stop: int) -> NDArray[Any]:
        row = np.random.default_rng(self.seed).random(self.shape[1], np.float32)
        return np.broadcast_to(row, (min(stop, self.shape[0]) - start, len(row)))


def _stand_in(work: Assignment, width: int) -> Array:
    token = uuid.uuid4()
    rows = _UnknownRows((len(work.items), width), token.int)
    about = stored_items.to_frame(describe_items(work.corpus, work.items))
    hashes = (token.hex,) * len(row_blocks(rows.shape))
    return Array(rows, about, hashes, part="the encoder (estimated)")
