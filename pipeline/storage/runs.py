"""Which run a results folder shows."""

import json
from typing import Any

from embedgeom.schemas.versions import RUN_FORMAT, refuse_newer
from embedgeom.storage.urls import locate, redacted

MANIFEST = "run.json"
REPORT = "report.html"
CURRENT = "runs/.current"


def read_manifest(folder: str) -> dict[str, Any] | None:
    """The `run.json` in a folder, if embedgeom wrote one there."""
    filesystem, path = locate(f"{folder}/{MANIFEST}")
    filesystem.invalidate_cache()
    try:
        manifest = json.loads(filesystem.cat_file(path))
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    if not isinstance(manifest, dict) or "format_version" not in manifest:
        return None
    refuse_newer(f"{redacted(folder)}/{MANIFEST}", manifest["format_version"], RUN_FORMAT)
    return manifest


def published_ids(out: str) -> set[str]:
    """The run that `out` shows. A kill while it was published may have left two."""
    manifests = read_manifest(out), read_manifest(f"{out}/{CURRENT}")
    return {manifest["id"] for manifest in manifests if manifest}
