"""The commented study file that `embedgeom init` prints."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from embedgeom.ingest import registry
from embedgeom.ingest.cells import numeric_share
from embedgeom.ingest.contents import Request, Table
from embedgeom.ingest.names import FIRM_ID_NAMES, LABEL_NAMES, find
from embedgeom.ingest.opening import open_source, suggested_kind
from embedgeom.ingest.tables import read_cells, read_head
from embedgeom.schemas.errors import InputError
from embedgeom.schemas.space import SpaceSpec
from embedgeom.storage.urls import Location, locate, redacted, suffix

_ITEMS_STEMS = ("items", "labels", "nodes", "metadata", "meta", "categories", "features", "ids")

_HEAD = """\
# Run this study with: embedgeom run study.toml
# Paths are relative to this file.

out = "results"
# jobs = ["dimension", "cka", "matching", "correlate"]  # default: all that the inputs allow
# pairs = "auto"  # or "all", [["a", "b"]], { against = "human" }
# match = "auto"  # or "item", "label", "row"
"""
_TAIL = """\
# Each job takes its settings from a table of its own.
# [curvature]
# k = 50

# Each value in a sweep is one more variant of the study.
# [sweep]
# "gw.epsilon" = [0.01, 0.1]
"""


@dataclass(frozen=True)
class _Input:
    url: str
    kind: str
    """A space's kind, or `items`."""
    problem: str | None = None


def starter_study(files: Iterable[Location]) -> str:
    """One space a source, each with those of the items files that fit it."""
    inputs = [_inspect(url) for url in dict.fromkeys(os.fspath(file) for file in files)]
    spaces = [given for given in inputs if given.kind != "items"]
    items = [given.url for given in inputs if given.kind == "items"]
    if not spaces:
        raise InputError("No file holds a space. Name at least one beside the items files.")
    names = space_names([space.url for space in spaces])
    blocks = [_space_block(name, space, items) for name, space in zip(names, spaces, strict=True)]
    return "\n".join([_HEAD, *blocks, _TAIL])


def _inspect(url: str) -> _Input:
    filesystem, path = locate(url)
    if not filesystem.exists(path) and not filesystem.glob(path):
        raise InputError(f"{redacted(url)} does not exist. Check the path.")
    try:
        if _is_items_file(url):
            return _Input(url, "items")
        return _Input(url, suggested_kind(registry.read(Request(url))))
    except InputError as error:
        return _Input(url, "vectors", str(error))


def _is_items_file(url: str) -> bool:
    """A table with ids or labels, and either few numbers or a name such as `categories.csv`."""
    if suffix(url) not in registry.TEXT_ENDINGS:
        return False
    contents = Table(read_cells(url, read_head(url)), named=False)
    header, body = contents.cells.iloc[0].dropna(), contents.cells.iloc[1:]
    if suggested_kind(contents) != "vectors" or not find(header, *FIRM_ID_NAMES, *LABEL_NAMES):
        return False
    roles = (*FIRM_ID_NAMES, *LABEL_NAMES)
    numbers = [
        name for at, name in header.items() if not find([name], *roles) and numeric_share(body[at])
    ]
    numbered = sum(name[-1].isdigit() for name in numbers)
    if numbered > 1 and 2 * numbered > len(numbers):
        return False
    return len(numbers) < 2 or any(word in _stem(url).lower() for word in _ITEMS_STEMS)


def _space_block(name: str, space: _Input, items_files: Sequence[str]) -> str:
    lines = ["[[space]]", f"name = {_quoted(name)}", f"source = {_quoted(redacted(space.url))}"]
    if space.kind != "vectors":
        lines.append(f'kind = "{space.kind}"  # guessed from the contents')
    problem = space.problem or _problem(space, [])
    fitting = [] if problem else [url for url in items_files if not _problem(space, [url])]
    # Files in the space's own folder, or named after it, go before any other that happens to fit.
    for own in (
        lambda url: _stem(url).startswith(_stem(space.url)),
        lambda url: os.path.dirname(url) == os.path.dirname(space.url),
    ):
        fitting = list(filter(own, fitting)) or fitting
    if fitting:
        lines.append(f"items = [{', '.join(_quoted(redacted(url)) for url in fitting)}]")
    else:
        lines.append('# items = "items.csv"  # columns item and/or label; others are features')
        if items_files and not problem:
            problem = _problem(space, items_files[:1])
    if space.kind == "vectors":
        lines.append('# normalize = "l2"  # or "zscore", "none"')
    lines.append('# modality = "image"  # with several, "auto" pairs across them')
    if problem:
        lines.append(f"# To fix: {_quoted(problem)[1:-1]}".replace('\\"', '"'))
    return "\n".join(lines) + "\n"


def _problem(space: _Input, items: Sequence[str]) -> str | None:
    settings = {"name": "space", "source": space.url, "kind": space.kind, "items": items}
    try:
        open_source(SpaceSpec.model_validate(settings))
    except InputError as error:
        return str(error)
    return None


def _stem(url: str) -> str:
    name = PurePosixPath(redacted(url)).name
    return name[: name.lower().rindex(suffix(url))] if suffix(url) else name


def space_names(urls: Sequence[str]) -> list[str]:
    """File names; where two are equal or a glob, their folders' names; then a number."""
    stems = [_stem(url) for url in urls]
    folders = [PurePosixPath(redacted(url)).parent.name.strip("*") for url in urls]
    names = [
        folder if folder and (stems.count(stem) > 1 or "*" in stem) else stem.strip("*") or "space"
        for stem, folder in zip(stems, folders, strict=True)
    ]
    distinct: list[str] = []
    for name in names:
        numbered = (f"{name}_{number}" for number in range(2, len(names) + 2))
        distinct.append(next(each for each in (name, *numbered) if each not in distinct))
    return distinct


def _quoted(text: str) -> str:
    """JSON's escapes are TOML's too; TOML also forbids a raw DEL."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
