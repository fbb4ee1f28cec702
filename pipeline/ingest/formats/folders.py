"""Which files of a folder or a glob hold the space."""

import glob
import json
import posixpath
import re
from collections import Counter
from collections.abc import Collection
from typing import Any
from urllib.parse import unquote

from embedgeom.ingest.contents import Folder, Request
from embedgeom.ingest.names import listing
from embedgeom.schemas.errors import InputError
from embedgeom.storage.urls import is_local, locate, suffix

_LEFTOVER = re.compile(r"(^|/)(\.|__MACOSX|_temporary/|_delta_log/|cache-\w+\.arrow)")
# PyArrow's datasets, Spark and Hive pass these over. Elsewhere, such a name may be an item's.
_NOT_A_PART = re.compile(r"(^|/)_")
_VERSIONED = re.compile(r"\.hoodie/|metadata/.*\.metadata\.json")
_EXPORT = "Export its current rows as plain Parquet, and give that."


def list_folder(
    request: Request, binary: Collection[str], text: Collection[str], datasets: Collection[str]
) -> Folder:
    """The files of the main format, in natural order. The arguments list the known endings."""
    filesystem, path = locate(request.url)
    root = path
    if filesystem.isdir(path):
        found = filesystem.find(path)
    elif glob.has_magic(path):
        while glob.has_magic(root) and not filesystem.isdir(root):
            root = posixpath.dirname(root)
        matches = filesystem.glob(path, detail=True)
        found = [name for name, info in matches.items() if info["type"] != "directory"]
    else:
        raise FileNotFoundError
    names = [name.removeprefix(root).lstrip("/") for name in found]
    if any(map(_VERSIONED.match, names)):
        raise InputError(
            f"{request.origin} is an Iceberg or Hudi table, whose files also hold rows that have "
            f"been replaced. {_EXPORT}"
        )
    names = [name for name in names if not _LEFTOVER.search(name)]
    ending = _main_ending(Counter(map(suffix, names)), binary, text, request.origin)
    names = [name for name in names if suffix(name) == ending]
    if ending in datasets:
        names = [name for name in names if not _NOT_A_PART.search(name)]
        if filesystem.exists(f"{root}/_delta_log"):
            names = list(_current_delta_files(filesystem, root, request.origin) & set(names))
        if not names:
            raise InputError(f"{request.origin} has no finished part. Check how it was written.")
    if not is_local(request.url):
        root = request.url.rstrip("/").removesuffix(path.removeprefix(root).rstrip("/"))
    return Folder(root, sorted(names, key=_natural_order))


def partition_values(name: str) -> dict[str, str | None]:
    """The columns that Hive's folders stand for, as in `label=a/part-0.parquet`."""
    pairs = (folder.split("=", 1) for folder in name.split("/")[:-1] if "=" in folder[1:])
    return {
        unquote(column): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for column, value in pairs
    }


def _current_delta_files(filesystem: Any, root: str, origin: str) -> set[str]:
    """A Delta table keeps the files that it has replaced. Its log says which count."""
    log = filesystem.ls(f"{root}/_delta_log", detail=False)
    commits = sorted(name for name in log if re.search(r"/\d{20}\.json$", name))
    current: set[str] = set()
    is_plain = bool(commits) and commits[-1].endswith(f"{len(commits) - 1:020}.json")
    for commit in commits:
        for action in map(json.loads, filesystem.cat_file(commit).splitlines()):
            if "add" in action:
                current.add(unquote(action["add"]["path"]))
            elif "remove" in action:
                current.discard(unquote(action["remove"]["path"]))
            elif "protocol" in action:
                # Later versions may mark single rows as deleted, or rename columns.
                is_plain &= action["protocol"]["minReaderVersion"] == 1
    if not is_plain:
        raise InputError(
            f"{origin} is a Delta table with a shortened log, deletion vectors or other features "
            f"that only its own library reads rightly. {_EXPORT}"
        )
    return current


def _natural_order(name: str) -> tuple[list[Any], str]:
    parts = re.split(r"(\d+)", name)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], name


def _main_ending(
    endings: Counter[str], binary: Collection[str], text: Collection[str], origin: str
) -> str:
    """Text files beside binary ones are notes or items files, unless most files are unknown."""
    candidates = [ending for ending in endings if ending in binary] or [
        ending for ending in endings if ending in text and 2 * endings[ending] >= endings.total()
    ]
    if len(candidates) == 1:
        return candidates[0]
    if candidates:
        raise InputError(
            f"{origin} holds files of several formats: {listing(candidates)}. "
            f"Pick one with a glob, such as *{candidates[0]}."
        )
    if not endings:
        raise InputError(f"{origin} matches no files. Check the path.")
    raise InputError(
        f"{origin} holds no embeddings, but {endings.most_common(1)[0][0] or 'other'} files. To "
        "make embeddings from images, audio or text, set `encoder`, or run `embedgeom embed`."
    )
