"""The last run's page, where a rerun would only draw the same again."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from embedgeom.storage.runs import REPORT, run_folder
from embedgeom.storage.seals import intact_seal
from embedgeom.storage.urls import locate
from embedgeom.tables.results import RunTables

_READ = ("versions", "settings", "inputs", "report_images")


def mark(results: RunTables, seals: Mapping[str, str]) -> str:
    """A comment that stands for all that a page is drawn from: tables, settings and this code."""
    digest = hashlib.sha256(json.dumps([seals, *map(results.manifest.get, _READ)]).encode())
    for path in sorted(Path(__file__).parent.rglob("*.*")):
        if path.suffix in (".py", ".html", ".css", ".js"):
            digest.update(path.read_bytes())
    return f"<!-- drawn from {digest.hexdigest()} -->"


def last_page(results: RunTables, out: str, mark: str) -> tuple[str, str] | None:
    """What comes before and after the run's own part, if the last page bears this mark."""
    if not (previous := results.manifest["previous"]):
        return None
    if not intact_seal(url := f"{run_folder(out, previous)}/{REPORT}"):
        return None
    filesystem, path = locate(url)
    parts = filesystem.cat_file(path).decode().split(mark)
    return (parts[0], "".join(parts[2].rpartition("</html>")[:2])) if len(parts) == 3 else None
