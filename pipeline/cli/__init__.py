"""The command line. Commands import what they need when they run, so that `--help` is instant."""

# ruff: noqa: I001
import sys
from typing import Annotated

import typer

from embedgeom.cli import files, show, studies  # noqa: F401 (This is the order in --help.)
from embedgeom.cli.app import app
from embedgeom.schemas.errors import InputError


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(version("embedgeom"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    pass


def main() -> None:
    """Exits with 0 when done, 1 when some work failed, and 2 for bad input or usage."""
    try:
        app(prog_name="embedgeom")
    except (InputError, OSError) as error:
        from embedgeom.ingest.paths import shown

        print(f"Error: {shown(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
