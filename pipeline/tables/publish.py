"""Publishing a run's files whole.

A run writes into `OUT/runs/ID/`, which no reader looks at until the run commits. In a local
folder, every name in `OUT` links through `runs/.current`, so swapping that one link commits all of
them. Where there are no links, replacing `run.json` commits, and the other names are then copied.
"""

import errno
import json
import os
import posixpath
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa

from embedgeom.schemas.errors import InputError
from embedgeom.storage import locks
from embedgeom.storage.files import refuse_file, write_whole, writing_whole
from embedgeom.storage.outages import Outage, using_storage
from embedgeom.storage.runs import CURRENT, MANIFEST, REPORT, read_manifest
from embedgeom.storage.urls import is_local, locate, redacted

_NO_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS)


def write_parquet(url: str, table: pa.Table) -> None:
    import pyarrow.parquet as pq

    sink = pa.BufferOutputStream()
    text = [field.name for field in table.schema if field.type == pa.string()]
    pq.write_table(table, sink, use_dictionary=text)
    with using_storage(url):
        write_whole(url, memoryview(sink.getvalue()))


def published_names(tables: Iterable[str]) -> list[str]:
    return [*(f"{name}.parquet" for name in tables), REPORT, MANIFEST]


def check_out(out: str, tables: Iterable[str]) -> Mapping[str, Any] | None:
    """The manifest already in `out`. Refuses if publishing would replace someone else's file."""
    filesystem, root = locate(out)
    refuse_file(out, "--out")
    manifest = read_manifest(out)
    ours = published_names(manifest["tables"]) if manifest else []
    for name in published_names(tables):
        if name not in ours and not _is_our_link(out, name) and filesystem.exists(f"{root}/{name}"):
            raise InputError(
                f"{redacted(out)}/{name} exists and embedgeom did not write it. Move it, or choose "
                "another --out."
            )
    return manifest


class Publication:
    """One run's folder."""

    def __init__(self, out: str) -> None:
        self.out = out
        self.id = f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{secrets.token_hex(3)}"
        self.folder = f"{out}/runs/{self.id}"
        self.is_committed = False

    def write_table(self, name: str, table: pa.Table) -> None:
        write_parquet(f"{self.folder}/{name}.parquet", table)

    def write_manifest(self, manifest: Mapping[str, Any]) -> None:
        write_whole(f"{self.folder}/{MANIFEST}", json.dumps(manifest, indent=1).encode())

    def commit(self, tables: Iterable[str]) -> None:
        tables = list(tables)
        previous = check_out(self.out, tables)
        filesystem, root = locate(self.out)
        present = set(
            map(posixpath.basename, filesystem.ls(f"{root}/runs/{self.id}", detail=False))
        )
        names = [name for name in published_names(tables) if name in present]
        self.is_committed = True
        if not (is_local(self.out) and self._link(root, names)):
            self._copy(names)
        for name in set(published_names(previous["tables"]) if previous else ()) - set(names):
            _remove(self.out, name)

    def _link(self, root: str, names: list[str]) -> bool:
        """False if the file system has no symbolic links."""
        _flush_to_disk(f"{root}/runs/{self.id}")
        try:
            os.symlink(self.id, swap := f"{root}/runs/.{self.id}")
        except OSError as error:
            if error.errno in _NO_LINKS:
                return False
            raise
        if not os.path.islink(f"{root}/{CURRENT}"):
            _remove(self.out, CURRENT)
        os.replace(swap, f"{root}/{CURRENT}")
        for name in names:
            if not _is_our_link(self.out, name):
                # Copying a results folder may have turned its links into files.
                _remove(self.out, name)
                os.symlink(f"{CURRENT}/{name}", f"{root}/{name}")
        return True

    def _copy(self, names: list[str]) -> None:
        filesystem, root = locate(self.out)
        write_whole(
            f"{self.out}/{MANIFEST}", filesystem.cat_file(f"{root}/runs/{self.id}/{MANIFEST}")
        )
        for name in names[:-1]:
            source = f"{root}/runs/{self.id}/{name}"
            with writing_whole(f"{self.out}/{name}") as copy:
                if filesystem.isdir(source):
                    _join_parts(filesystem, source, copy)
                else:
                    copy.write(filesystem.cat_file(source))


def _flush_to_disk(folder: str) -> None:
    """Without this, a power cut could keep the new link and lose the tables behind it."""
    for parent, _, names in os.walk(folder):
        for name in (*names, "."):
            descriptor = os.open(f"{parent}/{name}", os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def _join_parts(filesystem: Any, folder: str, copy: Any) -> None:
    """A folder cannot be replaced whole on an object store, so its parts become one file."""
    import pyarrow.parquet as pq

    parts = sorted(
        part for part in filesystem.ls(folder, detail=False) if part.endswith(".parquet")
    )
    with pq.ParquetWriter(copy, pq.read_schema(parts[0], filesystem=filesystem)) as writer:
        for part in parts:
            writer.write_table(pq.read_table(part, filesystem=filesystem, partitioning=None))


@contextmanager
def publishing(out: str, tables: Iterable[str]) -> Iterator[Publication]:
    """The lock on `out`, and a new run's folder, which is removed again unless the run commits."""
    with ExitStack() as stack:
        with using_storage(out):
            check_out(out, tables)
            try:
                stack.enter_context(locks.holding(f"{out}/runs/.lock"))
            except locks.Busy as holder:
                raise InputError(
                    f"Another run is writing to {redacted(out)} ({holder}). Wait for it to end, or "
                    "choose another --out."
                ) from None
        publication = Publication(out)
        try:
            yield publication
        finally:
            if not publication.is_committed:
                with suppress(Outage), using_storage(out):
                    _remove(out, f"runs/{publication.id}")


def _is_our_link(out: str, name: str) -> bool:
    path = f"{locate(out)[1]}/{name}"
    return is_local(out) and os.path.islink(path) and os.readlink(path) == f"{CURRENT}/{name}"


def _remove(out: str, name: str) -> None:
    filesystem, path = locate(f"{out}/{name}")
    if is_local(out) and os.path.islink(path):
        os.unlink(path)
    elif filesystem.exists(path):
        filesystem.rm(path, recursive=True)
