"""The report's sections, as one HTML page or as files of figures."""

import base64
import json
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2

from embedgeom.jobs import registry
from embedgeom.report import charts, findings, libraries, renderer
from embedgeom.report.blocks import Block, Column, Explorer, Figure, Grid, grid
from embedgeom.report.data import Data
from embedgeom.report.evidence import (
    graphs,
    labels,
    pairs,
    prediction,
    replacement,
    spaces,
    subjects,
    timing,
    trends,
)
from embedgeom.report.findings.notes import limits
from embedgeom.report.findings.wording import NAMED, counted, listed
from embedgeom.schemas.text import printable
from embedgeom.storage.files import refuse_file
from embedgeom.storage.outages import using_storage
from embedgeom.storage.runs import not_ours
from embedgeom.storage.seals import BLANK_SEAL, intact_seal, write_sealed
from embedgeom.storage.urls import locate
from embedgeom.tables.export import cell_text

# For each question: its word in the navigation bar, and its evidence.
_EVIDENCE: dict[str, tuple[str, list[Callable[[Data], Iterable[Block]]]]] = {
    "explains": ("Reference", [subjects.blocks]),
    "best": ("Best", [labels.blocks]),
    "alike": ("Alike", [pairs.blocks]),
    "replaces": ("Replace", [replacement.compatibility]),
    "changed": ("Changed", [replacement.changed]),
    "predicts": ("Predict", [prediction.blocks]),
    "shape": ("Shape", [spaces.blocks, graphs.blocks]),
    "sweep": ("Settings", [trends.across_variants]),
}
_NOTEBOOK_ROWS = 15


class Section(NamedTuple):
    word: str
    title: str
    findings: list[str]
    blocks: list[Block]


def sections(data: Data) -> dict[str, Section]:
    """A section for each question that has an answer or any evidence, and one on the run."""
    answers, found = findings.answers(data), {}
    for name, (question, _) in findings.QUESTIONS.items():
        word, parts = _EVIDENCE[name]
        blocks = [block for part in parts for block in part(data)]
        if blocks or name in answers:
            said = answers[name].findings if name in answers else []
            found[name] = Section(word, question, said, blocks)
    if blocks := list[Block](_the_rest(data, found.values())):
        found["run"] = Section("Measured", "What was measured", [], blocks)
    return found


def _the_rest(data: Data, shown: Iterable[Section]) -> Iterator[Grid]:
    """The spaces themselves, and any measure that no question has shown, such as a plug-in's."""
    grids = (block for section in shown for block in section.blocks if isinstance(block, Grid))
    seen = {column.name for each in grids for column in each.columns}
    columns = ["modality", "n_items", "n_dropped", "n_labels", "width", *data.tags]
    for each in grid(data, "spaces", "Spaces", "As they were read.", columns):
        short = [data.short_names[row["space"]] for row in data.rows("spaces")]
        if short != [row["space"] for row in data.rows("spaces")]:
            added = Column("in_charts", "The short form of its name that charts use.", short)
            each = Grid(each.title, each.caption, [*each.columns, added])
        yield each
    for table in ("spaces", "pairs"):
        others = [name for name in registry.measures(table) if name not in seen]
        yield from grid(data, table, f"Other measures of {table}", "Not shown above.", others)


def figures(data: Data) -> list[Figure]:
    found: list[Figure] = []
    blocks = [block for section in sections(data).values() for block in section.blocks]
    for block in (*blocks, *timing.blocks(data)):
        if isinstance(block, Figure | Explorer):
            found += [block] if isinstance(block, Figure) else block.stills()
    return found


def html(data: Data, mark: str = "", around: tuple[str, str] | None = None) -> str:
    """The page. `mark` encloses the run's own part, and `around` is the rest if it is at hand."""
    footer = _templates().get_template("run.html")
    own_part = mark + footer.render(manifest=data.manifest, blocks=timing.blocks(data)) + mark
    if around:
        return own_part.join(around)
    scripts = {"charts": libraries.charts(), "tables": libraries.tables()}
    parts = {"title": _title(data), "sections": sections(data), "own_part": own_part}
    return _render("page.html", data, **parts, **scripts)


def notebook_html(data: Data) -> str:
    """The findings and the first rows of the main tables. It needs no scripts."""
    grids = [
        each
        for name in ("spaces", "pairs")
        for rows in [data.rows(name)]
        for caption in [f"{min(len(rows), _NOTEBOOK_ROWS)} of {counted(len(rows), 'row')}."]
        for each in grid(data, name, name, caption, data.measures(name), rows[:_NOTEBOOK_ROWS])
    ]
    return _render("notebook.html", data, grids=grids, tables=data.results.tables)


def _title(data: Data) -> str:
    if not data.spaces:
        return "Measures against an outcome"
    names = dict.fromkeys(name for _, name in data.spaces)
    is_short = len(names) <= NAMED and len(listed(names)) <= 50
    what = listed(names) if is_short else counted(len(data.spaces), "space")
    named = [name for name in data.datasets if name != "default"]
    return f"The geometry of {what}" + (f", on {listed(named, 'dataset')}" if named else "")


def write_figures(data: Data, folder: str) -> int:
    """Write each figure as SVG and PDF, and return how many there are."""
    refuse_file(folder, "--figures")
    wanted = figures(data)
    drawn = renderer.draw([_as_text(charts.finished(figure.spec)) for figure in wanted])
    files = {}
    for figure, (svg, pdf) in zip(wanted, drawn, strict=True):
        files[f"{folder}/{figure.name}.svg"] = svg, svg + f"\n<!-- {BLANK_SEAL} -->\n".encode()
        # Only the pointer to its index follows, so a comment here moves nothing that is pointed to.
        body, pointer, end = pdf.rpartition(b"startxref")
        comment = f"% {BLANK_SEAL}\n".encode()
        files[f"{folder}/{figure.name}.pdf"] = pdf, body + comment + pointer + end
    with using_storage(folder):
        for url, (plain, _) in files.items():
            filesystem, path = locate(url)
            is_free = not filesystem.exists(path) or intact_seal(url)
            if not (is_free or (filesystem.isfile(path) and filesystem.cat_file(path) == plain)):
                raise not_ours(url, "folder for --figures")
        for url, (_, sealed) in files.items():
            write_sealed(url, sealed)
    return len(wanted)


def _as_text(spec: Any) -> Any:
    """SVG is XML, which cannot hold control characters."""
    if isinstance(spec, dict):
        return {name: _as_text(value) for name, value in spec.items()}
    if isinstance(spec, list):
        return [_as_text(value) for value in spec]
    return printable(spec) if isinstance(spec, str) else spec


def _packed(block: Figure | Grid | Explorer) -> str:
    """What the page draws a block from. It unpacks each only when its turn comes."""
    contents: Any
    if isinstance(block, Grid):
        contents = [(name, about, charts.rounded(values)) for name, about, values in block.columns]
    else:
        contents = charts.finished(block.spec) if isinstance(block, Figure) else block.contents
    text = json.dumps(contents, separators=(",", ":"), allow_nan=False)
    return base64.b64encode(zlib.compress(text.encode(), level=2)).decode()


def _own_file(name: str) -> str:
    return (files(__package__) / "templates" / name).read_text("utf-8")


@cache
def _templates() -> jinja2.Environment:
    """Compiling them takes longer than filling them, for a small study."""
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_own_file),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"packed": _packed, "cell": cell_text, "counted": counted}
    environment.filters["script_text"] = lambda text: json.dumps(text).replace("<", "\\u003c")
    return environment


def _render(name: str, data: Data, **values: Any) -> str:
    said = {"answers": findings.answers(data), "limits": limits(data), "words": findings}
    template = _templates().get_template(name)
    return template.render(data=data, own_file=_own_file, **said, **values)
