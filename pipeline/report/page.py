"""The report's sections, as one HTML page or as files of figures."""

from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from importlib.resources import files
from typing import Any

import jinja2
from platformdirs import user_cache_path

from embedgeom.report import (
    charts,
    findings,
    graphs,
    labels,
    pairs,
    prediction,
    renderer,
    replacement,
    spaces,
    subjects,
    timing,
    trends,
)
from embedgeom.report.blocks import Block, Figure, grid
from embedgeom.report.data import Data
from embedgeom.schemas.text import printable
from embedgeom.storage.files import refuse_file, write_whole
from embedgeom.storage.outages import using_storage
from embedgeom.storage.runs import not_ours
from embedgeom.storage.seals import BLANK_SEAL, intact_seal, write_sealed
from embedgeom.storage.urls import locate
from embedgeom.tables.results import RunTables

_SECTIONS = {
    "Subjects and contrasts": subjects.blocks,
    "Labels": labels.blocks,
    "Spaces": spaces.blocks,
    "Pairs": pairs.blocks,
    "Health and changes": replacement.blocks,
    "Prediction": prediction.blocks,
    "Graphs": graphs.blocks,
    "Tags": trends.along_tags,
    "Sweep": trends.across_variants,
    "Time": timing.blocks,
}
_NOTEBOOK_ROWS = 15


def sections(data: Data) -> dict[str, list[Block]]:
    return {title: found for title, blocks in _SECTIONS.items() if (found := list(blocks(data)))}


def figures(results: RunTables) -> list[Figure]:
    blocks = (block for section in sections(Data(results)).values() for block in section)
    return [block for block in blocks if isinstance(block, Figure)]


def html(results: RunTables) -> str:
    data = Data(results)
    return _render("page.html", data, sections=sections(data), library=_plotting_library())


def notebook_html(results: RunTables) -> str:
    """The findings and the first rows of the main tables. It needs no scripts."""
    data = Data(results)
    grids = [
        each
        for name in ("spaces", "pairs")
        if (rows := data.rows(name))
        for each in grid(
            name, f"{len(rows):,} rows.", rows[:_NOTEBOOK_ROWS], data.measures(name), data.name
        )
    ]
    return _render("notebook.html", data, grids=grids, tables=results.tables)


def write_figures(results: RunTables, folder: str) -> int:
    """Write each figure as SVG and PDF, and return how many there are."""
    refuse_file(folder, "--figures")
    wanted = figures(results)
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


def _render(template: str, data: Data, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: (files(__package__) / name).read_text("utf-8")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters["finished"] = charts.finished
    opening = {"findings": findings.findings(data), "limits": findings.limits(data)}
    return environment.get_template(template).render(data=data, **opening, **values)


def _plotting_library() -> str:
    """Vega and Vega-Lite as one script. Bundling them takes a second, so the result is kept."""
    try:
        kept = user_cache_path("embedgeom") / f"vega-{version('vl-convert-python')}.js"
    except PackageNotFoundError:
        raise renderer.RendererError("The package vl-convert-python is not installed") from None
    with suppress(OSError):
        if (script := kept.read_text("utf-8")).endswith(_END):
            return script
    script = renderer.plotting_library() + _END
    with suppress(OSError):
        write_whole(str(kept), script.encode())
    return script


# Two runs may write the kept copy at once. This marks one that is whole.
_END = "\n// end"
