"""The page's chart and table code, from the packages that ship it."""

from contextlib import suppress
from importlib.metadata import PackageNotFoundError, distribution, version
from pathlib import Path

from platformdirs import user_cache_path

from embedgeom.report import renderer
from embedgeom.storage.files import write_whole

# Two runs may write the kept copy at once. This marks one that is whole.
_END = "\n// end"


def charts() -> str:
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


def tables() -> str:
    """DataTables, as a module. Importing itables itself would import pandas and IPython."""
    bundle = distribution("itables").locate_file("itables/html/dt_bundle.js")
    return Path(str(bundle)).read_text("utf-8")
