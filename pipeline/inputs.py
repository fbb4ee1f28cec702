"""Getting a study's inputs ready: embed what needs it, open every source, and scan it."""

import math
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from embedgeom.cluster import Workers
from embedgeom.ingest import open_source
from embedgeom.ingest.source import ArrayRows, Source
from embedgeom.jobs.steps import Note
from embedgeom.prepare import Scan, scan
from embedgeom.progress import Progress
from embedgeom.schemas.encoding import Encoding
from embedgeom.schemas.errors import InputError
from embedgeom.schemas.records import digest
from embedgeom.schemas.space import SpaceSpec
from embedgeom.schemas.study import Study, StudySpace
from embedgeom.store import Store, ZarrStore

if TYPE_CHECKING:
    from embedgeom.encoders.embed import Embedded

# `plan` reads a source up to this size, which takes a moment.
_QUICK_VALUES = 2**24


@dataclass(frozen=True)
class Input:
    source: Source
    scan: Scan
    is_read: bool = True
    """False when `plan` has only assumed what the source holds."""


def open_sources(study: Study) -> list[Source]:
    return [open_source(spec) for spec in study.space]


def scan_sources(sources: Sequence[Source], store: Store, workers: Workers) -> list[Input]:
    """Hash every source that does not vouch for its blocks, or that has never been checked."""
    known = [_checked_before(source, store) for source in sources]
    fresh = iter(scan([s for s, k in zip(sources, known, strict=True) if not k], workers.executor))
    return [Input(s, k or next(fresh)) for s, k in zip(sources, known, strict=True)]


def guess_sources(sources: Sequence[Source], store: Store, workers: Workers) -> list[Input]:
    """As `scan_sources`, but a large source is taken to be as the last run found it."""
    inputs = []
    for source in sources:
        if math.prod(source.rows.shape) <= _QUICK_VALUES or _checked_before(source, store):
            inputs += scan_sources([source], store, workers)
            continue
        nothing = np.empty(0, np.int64)
        unseen = Scan(source.block_hashes or [_last_scan(source)], nothing, nothing)
        last = None if source.block_hashes else store.load(_last_scan(source))
        inputs.append(Input(source, last or unseen, is_read=bool(source.block_hashes)))
    return inputs


def remember_scans(inputs: Sequence[Input], store: Store) -> None:
    for each in inputs:
        store.save(_last_scan(each.source), each.scan)


def _last_scan(source: Source) -> str:
    return f"latest/{digest([source.origin, source.rows.shape])}"


def _checked_before(source: Source, store: Store) -> Scan | None:
    last: Scan | None = store.load(_last_scan(source)) if source.block_hashes else None
    return last if last and tuple(last.hashes) == source.block_hashes else None


@contextmanager
def shared_with_workers(sources: Sequence[Source], store: ZarrStore) -> Iterator[list[Source]]:
    """The sources, with large arrays moved from this process to where workers can read them."""
    folder = f"uploads/{uuid.uuid4().hex}"
    shared = []
    try:
        for position, source in enumerate(sources):
            if isinstance(source.rows, ArrayRows) and source.rows.values.size > 2**15:
                path = store.write_array(f"{folder}/{position}", source.rows.values)
                source = replace(source, rows=_Uploaded(store, path, source.rows.shape))
            shared.append(source)
        yield shared
    finally:
        store.delete(folder)


@dataclass(frozen=True)
class _Uploaded:
    store: ZarrStore
    path: str
    shape: tuple[int, int]

    def read(self, start: int, stop: int) -> Any:
        return self.store.read_array(self.path, slice(start, stop))


def embed_space(
    spec: StudySpace, to: str, seed: int, workers: Workers, progress: Progress
) -> "Embedded":
    from embedgeom.encoders.embed import embed

    return embed(
        spec.source,
        spec,
        to,
        executor=workers.executor,
        device=workers.resources.device,
        seed=seed,
        label=None if spec.items else spec.label,
        progress=lambda done, total: progress.update(f"embed {spec.name}", done / max(total, 1)),
    )


Embed = Callable[[StudySpace, str], tuple[Sequence[str | None], Sequence[Note]]]
"""Given a space with an encoder and a place in the store: its spaces' URLs, and any notes.

`plan` gives None for a space that has not been embedded yet, which is then left out.
"""


def with_embeddings(
    study: Study, store: str, embed: Embed
) -> tuple[Study, Mapping[tuple[str, str], Sequence[Note]]]:
    """The study with each encoder replaced by the stored spaces that it makes."""
    if not any(spec.encoder for spec in study.space):
        return study, {}
    from embedgeom.encoders.embed import expand

    spaces, notes = [], {}
    for spec in study.space:
        if spec.encoder is None:
            spaces.append(spec)
            continue
        if not isinstance(spec.source, str):
            raise InputError(f"Space {spec.name!r} has an encoder, so its source must be a path.")
        urls, skipped = embed(spec, f"{store}/spaces/{digest([spec.dataset, spec.name])}.zarr")
        plain = spec.model_fields_set & SpaceSpec.model_fields.keys() - Encoding.model_fields.keys()
        for url, (suffix, tags) in zip(urls, expand(spec), strict=True):
            if url is None:
                continue
            fields = {name: getattr(spec, name) for name in plain}
            fields |= {"name": spec.name + suffix, "source": url, "tags": {**spec.tags, **tags}}
            fields["label"] = spec.label if spec.items else None
            spaces.append(StudySpace(**fields))
            notes[spec.dataset, spec.name + suffix] = skipped
    return study.model_copy(update={"space": tuple(spaces)}), notes
