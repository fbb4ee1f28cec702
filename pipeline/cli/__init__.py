"""The command line. Commands import what they need when they run, so that `--help` is instant."""

import atexit
import gc
import io
import sys
from typing import Annotated

import typer

from embedgeom.cli import check, doctor, files, reports, show, studies, upkeep
from embedgeom.cli.app import app
from embedgeom.cli.exits import Stopped, status_of, stop_on_signals
from embedgeom.schemas.errors import InputError
from embedgeom.schemas.text import printable

# Importing a module adds its commands. The help lists them in this order, commonest first.
_MODULES = [module.__name__ for module in (studies, show, check, reports, files, upkeep, doctor)]
app.registered_commands.sort(key=lambda command: _MODULES.index(command.callback.__module__))


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from embedgeom.schemas.versions import __version__

        print(__version__)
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
    stop_on_signals()
    # Windows gives a file or a pipe its code page, which cannot hold most ids.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    # The libraries make a million objects that last, and walking them again and again is slow.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="embedgeom")
    except Stopped as stop:
        print(stop, file=sys.stderr)
        raise
    except (InputError, OSError) as error:
        from embedgeom.storage.urls import redacted

        lines = redacted(f"Error: {error}").split("\n")
        print(*map(printable, lines), sep="\n", file=sys.stderr)
        sys.exit(status_of(error))
