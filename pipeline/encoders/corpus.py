"""The items of a folder or a manifest."""

import hashlib
import os
import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL.Image import Image

from embedgeom.encoders.samples import SUFFIXES, as_file, media_of
from embedgeom.ingest.cells import place
from embedgeom.ingest.contents import Request, Table
from embedgeom.ingest.formats.memory import from_frame
from embedgeom.ingest.formats.text import read_text_table
from embedgeom.ingest.identity.roles import items_of
from embedgeom.ingest.names import FIRM_ID_NAMES, find, listing
from embedgeom.ingest.source import Items
from embedgeom.schemas.encoding import Media
from embedgeom.schemas.errors import InputError, suggestion
from embedgeom.storage.files import reading
from embedgeom.storage.urls import is_local, locate, redacted

PATH_NAMES = ("path", "file", "filename", "file_name")


@dataclass(frozen=True)
class File:
    filesystem: Any
    path: str

    def read(self) -> bytes:
        return bytes(self.filesystem.cat_file(self.path))

    def __str__(self) -> str:
        return redacted(self.path)


@dataclass(frozen=True, eq=False)
class Cell:
    """A sample that is in no file of its own: a manifest's text, or an object in memory."""

    sample: Any
    where: str

    def read(self) -> bytes:
        return as_file(self.sample)

    def __str__(self) -> str:
        return self.where


Content = File | Cell


@dataclass(frozen=True, eq=False)
class Item:
    id: str
    label: str | None
    content: Content
    row: int
    """Its place in the corpus."""


@dataclass(frozen=True, eq=False)
class Corpus:
    origin: str
    """The absolute path or URL of the folder or manifest, with no credentials."""
    folder: str
    """What its paths are relative to."""
    media: Media
    items: Sequence[Item]
    about: Items = field(default_factory=Items)
    """A manifest's other columns."""
    has_ids: bool = True
    """False for a list, whose items are known only by their places in it."""


@dataclass(frozen=True, eq=False)
class Objects:
    """A manifest as a DataFrame, or a sequence of paths, texts, PIL images or arrays."""

    values: Any
    labels: Any = None


def read_corpus(source: str | Objects, takes: Sequence[Media], label: str | None = None) -> Corpus:
    """List the items that are of a kind in `takes`. No file of theirs is opened."""
    if isinstance(source, Objects):
        return _from_objects(source, takes, label)
    filesystem, path = locate(source)
    origin = path if is_local(source) else redacted(source).rstrip("/")
    with reading(source):
        filesystem.invalidate_cache()
        if not filesystem.isdir(path):
            if media_of(source) in ("image", "audio", "array"):
                raise InputError(f"{origin} is a single file. Give its folder, or a manifest.")
            folder = filesystem, posixpath.dirname(path)
            corpus = _from_manifest(Table(read_text_table(source)), origin, folder, takes, label)
            return replace(corpus, folder=posixpath.dirname(origin))
        root = path.rstrip("/")
        ids = list(visible_files(filesystem, root))
    if label is not None:
        raise InputError(f"{origin} is a folder, so it has no column {label!r}. Give a manifest.")
    media = _choose_media(ids, takes, origin)
    items = [
        Item(
            name,
            name.split("/")[0] if "/" in name else None,
            File(filesystem, f"{root}/{name}"),
            row,
        )
        for row, name in enumerate(sorted(name for name in ids if media_of(name) == media))
    ]
    return Corpus(origin, origin, media, items)


def visible_files(filesystem: Any, root: str) -> Iterator[str]:
    """Paths relative to `root`. Linked folders are entered, unless they lead back up."""
    for path, details in filesystem.find(root, detail=True).items():
        name = path.removeprefix(f"{root}/")
        if any(part.startswith(".") for part in name.split("/")):
            continue
        if details.get("islink") and filesystem.isdir(path):
            if not _leads_back(path):
                yield from (f"{name}/{inner}" for inner in visible_files(filesystem, path))
        else:
            yield name


def _leads_back(link: str) -> bool:
    return any(Path(link).samefile(parent) for parent in Path(link).parents)


def _from_objects(source: Objects, takes: Sequence[Media], label: str | None) -> Corpus:
    values, origin = source.values, "the source"
    if isinstance(values, Mapping | Set) or not isinstance(values, Iterable):
        raise InputError(
            f"A {type(values).__name__} cannot be embedded. Give a folder, a manifest, a "
            "DataFrame, or a list of paths, texts, images or arrays."
        )
    media = None
    if isinstance(values, pd.DataFrame):
        table = values
    else:
        samples = list(values)
        media = _media_of_objects(samples, takes)
        # A Series' index may name its rows.
        table = pd.DataFrame(
            index=values.index if isinstance(values, pd.Series) else range(len(samples))
        )
        if media is None:
            table["path"] = list(map(os.fspath, samples))
    if source.labels is not None:
        if np.shape(source.labels) != (len(table),):
            raise InputError(
                f"labels has shape {np.shape(source.labels)}. Give {len(table):,}, one an item."
            )
        labels = source.labels if isinstance(source.labels, list) else np.asarray(source.labels)
        table = table.assign(label=labels)
    if media is None:
        return _from_manifest(from_frame(table, origin), origin, locate("."), takes, label)
    cells = [Cell(sample, f"item {row} of {origin}") for row, sample in enumerate(samples)]
    has_ids = not table.index.equals(pd.RangeIndex(len(table)))
    manifest = Table(table.assign(item=table.index).reset_index(drop=True))
    return replace(_described(manifest, origin, media, cells, label), has_ids=has_ids)


def _media_of_objects(samples: Sequence[Any], takes: Sequence[Media]) -> Media | None:
    """None for paths."""

    def kind(sample: Any) -> str:
        if isinstance(sample, str):
            return "text"
        if isinstance(sample, os.PathLike):
            return "path"
        return (
            "image" if isinstance(sample, Image) else "array" if np.ndim(sample) else repr(sample)
        )

    if not samples:
        raise InputError("There is nothing to embed: the source is empty.")
    kinds = set(map(kind, samples))
    if kinds <= {"text", "path"}:
        # Strings are paths if the encoder reads no text, or if all end as its other files do.
        endings = {media_of(os.fspath(sample)) for sample in samples}
        if "path" in kinds or "text" not in takes or endings <= {"image", "audio", "array"}:
            return None
    if media := next((media for media in takes if kinds == {media}), None):
        return media
    raise InputError(
        f"The source holds {listing(sorted(kinds))}, and the encoder takes {' or '.join(takes)}. "
        "Give one kind: paths, texts, PIL images, or arrays for a module or function of your own."
    )


def _from_manifest(
    manifest: Table, origin: str, folder: tuple[Any, str], takes: Sequence[Media], label: str | None
) -> Corpus:
    """`folder` is the file system and the path that its paths are relative to."""
    table = manifest.cells
    path_column = find(table, *PATH_NAMES)
    text_column = find(table, "text") if "text" in takes else None
    # Beside images or recordings that can be embedded, the text is a caption or a transcript.
    if text_column and path_column:
        listed = set(map(media_of, table[path_column].dropna().astype(str))) - {"text"}
        path_column = None if listed.isdisjoint(takes) else path_column
    column = path_column or text_column
    if column is None:
        wanted = "`path` or `text`" if "text" in takes else "`path`"
        raise InputError(
            f"{origin} has no column {wanted}; its header is: {listing(list(table))}. "
            "Start it with a header line that names one."
        )

    cells = ["" if pd.isna(cell) else str(cell) for cell in table[column]]
    contents: list[Content]
    if path_column:
        if "" in cells:
            raise InputError(f"{origin}, {place(table, cells.index(''))} has no path. Fill it in.")
        media, ids = _choose_media(cells, takes, origin, listed=True), cells
        filesystem, root = folder
        table = table.assign(**{str(column): cells})
        contents = [
            File(*locate(cell)) if "://" in cell else File(filesystem, posixpath.join(root, cell))
            for cell in cells
        ]
    else:
        media, ids = "text", [str(row) for row in range(len(cells))]
        contents = [Cell(text, f"{origin}, {place(table, row)}") for row, text in enumerate(cells)]
        # It shows when two manifests list the same texts in different orders.
        hashes = [hashlib.sha256(as_file(text)).hexdigest()[:16] for text in cells]
        table = table.drop(columns=column).assign(text_hash=[f"h{each}" for each in hashes])

    if find(table, *FIRM_ID_NAMES) is None:
        table = table.assign(item=ids)
    return _described(replace(manifest, cells=table), origin, media, contents, label)


def _described(
    manifest: Table, origin: str, media: Media, contents: Sequence[Content], label: str | None
) -> Corpus:
    table = manifest.cells
    if label is not None and find(table, label) is None:
        raise InputError(f"{origin} has no column {label!r}. {suggestion(label, table)}")
    about = items_of(table, origin, Request(origin, label=label), manifest.index)
    assert about.ids is not None
    labels = [None] * len(table) if about.labels is None else about.labels.to_pylist()
    rows = zip(about.ids.to_pylist(), labels, contents, range(len(table)), strict=True)
    items = [Item(*row) for row in rows]
    return Corpus(origin, "", media, items, about)


def _choose_media(
    paths: Sequence[str], takes: Sequence[Media], origin: str, listed: bool = False
) -> Media:
    """The kind of file to embed. Files that a manifest has `listed` may have any ending."""
    present = set(map(media_of, paths))
    usable = [media for media in takes if media in present]
    if "image" in usable and "audio" in usable:
        raise InputError(f'{origin} holds images and audio. Set media = "image" or "audio".')
    if usable:
        # Beside images or recordings, a text file is a note or a transcript.
        return min(usable, key=lambda media: (media == "text", media == "array"))
    if listed and len(takes) == 1 and present == {None}:
        return takes[0]
    endings = ", ".join(suffix for media in takes for suffix in SUFFIXES[media])
    raise InputError(
        f"{origin} holds no {' or '.join(takes)} files ({endings}). "
        "Check the path, and that the encoder suits the files."
    )
