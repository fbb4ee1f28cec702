"""Embedding a folder or a manifest: only what is not stored yet, in tasks on an executor."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from typing import Any
from urllib.parse import quote

from dask.system import CPU_COUNT

from embedgeom.encoders import worker
from embedgeom.encoders.assembly import assemble, current_provenance
from embedgeom.encoders.corpus import Content, Corpus, Item, Objects, read_corpus
from embedgeom.encoders.encoder import Encoder, listed
from embedgeom.encoders.libraries import drop_outdated
from embedgeom.encoders.registry import SELECTION_OPTIONS, find_encoder, package_of
from embedgeom.encoders.selection import select
from embedgeom.encoders.upgrade import adopt_old_parts
from embedgeom.encoders.vector_cache import VectorCache
from embedgeom.schemas.encoding import Encoding
from embedgeom.schemas.errors import InputError
from embedgeom.schemas.records import digest
from embedgeom.schemas.space import Tag

FILES_HASHED_A_TASK = 1024
BATCHES_A_TASK = 4
"""What a kill can lose, for each thread."""


@dataclass(frozen=True)
class SkippedItem:
    item: str
    where: str
    """The file, or the manifest's line."""
    reason: str

    def __str__(self) -> str:
        return f"Skipped {self.where}: {self.reason}."


@dataclass(frozen=True)
class Embedded:
    """With a list of revisions, an item counts once for each."""

    spaces: tuple[str, ...]
    """The SPACE.zarr of each entry of `expand`, in that order."""
    skipped: tuple[SkippedItem, ...]
    n_embedded: int
    n_reused: int

    @property
    def warnings(self) -> list[str]:
        """How many items were skipped, then each of them."""
        count = [f"Skipped {len(self.skipped):,} items in all."] * (len(self.skipped) > 1)
        return [*count, *map(str, self.skipped)]


def expand(encoding: Encoding) -> list[tuple[str, dict[str, Tag]]]:
    """The name's suffix and the tags of each space: `[("", {})]` unless an option is a list."""
    spaces: list[tuple[str, dict[str, Tag]]] = [("", {})]
    for option, prefix in (("revision", "-"), ("layer", "-layer")):
        if isinstance(values := getattr(encoding, option), tuple):
            spaces = [
                (f"{suffix}{prefix}{quote(str(value), safe='')}", {**tags, option: value})
                for suffix, tags in spaces
                for value in values
            ]
    return spaces


@dataclass(frozen=True, eq=False)
class Assignment:
    """What is to be embedded, by what and to where. No item has been opened, or model loaded."""

    corpus: Corpus
    items: Sequence[Item]
    encoders: Sequence[tuple[Encoder, Sequence[VectorCache]]]
    """One a revision, with a cache for each layer."""


def assign(
    source: str | Objects,
    encoding: Encoding,
    to: str,
    seed: int,
    label: str | None,
    kind: type[Encoder] | None = None,
) -> Assignment:
    # A study's space is an Encoding too, and may hold things that should not go to workers.
    encoding = Encoding(**{name: getattr(encoding, name) for name in Encoding.model_fields})
    kind = find_encoder(encoding, kind)
    corpus = read_corpus(source, (encoding.media,) if encoding.media else kind.takes, label)
    items = select(corpus, encoding, seed)
    urls = (_with_suffix(to, suffix) for suffix, _ in expand(encoding))
    encoders = []
    for revision in listed(encoding.revision):
        encoder = kind(encoding.model_copy(update={"revision": revision}), corpus.media)
        encoders.append((encoder, [VectorCache(next(urls), each) for each in _recipes(encoder)]))
    return Assignment(corpus, items, encoders)


def embed(
    source: str | Objects,
    encoding: Encoding,
    to: str,
    *,
    kind: type[Encoder] | None = None,
    executor: Executor | None = None,
    device: str = "auto",
    seed: int = 0,
    label: str | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Embedded:
    """Bring the space at `to` up to date with the folder, manifest or objects of `source`.

    `kind` takes the place of the encoder that `encoding` names. Each task uses one core, so
    `executor` should run one a core, as the default does. `progress` gets the numbers of items
    done and to do, afresh for each revision.
    """
    work = assign(source, encoding, to, seed, label, kind)
    corpus, items = work.corpus, work.items
    urls = [cache.space for _, caches in work.encoders for cache in caches]
    for url in urls:
        current_provenance(url, "embed")  # Refuse before the work, rather than after it.

    n_embedded = n_reused = 0
    with ExitStack() as stack:
        stack.callback(worker.release_model)
        pool = executor or stack.enter_context(ThreadPoolExecutor(CPU_COUNT))
        readable, skipped = _fingerprint(pool, items)
        # Largest first, so that a batch needs little padding.
        by_size = sorted(readable.items(), key=lambda pair: -pair[1].size)
        contents = {found.hash: item.content for item, found in by_size}
        for encoder, caches in work.encoders:
            setup = worker.Setup(
                digest([caches[0].recipe, encoding.layer, device]), encoder, device, caches
            )
            adopt_old_parts(pool, setup, contents)
            drop_outdated(pool, setup, list(contents.items()))
            pending, layers = _pending(contents, caches)
            reasons = _compute(pool, setup, pending, layers, progress or (lambda done, total: None))

            skipped |= {item: reasons[f.hash] for item, f in readable.items() if f.hash in reasons}
            _check_skipped(skipped, items, corpus.origin, encoding.max_skipped)
            kept = [(item, f.hash) for item, f in readable.items() if f.hash not in reasons]
            for cache in caches:
                where = {"source": corpus.origin, "folder": corpus.folder}
                about = {"command": "embed", **where, "n_skipped": len(items) - len(kept)}
                assemble(cache, corpus, kept, {**about, **cache.recipe})
            computed = sum(content_hash in pending for _, content_hash in kept)
            n_embedded, n_reused = n_embedded + computed, n_reused + len(kept) - computed

    named = (SkippedItem(i.id, str(i.content), skipped[i]) for i in items if i in skipped)
    return Embedded(tuple(urls), tuple(named), n_embedded, n_reused)


def _check_skipped(
    skipped: dict[Item, str], items: Sequence[Item], origin: str, allowed: float
) -> None:
    if len(skipped) == len(items):
        raise InputError(
            f"None of the {len(items):,} items of {origin} can be embedded. "
            f"The first is {items[0].content}: {skipped[items[0]]}."
        )
    if (share := len(skipped) / len(items)) > allowed:
        examples = {reason: item for item, reason in reversed(skipped.items())}
        causes = "; ".join(
            f"{count:,} like {examples[reason].content}: {reason}"
            for reason, count in Counter(skipped.values()).most_common(3)
        )
        raise InputError(
            f"{len(skipped):,} of the {len(items):,} items of {origin} cannot be embedded "
            f"({causes}). Mend or remove them, or set max_skipped = "
            f"{math.ceil(100 * share) / 100} to go on without them."
        )


def _with_suffix(url: str, suffix: str) -> str:
    url = url.rstrip("/")
    stem = url.removesuffix(".zarr")
    return stem + suffix + url[len(stem) :]


def _recipes(encoder: Encoder) -> list[dict[str, Any]]:
    """For each layer, all that decides an item's vector besides its content."""
    encoding = encoder.encoding
    ignored = {*SELECTION_OPTIONS, "batch_size", "trust_remote_code", "media", "revision", "layer"}
    settings = encoding.model_dump(
        mode="json", exclude={*ignored, "max_skipped"}, exclude_defaults=True
    )
    if encoding.preprocess is not None:  # An encoder's own defaults fill in what is not set.
        settings["preprocess"] = encoding.preprocess.model_dump(mode="json", exclude_unset=True)
    recipe = settings | {"media": encoder.media, "version": encoder.version} | encoder.weights()
    recipe |= package_of(name := settings["encoder"])
    # Local weights are known by their hash, so that their folder can move.
    if (kind := name.partition(":")[0]) in ("hf", "onnx"):
        recipe["encoder"] = f"{kind}:{recipe['checkpoint']}"
    return [recipe | {"layer": layer} for layer in listed(encoding.layer)]


def _fingerprint(
    pool: Executor, items: Sequence[Item]
) -> tuple[dict[Item, worker.Fingerprint], dict[Item, str]]:
    """The fingerprints of the items that can be read, and why the others cannot."""
    tasks = _tasks([item.content for item in items], FILES_HASHED_A_TASK)
    results = dict(zip(items, chain(*pool.map(worker.fingerprint, tasks)), strict=True))
    return (
        {item: result for item, result in results.items() if not isinstance(result, str)},
        {item: result for item, result in results.items() if isinstance(result, str)},
    )


def _pending(
    contents: dict[str, Content], caches: Sequence[VectorCache]
) -> tuple[dict[str, Content], list[int]]:
    """What some layer lacks, and which layers lack anything."""
    lacking = [
        contents.keys() - {h for rows in cache.index().values() for h in rows.hashes}
        for cache in caches
    ]
    hashes = set().union(*lacking)
    pending = {name: content for name, content in contents.items() if name in hashes}
    return pending, [layer for layer, own in enumerate(lacking) if own]


def _compute(
    pool: Executor,
    setup: worker.Setup,
    pending: dict[str, Content],
    layers: Sequence[int],
    progress: Callable[[int, int], None],
) -> dict[str, str]:
    """Have workers embed and store what is pending. Returns why any hashes were skipped."""
    tasks = _tasks(list(pending.items()), BATCHES_A_TASK * setup.encoder.encoding.batch_size)
    sizes = {pool.submit(worker.embed_part, setup, task, layers): len(task) for task in tasks}
    reasons: dict[str, str] = {}
    done = 0
    try:
        progress(done, len(pending))
        for future in as_completed(sizes):
            reasons |= future.result()
            done += sizes[future]
            progress(done, len(pending))
    finally:
        for future in sizes:
            future.cancel()
    return reasons


def _tasks[T](values: Sequence[T], most: int) -> list[Sequence[T]]:
    """At most `most` values a task, and fewer where that would leave cores idle."""
    size = min(most, math.ceil(len(values) / (4 * CPU_COUNT)) or 1)
    return [values[start : start + size] for start in range(0, len(values), size)]
