"""The items of a folder or a manifest."""

import hashlib
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from embedgeom.encoders.samples import SUFFIXES, media_of
from embedgeom.ingest.cells import place
from embedgeom.ingest.contents import Request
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


@dataclass(frozen=True)
class Cell:
    """Text that stands in the manifest itself."""

    text: str
    where: str

    def read(self) -> bytes:
        return self.text.encode()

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


def read_corpus(source: str, takes: Sequence[Media], label: str | None = None) -> Corpus:
    """List the items that are of a kind in `takes`. No file of theirs is opened."""
    filesystem, path = locate(source)
    origin = path if is_local(source) else redacted(source).rstrip("/")
    with reading(source):
        filesystem.invalidate_cache()
        if not filesystem.isdir(path):
            return _from_manifest(source, origin, takes, label)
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


def _from_manifest(source: str, origin: str, takes: Sequence[Media], label: str | None) -> Corpus:
    if media_of(source) in ("image", "audio"):
        raise InputError(f"{origin} is a single file. Give its folder, or a manifest.")
    table = read_text_table(source)
    path_column = find(table, *PATH_NAMES)
    text_column = find(table, "text") if "text" in takes else None
    # Beside images or recordings that can be embedded, the text is a caption or a transcript.
    if text_column and path_column:
        listed = set(map(media_of, table[path_column].dropna())) - {"text"}
        path_column = None if listed.isdisjoint(takes) else path_column
    column = path_column or text_column
    if column is None:
        wanted = "`path` or `text`" if "text" in takes else "`path`"
        raise InputError(
            f"{origin} has no column {wanted}; its header is: {listing(list(table))}. "
            "Start it with a header line that names one."
        )
    if label is not None and find(table, label) is None:
        raise InputError(f"{origin} has no column {label!r}. {suggestion(label, table)}")

    cells = table[column].fillna("").tolist()
    contents: list[Content]
    if path_column:
        if "" in cells:
            raise InputError(f"{origin}, {place(table, cells.index(''))} has no path. Fill it in.")
        media, ids = _choose_media(cells, takes, origin, listed=True), cells
        filesystem, manifest = locate(source)
        folder = posixpath.dirname(manifest)
        contents = [
            File(*locate(cell)) if "://" in cell else File(filesystem, posixpath.join(folder, cell))
            for cell in cells
        ]
    else:
        media, ids = "text", [str(row) for row in range(len(cells))]
        contents = [Cell(text, f"{origin}, {place(table, row)}") for row, text in enumerate(cells)]
        # It shows when two manifests list the same texts in different orders.
        hashes = [hashlib.sha256(text.encode()).hexdigest()[:16] for text in cells]
        table = table.drop(columns=column).assign(text_hash=[f"h{each}" for each in hashes])

    if find(table, *FIRM_ID_NAMES) is None:
        table = table.assign(item=ids)
    about = items_of(table, origin, Request(source, label=label))
    assert about.ids is not None
    labels = [None] * len(table) if about.labels is None else about.labels.to_pylist()
    rows = zip(about.ids.to_pylist(), labels, contents, range(len(table)), strict=True)
    items = [Item(*row) for row in rows]
    return Corpus(origin, posixpath.dirname(origin), media, items, about)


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
        return min(usable, key=lambda media: media == "text")
    if listed and len(takes) == 1 and present == {None}:
        return takes[0]
    endings = ", ".join(suffix for media in takes for suffix in SUFFIXES[media])
    raise InputError(
        f"{origin} holds no {' or '.join(takes)} files ({endings}). "
        "Check the path, and that the encoder suits the files."
    )
