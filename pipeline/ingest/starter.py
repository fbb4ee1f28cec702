"""The commented study file that `embedgeom init` prints."""

import json
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

from embedgeom.ingest.cells import numeric_shares
from embedgeom.ingest.contents import Array, Bundle, Request, Table
from embedgeom.ingest.formats import registry
from embedgeom.ingest.formats.lists import form_of
from embedgeom.ingest.identity.pairs import describe_pairs
from embedgeom.ingest.kinds.bundles import chosen_array
from embedgeom.ingest.kinds.errors import SeveralSpaces
from embedgeom.ingest.kinds.headers import with_names
from embedgeom.ingest.kinds.stacks import subjects_of
from embedgeom.ingest.kinds.tables import as_arrow
from embedgeom.ingest.kinds.vectors import vectors_of
from embedgeom.ingest.names import FIRM_ID_NAMES, LABEL_NAMES, find
from embedgeom.ingest.opening import open_source, read_contents, suggested_kind
from embedgeom.ingest.source import Source
from embedgeom.schemas.errors import InputError
from embedgeom.schemas.space import SpaceSpec
from embedgeom.schemas.text import CONTROLS
from embedgeom.storage.urls import Location, locate, redacted, suffix

_ITEMS_STEMS = ("items", "labels", "nodes", "metadata", "meta", "categories", "features", "ids")
_MOST_SPACES_A_FILE = 200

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
    key: str | None = None
    problem: str | None = None


def starter_study(files: Iterable[Location]) -> str:
    """One space a source, or an array of it, each with those of the items files that fit it."""
    urls = dict.fromkeys(os.fspath(file) for file in files)
    inputs = [each for url in urls for each in _inspect(url)]
    spaces = [given for given in inputs if given.kind != "items"]
    items = [given.url for given in inputs if given.kind == "items"]
    if not spaces:
        raise InputError("No file holds a space. Name at least one beside the items files.")
    sources = list(dict.fromkeys(space.url for space in spaces))
    stems = dict(zip(sources, space_names(sources), strict=True))
    blocks = []
    opened: dict[str, Source] = {}
    for space in spaces:
        name = stems[space.url] + (f"-{space.key.replace('/', '-')}" if space.key else "")
        block, source = _space_block(name, space, items)
        blocks.append(block)
        opened |= {name: source} if source and source.kind != "graph" else {}
    pairs = "".join(_comment(line) + "\n" for line in describe_pairs(opened))
    return "\n".join([_HEAD + pairs, *blocks, _TAIL])


def _inspect(url: str, key: str | None = None) -> list[_Input]:
    filesystem, path = locate(url)
    if not filesystem.exists(path) and not filesystem.glob(path):
        raise InputError(f"{redacted(url)} does not exist. Check the path.")
    try:
        request, contents = read_contents(SpaceSpec(name="space", source=url, key=key))
        kind = suggested_kind(contents)
        if isinstance(contents, Table) and kind == "vectors":
            if _is_items_file(url, contents, request):
                return [_Input(url, "items")]
            if key is None:
                vectors_of(contents, request)  # It may have several list columns.
        return [_Input(url, kind, key)]
    except SeveralSpaces as several:
        if key is not None or len(several.keys) > _MOST_SPACES_A_FILE:
            return [_Input(url, "vectors", key, str(several))]
        found = [each for key in several.keys for each in _inspect(url, key)]
        return [each for each in found if not each.problem] or found
    except InputError as error:
        if kind := _kind_of_stack(url, key):
            return [_Input(url, kind, key)]
        return [_Input(url, "vectors", key, str(error))]


def _kind_of_stack(url: str, key: str | None) -> str:
    """`distance` or `similarity`, if the file has such a matrix for each subject."""
    request = Request(url, key, "distance")
    with suppress(InputError):
        layers = subjects_of(registry.read(request), request).values()
        arrays = (chosen_array(x, request) if isinstance(x, Bundle) else x for x in layers)
        kinds = {suggested_kind(each) if isinstance(each, Array) else "" for each in arrays}
        if kinds in ({"distance"}, {"similarity"}):
            return kinds.pop()
    return ""


def _is_items_file(url: str, table: Table, request: Request) -> bool:
    """A table with ids or labels, and either few numbers or a name such as `categories.csv`."""
    header = list(table.cells) if table.named else table.cells.iloc[0].dropna()
    roles = (*FIRM_ID_NAMES, *LABEL_NAMES)
    if not find(header, *roles):
        return False
    cells = with_names(table, request).cells
    cells = cells[[name for name in cells if not find([name], *roles)]]
    is_numeric = numeric_shares(cells) > 0
    if any(form_of(as_arrow(cells[name])) for name in cells.columns[~is_numeric]):
        return False
    numbered = sum(str(name)[-1:].isdigit() for name in cells.columns[is_numeric])
    if numbered > 1 and 2 * numbered > is_numeric.sum():
        return False
    return int(is_numeric.sum()) < 2 or any(word in _stem(url).lower() for word in _ITEMS_STEMS)


def _space_block(name: str, space: _Input, items_files: Sequence[str]) -> tuple[str, Source | None]:
    lines = ["[[space]]", f"name = {_quoted(name)}", f"source = {_quoted(redacted(space.url))}"]
    if space.key is not None:
        lines.append(f"key = {_quoted(space.key)}")
    if space.kind != "vectors":
        lines.append(f'kind = "{space.kind}"  # guessed from the contents')
    bare = space.problem or _opened(space, [])
    tried = {} if isinstance(bare, str) else {url: _opened(space, [url]) for url in items_files}
    fitting = [url for url, source in tried.items() if isinstance(source, Source)]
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
    if space.kind == "vectors":
        lines.append('# normalize = "l2"  # or "zscore", "none"')
    lines.append('# modality = "image"  # with several, "auto" pairs across them')
    final = _opened(space, fitting) if fitting else bare
    problems = [final, *([] if fitting else tried.values())]
    if isinstance(final, Source):
        lines.append(_comment(f"Read as: {final.summary}"))
    lines += [_comment(f"To fix: {each}") for each in problems if isinstance(each, str)][:1]
    return "\n".join(lines) + "\n", final if isinstance(final, Source) else None


def _opened(space: _Input, items: Sequence[str]) -> Source | str:
    """The source, or why it cannot be opened."""
    fields = {"source": space.url, "kind": space.kind, "key": space.key, "items": items}
    try:
        return open_source(SpaceSpec.model_validate({"name": "space", **fields}))
    except InputError as error:
        return str(error)


def _comment(text: str) -> str:
    return f"# {_quoted(text)[1:-1]}".replace('\\"', '"')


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
    """JSON's escapes are TOML's too. It leaves some control characters raw."""
    quoted = json.dumps(text, ensure_ascii=False)
    return CONTROLS.sub(lambda control: f"\\u{ord(control[0]):04x}", quoted)
