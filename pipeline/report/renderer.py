"""Vega's renderer, in a process of its own: it aborts on faults that Python cannot catch.

This file is also that process's script, so it imports nothing of embedgeom's.
"""

import pickle
import subprocess
import sys
from collections.abc import Sequence
from typing import Any


class RendererError(OSError):
    """The renderer is not installed, or did not finish."""


def plotting_library() -> str:
    """Vega and Vega-Lite as one script."""
    script: str = _in_another_process(None)
    return script


def draw(specs: Sequence[dict[str, Any]]) -> list[tuple[bytes, bytes]]:
    """Each Vega-Lite specification as SVG and as PDF."""
    drawn: list[tuple[bytes, bytes]] = _in_another_process(specs)
    return drawn


def _in_another_process(specs: Sequence[dict[str, Any]] | None) -> Any:
    # -P keeps this folder's modules from hiding the standard library's.
    command = [sys.executable, "-P", __file__]
    child = subprocess.run(command, input=pickle.dumps(specs), capture_output=True, check=False)
    if child.returncode:
        lines = child.stderr.decode(errors="replace").splitlines()
        said = [line.strip("# ") for line in lines if "error" in line.lower() or "Fatal" in line]
        cause = f": {said[-1][:200]}" if said else ""
        raise RendererError(f"The chart renderer ended with status {child.returncode}{cause}")
    return pickle.loads(child.stdout)


def _render(specs: Sequence[dict[str, Any]] | None) -> Any:
    import vl_convert

    if specs is None:
        return vl_convert.javascript_bundle(None)  # type: ignore[arg-type]
    drawings = (vl_convert.vegalite_to_svg(spec, allowed_base_urls=[]) for spec in specs)
    return [(svg.encode(), vl_convert.svg_to_pdf(svg)) for svg in drawings]


if __name__ == "__main__":
    pickle.dump(_render(pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
