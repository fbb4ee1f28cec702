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
from numpy.typing import NDArray

from embedgeom.encoders.corpus import Content
from embedgeom.encoders.encoder import Encoder
from embedgeom.encoders.samples import UnusableSampleError, decode
from embedgeom.encoders.vector_cache import CachedRows, VectorCache
from embedgeom.schemas.errors import InputError

# A GPU may add in a different order each time.
_ROUNDING = 1e-3


@dataclass(frozen=True, eq=False)
class Setup:
    """What all the tasks of one model share."""

    key: str
    """Equal keys can share a loaded model."""
    encoder: Encoder
    device: str
    caches: Sequence[VectorCache]
    """One a layer."""


@dataclass(frozen=True)
class Fingerprint:
    hash: str
    size: int


@dataclass(eq=False)
class LoadedModel:
    key: str
    encoder: Encoder
    facts: dict[str, Any]
    is_known_to_repeat: bool = False


_loaded: LoadedModel | None = None  # One model at a time: the next one needs its memory.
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


def embed_part(
    setup: Setup, items: Sequence[tuple[str, Content]], layers: Sequence[int]
) -> dict[str, str]:
    """Embed (hash, content) items and store these layers. Returns why any were skipped."""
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
        samples = usable((spare_cores.map if on_gpu else map)(partial(_prepare, setup), items))
        while batch := list(islice(samples, setup.encoder.encoding.batch_size)):
            batches.append(_encode(setup, batch))
    for layer in layers if batches else ():
        vectors = np.concatenate([batch[layer] for batch in batches], dtype=np.float32)
        setup.caches[layer].write(CachedRows(hashes, model(setup).facts), vectors)
    return skipped


def still_gives(
    setup: Setup, layer: int, stored: Sequence[tuple[tuple[str, Content], NDArray[Any]]]
) -> bool:
    """Whether the encoder gives each of these items the vector beside it."""
    samples = ((_prepare(setup, item), vector) for item, vector in stored)
    return all(
        not isinstance(sample, UnusableSampleError)
        and _are_close(vector, _encode(setup, [sample])[layer][0])
        for sample, vector in samples
    )


def release_model() -> None:
    global _loaded
    with _loading:
        _loaded = None


def model(setup: Setup) -> LoadedModel:
    global _loaded
    with _loading:
        if _loaded is None or _loaded.key != setup.key:
            _loaded = None
            encoder = copy.copy(setup.encoder)  # The original must stay small enough to pickle.
            _loaded = LoadedModel(setup.key, encoder, encoder.load(setup.device))
        return _loaded


def _prepare(setup: Setup, item: tuple[str, Content]) -> Any:
    """The prepared sample, or the reason to skip it."""
    digest, content = item
    try:
        data = _read(content)
        if _hash(data) != digest:
            raise UnusableSampleError("the file changed during the run; run again")
        # Decoding first spares a rerun from loading the model for a file that is still damaged.
        sample = decode(data, setup.encoder.media, setup.encoder.encoding)
        loaded = model(setup)
        if not loaded.is_known_to_repeat:
            _check_repeats(
                setup, *(_preprocess(setup, copy.deepcopy(sample), content) for _ in range(2))
            )
            loaded.is_known_to_repeat = True
        return _preprocess(setup, sample, content)
    except UnusableSampleError as error:
        return error


def _preprocess(setup: Setup, sample: Any, content: Content) -> Any:
    encoder = model(setup).encoder
    try:
        return encoder.prepare(sample)
    except InputError as error:
        raise InputError(f"{content}: {error}") from None


def _check_repeats(setup: Setup, once: Any, again: Any) -> None:
    if not all(map(_are_close, _encode(setup, [once]), _encode(setup, [again]))):
        raise InputError(
            f"The encoder {setup.encoder.encoding.encoder!r} gave two different vectors for "
            "one item, so its measures would be partly chance. Switch off its dropout, "
            "masking or sampling."
        )


def _are_close(one: NDArray[Any], other: NDArray[Any]) -> bool:
    first, second = (
        np.nan_to_num(np.asarray(x, np.float64), posinf=0, neginf=0) for x in (one, other)
    )
    return first.shape == second.shape and bool(
        np.linalg.norm(first - second) <= _ROUNDING * np.linalg.norm(first)
    )


def _encode(setup: Setup, batch: Sequence[Any]) -> list[Any]:
    encoder = model(setup).encoder
    with _gpu_turn if encoder.on_gpu else nullcontext():  # Its memory holds one batch.
        layers = [np.asarray(vectors) for vectors in encoder.encode(batch)]
    shapes = [vectors.shape for vectors in layers]
    if [shape[:-1] for shape in shapes] != [(len(batch),)] * len(setup.caches):
        raise InputError(
            f"The encoder {encoder.encoding.encoder!r} gave arrays of shapes {shapes}. Its `encode`"
            f" must return a list of {len(setup.caches)}, each with one row a sample."
        )
    return layers


def _read(content: Content) -> bytes:
    try:
        return content.read()
    except OSError as error:
        raise UnusableSampleError(error.strerror or f"cannot be read: {error!r}") from None


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
