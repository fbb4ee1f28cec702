"""The report's sections, as one HTML page or as files of figures."""

from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import version
from importlib.resources import files
from typing import Any

import jinja2
from platformdirs import user_cache_path

from embedgeom.report import charts, findings, graphs, pairs, prediction, spaces, timing, trends
from embedgeom.report.blocks import Block, Figure, grid
from embedgeom.report.data import Data
from embedgeom.storage.files import write_whole
from embedgeom.tables.results import RunTables

_SECTIONS = {
    "Spaces": spaces.blocks,
    "Pairs": pairs.blocks,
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


def write_figures(results: RunTables, folder: str) -> Iterator[str]:
    """Write each figure as SVG and PDF, and yield its name."""
    import vl_convert

    for figure in figures(results):
        svg = vl_convert.vegalite_to_svg(charts.finished(figure.spec), allowed_base_urls=[])
        write_whole(f"{folder}/{figure.name}.svg", svg.encode())
        write_whole(f"{folder}/{figure.name}.pdf", vl_convert.svg_to_pdf(svg))
        yield figure.name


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
    kept = user_cache_path("embedgeom") / f"vega-{version('vl-convert-python')}.js"
    with suppress(OSError):
        if (script := kept.read_text("utf-8")).endswith(_END):
            return script
    import vl_convert

    script = vl_convert.javascript_bundle(None) + _END  # type: ignore[arg-type]
    with suppress(OSError):
        write_whole(str(kept), script.encode())
    return script


# Two runs may write the kept copy at once. This marks one that is whole.
_END = "\n// end"
