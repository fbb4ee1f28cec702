"""Which run a results folder shows, and which of its files embedgeom can show that it wrote."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from embedgeom.schemas.errors import InputError
from embedgeom.schemas.versions import RUN_FORMAT, refuse_newer
from embedgeom.storage.files import file_sizes, is_partial
from embedgeom.storage.seals import intact_seal
from embedgeom.storage.urls import locate, redacted

MANIFEST = "run.json"
REPORT = "report.html"
CURRENT = "runs/.current"
RUN_ID = re.compile(r"\d{8}T\d{6}-[0-9a-f]{6}")
SWAP = ".swap"
"""Within a run's folder: where `CURRENT` is put together, and where the last one is taken apart."""

Manifest = Mapping[str, Any]

_FIELDS = {"id": str, "command": str, "tables": list, "settings": dict, "steps": list}


def published_names(tables: Iterable[str]) -> list[str]:
    return [*(f"{name}.parquet" for name in tables), REPORT, MANIFEST]


def read_manifest(folder: str) -> Manifest | None:
    """The `run.json` in a folder, if it is one of embedgeom's."""
    filesystem, path = locate(f"{folder}/{MANIFEST}")
    filesystem.invalidate_cache()
    try:
        manifest = json.loads(filesystem.cat_file(path)) if filesystem.isfile(path) else {}
        version, run_id = manifest["format_version"], RUN_ID.fullmatch(manifest["id"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None
    if not (run_id and isinstance(version, int)):
        return None
    refuse_newer(f"{redacted(folder)}/{MANIFEST}", version, RUN_FORMAT)
    is_whole = all(isinstance(manifest.get(name), kind) for name, kind in _FIELDS.items())
    return dict(manifest) if is_whole else None


def published_ids(out: str) -> set[str]:
    """The run that `out` shows. A kill while it was published may have left two."""
    manifests = read_manifest(out), read_manifest(f"{out}/{CURRENT}")
    return {manifest["id"] for manifest in manifests if manifest}


def run_folder(folder: str, run_id: str) -> str:
    """Where a run has its own files, given the `out` or the `CURRENT` that shows it."""
    return f"{folder.removesuffix(f'/{CURRENT}')}/runs/{run_id}"


def not_ours(url: str, option: str) -> InputError:
    return InputError(
        f"{redacted(url)} exists, and embedgeom did not write it or it has been changed since. "
        f"Move it, or choose another {option}."
    )


def is_replaceable(folder: str, name: str, manifest: Manifest | None) -> bool:
    """Whether removing `name` from a folder with this `run.json` would lose nobody's bytes."""
    filesystem, path = locate(url := f"{folder}/{name}")
    if not filesystem.exists(path) or intact_seal(url):
        return True
    if is_partial(name) or _is_flattened_link(url, f"{CURRENT}/{name}"):
        return True
    if filesystem.isdir(path) and not file_sizes(url):
        return True
    return bool(manifest and _vouches_without_seals(folder, name, manifest))


def own_files(folder: str) -> dict[str, int]:
    """The sizes of the files that a run wrote to its own folder, with `run.json` last."""
    manifest, sizes = read_manifest(folder), file_sizes(folder)

    def is_own(path: str) -> bool:
        url, top = f"{folder}/{path}", path.partition("/")[0]
        if is_partial(path):
            return True
        if manifest and top not in (*published_names(manifest["tables"]), SWAP):
            return False
        if manifest and "seal" in manifest:
            return bool(intact_seal(url))
        return bool(intact_seal(url) or (manifest and path == MANIFEST) or _has_our_encoding(url))

    return {path: sizes[path] for path in sorted(filter(is_own, sizes), key=MANIFEST.__eq__)}


def _vouches_without_seals(folder: str, name: str, manifest: Manifest) -> bool:
    """Version 0.2 sealed nothing. Its tables are known by their encoding, and a report by a copy.

    The copy stays in the run's own folder, since nothing shows that it was not edited.
    """
    filesystem, path = locate(url := f"{folder}/{name}")
    if "seal" in manifest or name not in published_names(manifest["tables"]):
        return False
    own = f"{run_folder(folder, manifest['id'])}/{name}"
    if name == REPORT:
        copy = locate(own)[1]
        are_files = filesystem.isfile(path) and filesystem.isfile(copy)
        return bool(are_files and filesystem.cat_file(path) == filesystem.cat_file(copy))
    parts = [f"{url}/{part}" for part in file_sizes(url)] or [url]
    return name == MANIFEST or all(map(_has_our_encoding, parts)) or _joins_parts(url, own)


def _joins_parts(url: str, folder: str) -> bool:
    """Where it had no links, version 0.2 showed a table's parts as the row groups of one file."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    (filesystem, path), parts = locate(url), sorted(file_sizes(folder))
    if not (parts and all(_has_our_encoding(f"{folder}/{part}") for part in parts)):
        return False
    with suppress(pa.ArrowInvalid, OSError), filesystem.open(path, "rb") as file:
        joined, read = pq.ParquetFile(file), partial(pq.read_table, filesystem=filesystem)
        return joined.num_row_groups == len(parts) and all(
            joined.read_row_group(at).equals(read(f"{locate(folder)[1]}/{part}", partitioning=None))
            for at, part in enumerate(parts)
        )
    return False


def _has_our_encoding(url: str) -> bool:
    """Arrow's writer with no metadata, and dictionaries for text alone: no library's default."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    filesystem, path = locate(url)
    try:
        with filesystem.open(path, "rb") as file:
            footer = pq.read_metadata(file)
    except (pa.ArrowInvalid, OSError):
        return False
    first = footer.row_group(0) if footer.num_row_groups else None
    columns = [first.column(at) for at in range(footer.num_columns)] if first else []
    return (
        footer.created_by.startswith("parquet-cpp-arrow")
        and list(footer.metadata or ()) == [b"ARROW:schema"]
        and not {"dataset", "variant"}.isdisjoint(footer.schema.names)
        and not any(c.has_dictionary_page and c.physical_type != "BYTE_ARRAY" for c in columns)
    )


def _is_flattened_link(url: str, target: str) -> bool:
    """Where there are no symbolic links, Git writes one as a file that holds its target."""
    filesystem, path = locate(url)
    is_short = filesystem.isfile(path) and filesystem.size(path) == len(target)
    return bool(is_short and filesystem.cat_file(path) == target.encode())
