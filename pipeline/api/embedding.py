"""Embedding from Python."""

import os
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal, Unpack

from embedgeom.api import options as typed
from embedgeom.api.keywords import spelled_out
from embedgeom.api.one_call import MeasureWarning
from embedgeom.api.reading import OpenedSpace
from embedgeom.encoders import embed as embedding
from embedgeom.encoders.corpus import Objects
from embedgeom.encoders.models.in_memory import BatchFunction, encoder_of
from embedgeom.execution.progress import Progress
from embedgeom.ingest import open_source
from embedgeom.ingest.stored import read_space
from embedgeom.schemas.encoding import Encoding
from embedgeom.schemas.errors import InputError, check_known
from embedgeom.schemas.space import SpaceSpec
from embedgeom.schemas.study import SpaceFamily
from embedgeom.storage.urls import Location
from embedgeom.study.errors import validated
from embedgeom.study.paths import resolve, resolve_space


@dataclass(frozen=True, eq=False, repr=False)
class EmbeddedSpace(OpenedSpace):
    """What `embed` returns."""

    skipped: Sequence[embedding.SkippedItem]


@dataclass(frozen=True, eq=False, repr=False)
class KeptSpace(EmbeddedSpace):
    """It also serves as the path of its SPACE.zarr."""

    _url: str

    def __fspath__(self) -> str:
        return self._url


@spelled_out()
def embed(
    source: Any,
    encoder: str | Callable[..., Any],
    *,
    layer: int | str | Sequence[int | str] | None = None,
    processor: Any = None,
    labels: Any = None,
    label: str | None = None,
    to: Location | None = None,
    seed: int = 0,
    device: Literal["auto", "cpu", "gpu"] = "auto",
    progress: bool = False,
    **options: Unpack[typed.EmbedOptions],
) -> Any:
    """Turn images, audio, text or arrays into a space, with `.vectors` and `.items`.

    `source` is a folder, a manifest as a file or a DataFrame, or a list of paths, texts, PIL
    images or arrays. `labels` gives a list's labels, and `label` names a manifest's column.

    `encoder` is a name as in a study, a torch module, or a function from a batch of samples to
    their vectors. `processor` turns one sample into the input of a module or function. A module
    runs where it is, so `device` is for names. With a list as `layer`, the result is a dict of
    spaces by layer, which `run` takes as one source.

    Without `to`, nothing is kept once the result is gone.

    >>> def count_vowels(texts):
    ...     return [[text.count(vowel) for vowel in "aeo"] for text in texts]
    >>> embed(["banana", "geode"], count_vowels).vectors[:].tolist()
    [[3.0, 0.0, 0.0], [0.0, 2.0, 1.0]]
    """
    from embedgeom.api.progress_bar import progress_bar

    check_known([device], ("auto", "cpu", "gpu"), "There is no device {!r}.")
    if not (isinstance(encoder, str) or callable(encoder)):
        raise InputError(
            f"A {type(encoder).__name__} is no encoder. Give a name, torch module or function."
        )
    kind = encoder_of(encoder, processor) if callable(encoder) else None
    if kind is None and processor is not None:
        raise InputError(f"The encoder {encoder!r} does its own preprocessing. Remove `processor`.")
    if not isinstance(source, str | os.PathLike):
        source = Objects(source, labels)
    elif labels is not None:
        raise InputError("`labels` is for a list. Put those of files in a manifest's column.")
    fields = {**options, "encoder": f"{kind.__name__}()" if kind else encoder, "layer": layer}
    encoding = validated(Encoding, resolve_space(fields, os.getcwd()), "embed")

    with ExitStack() as stack:
        scratch = tempfile.mkdtemp(prefix="embedgeom-") if to is None else None
        if scratch:
            stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        shown = stack.enter_context(progress_bar()) if progress else Progress()
        is_serial = kind is not None and issubclass(kind, BatchFunction)
        embedded = embedding.embed(
            resolve(source, os.getcwd()),
            encoding,
            os.fspath(resolve(to, os.getcwd())) if to else f"{scratch}/space.zarr",
            kind=kind,
            executor=stack.enter_context(ThreadPoolExecutor(1)) if is_serial else None,
            device=device,
            seed=seed,
            label=label,
            progress=lambda done, total: shown.update("embed", done / max(total, 1)),
        )
        spaces = [_opened(url, embedded, is_kept=scratch is None) for url in embedded.spaces]
    if embedded.skipped:
        warnings.warn(" ".join(embedded.warnings[:2]), MeasureWarning, stacklevel=2)
    return _by_layer(spaces, encoding)


def _opened(url: str, embedded: embedding.Embedded, *, is_kept: bool) -> EmbeddedSpace:
    if is_kept:
        source = open_source(SpaceSpec(name="embedded", kind="vectors", source=url))
        return KeptSpace(source, read_space(url).as_array(), embedded.skipped, url)
    folder = tempfile.mkdtemp(prefix="embedgeom-")
    contents = read_space(shutil.move(url, folder)).as_array()
    # `.vectors` may outlive the space, and holds only the rows.
    weakref.finalize(contents.rows, shutil.rmtree, folder, ignore_errors=True)
    source = open_source(SpaceSpec(name="embedded", kind="vectors", source=contents))
    return EmbeddedSpace(source, contents, embedded.skipped)


def _by_layer(spaces: Sequence[EmbeddedSpace], encoding: Encoding) -> EmbeddedSpace | SpaceFamily:
    family = SpaceFamily()
    family.suffixes = embedding.expand(encoding)
    for space, (_, tags) in zip(spaces, family.suffixes, strict=True):
        if not tags:
            return space
        key = tuple(tags.values())
        family[key if len(key) > 1 else key[0]] = space
    return family
