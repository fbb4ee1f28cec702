"""Getting a study's inputs ready: embed what needs it, open every source, and scan it."""

import math
import os
import posixpath
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from embedgeom.execution.cluster import Workers
from embedgeom.execution.item_frames import open_with
from embedgeom.execution.pool import Pool, threads
from embedgeom.execution.progress import Progress
from embedgeom.ingest.source import ArrayRows, Source
from embedgeom.jobs import registry
from embedgeom.jobs.labels.verification import VerificationSettings
from embedgeom.jobs.steps import Note
from embedgeom.planning.prepare import Input, Scan, scan
from embedgeom.schemas.encoding import Encoding
from embedgeom.schemas.errors import InputError
from embedgeom.schemas.records import Record, digest
from embedgeom.schemas.space import SpaceSpec
from embedgeom.schemas.study import Study, StudySpace
from embedgeom.schemas.text import printable
from embedgeom.storage.store import Store, ZarrStore
from embedgeom.storage.urls import parent, redacted, relative
from embedgeom.study.loading import variants

if TYPE_CHECKING:
    from embedgeom.encoders.embed import Embedded

# `plan` reads a source up to this size, which takes a moment.
_QUICK_VALUES = 2**24

# Values that may travel to a worker inside a task.
_LARGEST_SENT = 2**15


class _LastScan(Record):
    shape: Sequence[int]
    scan: Scan


def read_inputs(study: Study, store: Store, workers: Pool, *, guess: bool = False) -> list[Input]:
    """Open each source, and hash it unless it vouches for blocks that were checked before.

    With `guess`, a large file is taken to be as the last run found it.
    """
    sources = open_with(workers, study.space)
    if any(source.items.texts for source in sources):
        used = _columns_named_in(study)
        sources = [replace(source, used_columns=used) for source in sources]
    hints = store.load_many(map(_hint, study.space, sources))
    known = [_without_reading(*each, guess) for each in zip(sources, hints, strict=True)]
    unknown = [source for source, each in zip(sources, known, strict=True) if each is None]
    with threads(workers.resources) as here:
        # Rows in this process are hashed here, which is quicker than sending them anywhere.
        held = iter(scan([s for s in unknown if _is_in_memory(s)], here.executor))
    files = iter(scan([s for s in unknown if not _is_in_memory(s)], workers.executor))
    return [
        each or Input(source, next(held if _is_in_memory(source) else files))
        for source, each in zip(sources, known, strict=True)
    ]


def _columns_named_in(study: Study) -> set[str]:
    if study.jobs is not None and "verification" not in (
        job.name for job in registry.with_needs(study.jobs)
    ):
        return set()
    named = (variant.config[VerificationSettings].by for variant in variants(study))
    return {name for by in named for name in ([by] if isinstance(by, str) else by)}


def remember_scans(study: Study, inputs: Sequence[Input], store: Store) -> None:
    for spec, each in zip(study.space, inputs, strict=True):
        if not _is_in_memory(each.source):
            shape = [int(size) for size in each.source.rows.shape]
            store.save(_hint(spec, each.source), _LastScan(shape, each.scan))


def _without_reading(source: Source, last: _LastScan | None, guess: bool) -> Input | None:
    if _is_in_memory(source):
        return None
    found = last.scan if last and tuple(last.shape) == source.rows.shape else None
    if found and tuple(found.hashes) == source.block_hashes:
        return Input(source, found)
    if not guess or math.prod(source.rows.shape) <= _QUICK_VALUES:
        return None
    nothing = np.empty(0, np.int64)
    if source.block_hashes:
        return Input(source, Scan(source.block_hashes, nothing, nothing))
    return Input(source, found or Scan([uuid.uuid4().hex], nothing, nothing), is_read=False)


def _hint(spec: SpaceSpec, source: Source) -> str:
    return f"latest/{digest([source.origin, spec.key, source.kind])}"


def _is_in_memory(source: Source) -> bool:
    return isinstance(source.rows, ArrayRows)


def for_workers(
    inputs: Sequence[Input], store: ZarrStore, folder: str
) -> tuple[list[Input], dict[str, NDArray[Any]]]:
    """The inputs with large arrays in memory replaced by stored ones, and what to store where."""
    uploads: dict[str, NDArray[Any]] = {}

    def shared(source: Source) -> Source:
        rows = source.rows
        if isinstance(rows, ArrayRows) and rows.values.size > _LARGEST_SENT:
            uploads[path := f"{folder}/{len(uploads)}"] = rows.values
            rows = _Uploaded(store, path, rows.shape)
        subjects = {name: shared(each) for name, each in source.subjects.items()}
        return replace(source, rows=rows, subjects=subjects)

    return [replace(each, source=shared(each.source)) for each in inputs], uploads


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

    name = printable(spec.name)
    pool = workers.cards.all() or workers
    return embed(
        spec.source,
        spec,
        to,
        executor=pool.executor,
        device=pool.resources.device,
        seed=seed,
        label=None if spec.items else spec.label,
        progress=lambda done, total: progress.update(f"embed {name}", done / max(total, 1)),
    )


def embedded_url(spec: StudySpace, store: str) -> str:
    """Studies that share a store may give one name to different things, so the source counts."""

    def url(encoder: str, source: str) -> str:
        return f"{store}/spaces/{digest([spec.dataset, spec.name, encoder, source])}.zarr"

    def from_store(path: str) -> str:
        return relative(path, parent(store)) if os.path.isabs(path) else redacted(path)

    # Version 0.2 named a space by absolute paths, which a move of the project changes.
    by_absolute_paths = url(spec.encoder or "", redacted(spec.source))
    stem = posixpath.basename(by_absolute_paths).removesuffix(".zarr")
    if store and any(name.startswith(stem) for name in ZarrStore(store).names("spaces")):
        return by_absolute_paths
    kind, colon, model = (spec.encoder or "").partition(":")
    return url(kind + colon + from_store(model), from_store(spec.source))


Embed = Callable[[StudySpace, str], tuple[Sequence[Any], Sequence[Note]]]
"""Given a space with an encoder and a place in the store: its spaces' URLs, and any notes.

`plan` gives a stand-in for a space that is not up to date.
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
        urls, skipped = embed(spec, embedded_url(spec, store))
        plain = spec.model_fields_set & SpaceSpec.model_fields.keys() - Encoding.model_fields.keys()
        for url, (suffix, tags) in zip(urls, expand(spec), strict=True):
            fields = {name: getattr(spec, name) for name in plain}
            fields |= {"name": spec.name + suffix, "source": url, "tags": {**spec.tags, **tags}}
            fields["label"] = spec.label if spec.items else None
            spaces.append(StudySpace(**fields))
            notes[spec.dataset, spec.name + suffix] = skipped
    return study.model_copy(update={"space": tuple(spaces)}), notes
