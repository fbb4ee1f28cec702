"""The tasks that run on workers: hashing files, and embedding them."""

import copy
import hashlib
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from embedgeom.encoders.corpus import Content
from embedgeom.encoders.encoder import Encoder
from embedgeom.encoders.parts import Part, Parts
from embedgeom.encoders.samples import UnusableSampleError, decode
from embedgeom.schemas.errors import InputError


@dataclass(frozen=True, eq=False)
class Work:
    """What all the tasks of one model share."""

    key: str
    """Equal keys can share a loaded model."""
    encoder: Encoder
    device: str
    outputs: Sequence[Parts]
    """One a layer."""


@dataclass(frozen=True)
class Fingerprint:
    hash: str
    size: int


@dataclass(frozen=True, eq=False)
class _Loaded:
    key: str
    encoder: Encoder
    facts: dict[str, Any]


_loaded: _Loaded | None = None  # One model at a time: the next one needs its memory.
_loading = threading.Lock()
_gpu_turn = threading.Lock()


def fingerprint(contents: Sequence[Content]) -> list[Fingerprint | str]:
    """Each item's fingerprint, or why it cannot be read."""
    results: list[Fingerprint | str] = []
    for content in contents:
        try:
            data = _read(content)
            results.append(Fingerprint(_hash(data), len(data)))
        except UnusableSampleError as error:
            results.append(str(error))
    return results


def embed_part(work: Work, items: Sequence[tuple[str, Content]]) -> dict[str, str]:
    """Embed (hash, content) items and store their vectors. Returns why any were skipped."""
    skipped: dict[str, str] = {}
    hashes: list[str] = []
    batches = []

    def usable(results: Iterable[Any]) -> Iterator[Any]:
        for (digest, _), result in zip(items, results, strict=True):
            if isinstance(result, UnusableSampleError):
                skipped[digest] = str(result)
            else:
                hashes.append(digest)
                yield result

    with ThreadPoolExecutor() as spare_cores:
        # A GPU leaves the cores free, so they decode ahead of it.
        on_gpu = _loaded is not None and _loaded.encoder.on_gpu
        samples = usable((spare_cores.map if on_gpu else map)(partial(_prepare, work), items))
        while batch := list(islice(samples, work.encoder.encoding.batch_size)):
            batches.append(_encode(work, batch))
    for layer, parts in enumerate(work.outputs if batches else ()):
        vectors = np.concatenate([batch[layer] for batch in batches], dtype=np.float32)
        parts.write(Part(hashes, vectors, _model(work).facts))
    return skipped


def release_model() -> None:
    global _loaded
    with _loading:
        _loaded = None


def _model(work: Work) -> _Loaded:
    global _loaded
    with _loading:
        if _loaded is None or _loaded.key != work.key:
            _loaded = None
            encoder = copy.copy(work.encoder)  # The original must stay small enough to pickle.
            _loaded = _Loaded(work.key, encoder, encoder.load(work.device))
        return _loaded


def _prepare(work: Work, item: tuple[str, Content]) -> Any:
    """The prepared sample, or the reason to skip it."""
    digest, content = item
    try:
        data = _read(content)
        if _hash(data) != digest:
            raise UnusableSampleError("the file changed during the run; run again")
        # Decoding first spares a rerun from loading the model for a file that is still damaged.
        sample = decode(data, work.encoder.media, work.encoder.encoding)
        encoder = _model(work).encoder
        try:
            return encoder.prepare(sample)
        except InputError as error:
            raise InputError(f"{content}: {error}") from None
    except UnusableSampleError as error:
        return error


def _encode(work: Work, batch: Sequence[Any]) -> list[Any]:
    encoder = _model(work).encoder
    with _gpu_turn if encoder.on_gpu else nullcontext():  # Its memory holds one batch.
        layers = [np.asarray(vectors) for vectors in encoder.encode(batch)]
    shapes = [vectors.shape for vectors in layers]
    if [shape[:-1] for shape in shapes] != [(len(batch),)] * len(work.outputs):
        raise InputError(
            f"The encoder {encoder.encoding.encoder!r} gave arrays of shapes {shapes}. Its `encode`"
            f" must return a list of {len(work.outputs)}, each with one row a sample."
        )
    return layers


def _read(content: Content) -> bytes:
    try:
        return content.read()
    except OSError as error:
        raise UnusableSampleError(error.strerror or f"cannot be read: {error!r}") from None


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
