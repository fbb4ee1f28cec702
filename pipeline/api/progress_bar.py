"""Progress on the terminal."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console
from rich.table import Column

from embedgeom.execution.progress import SECONDS_BETWEEN_LINES, Progress


class _Bar(Progress):
    """A live bar on a terminal. In a file or a pipe, a plain line now and then."""

    def __init__(self, display: bars.Progress) -> None:
        self._display = display
        self._task = display.add_task("starting", total=1)
        self._last_line = -float("inf")

    def say(self, message: str) -> None:
        self._display.console.print(message, markup=False, highlight=False, soft_wrap=True)

    def update(self, activity: str, share_done: float) -> None:
        self._display.update(self._task, description=activity, completed=share_done)
        if self._display.disable and time.monotonic() > self._last_line + SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            self.say(f"{share_done:4.0%} {activity}")


@contextmanager
def progress_bar() -> Iterator[Progress]:
    console = Console(stderr=True)
    with bars.Progress(
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
        bars.TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True)),
        console=console,
        transient=True,
        disable=not (console.is_terminal or console.is_jupyter),
    ) as display:
        yield _Bar(display)
