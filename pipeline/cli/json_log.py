"""A run's log as one JSON object a line, on stderr."""

import json
import logging
import sys
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import typer

from embedgeom.api.results import Results
from embedgeom.cli.exits import Stopped, status_of
from embedgeom.execution.progress import SECONDS_BETWEEN_LINES, Progress
from embedgeom.storage.urls import redacted


class JsonLog(Progress):
    def __init__(self) -> None:
        self._last_line = -float("inf")

    def say(self, message: str) -> None:
        _write("info", "message", message=message)

    def update(self, activity: str, share_done: float) -> None:
        if time.monotonic() > self._last_line + SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            _write("info", "progress", activity=activity, share_done=round(share_done, 4))

    def finish(self, results: Results, out: str) -> None:
        manifest = results.manifest
        for step in manifest["steps"]:
            _write("error" if step["status"] == "failed" else "info", "step", **step)
        for note in results.arrow("notes").to_pylist():
            _write("warning", "note", **note)
        if results.report_error:
            _write("error", "message", message=results.report_error)
        counts = Counter(step["status"] for step in manifest["steps"])
        _write(
            "error" if results.exit_status else "info",
            "finished",
            run=manifest["id"],
            out=out,
            seconds=manifest["seconds"],
            **{status: counts[status] for status in ("computed", "reused", "failed")},
            exit_status=results.exit_status,
        )


class _Libraries(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _write(record.levelname.lower(), "library", logger=record.name, message=self.format(record))


@contextmanager
def json_log() -> Iterator[JsonLog]:
    """Whatever ends the run is the last line, and other libraries' warnings become lines too."""
    logging.basicConfig(handlers=[_Libraries(logging.WARNING)], format="%(message)s", force=True)
    logging.captureWarnings(True)
    _write("info", "started")
    try:
        yield JsonLog()
    except (Exception, Stopped) as error:
        status = status_of(error)
        trace = {} if status else {"traceback": traceback.format_exc()}
        _write("error", "stopped", message=str(error), **trace, exit_status=status or 1)
        raise typer.Exit(status or 1) from None


def _write(level: str, event: str, **fields: Any) -> None:
    now = datetime.now(UTC).isoformat(timespec="milliseconds")
    safe = {name: redacted(v) if isinstance(v, str) else v for name, v in fields.items()}
    sys.stderr.write(json.dumps({"time": now, "level": level, "event": event, **safe}) + "\n")
    sys.stderr.flush()
