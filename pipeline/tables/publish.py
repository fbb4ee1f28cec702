"""Publishing a run's files whole.

A run writes into `OUT/runs/ID/`, which no reader looks at until the run commits. It commits by
replacing each file in `OUT` with a copy of its own. `run.json` goes last, and says which run
`open_results` gives.
"""

import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from typing import IO, Any

import pyarrow as pa

from embedgeom.schemas.errors import InputError
from embedgeom.storage import locks
from embedgeom.storage.files import (
    is_partial,
    names_in,
    refuse_file,
    remove,
    replace,
    writing_whole,
)
from embedgeom.storage.outages import Outage, using_storage
from embedgeom.storage.runs import (
    CURRENT,
    MANIFEST,
    REPORT,
    RUN_ID,
    SWAP,
    is_replaceable,
    not_ours,
    published_ids,
    published_names,
    read_manifest,
    run_folder,
)
from embedgeom.storage.seals import BLANK_SEAL, intact_seal, write_sealed, writing_sealed
from embedgeom.storage.urls import is_local, locate, redacted


class Publication:
    """One run's folder."""

    def __init__(self, out: str, tables: Iterable[str]) -> None:
        self.out, self.tables = out, list(tables)
        self.id = f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{secrets.token_hex(3)}"
        self.folder = run_folder(out, self.id)
        self.seals: dict[str, str] = {}
        self._inspected: dict[str, tuple[Any, str | None]] = {}

    def write_table(self, name: str, schema: pa.Schema, blocks: Iterable[pa.Table]) -> str:
        """Returns the file's seal."""
        import pyarrow.parquet as pq

        text = [field.name for field in schema if field.type == pa.string()]
        schema = schema.with_metadata({"seal": BLANK_SEAL})
        with (
            writing_sealed(f"{self.folder}/{name}.parquet") as file,
            pq.ParquetWriter(file, schema, use_dictionary=text) as writer,
        ):
            for block in blocks:
                writer.write_table(block)
        self.seals[f"{name}.parquet"] = file.seal
        return file.seal

    def adopt_table(self, name: str, folder: str, seal: str) -> bool:
        """Take over another run's table, unless its file is gone or has been changed."""
        source, target = (f"{each}/{name}.parquet" for each in (folder, self.folder))
        if intact_seal(source) != seal:
            return False
        with writing_whole(target, is_durable=True) as file:
            _copy_into(file, source)
        self.seals[f"{name}.parquet"] = seal
        return True

    def commit(self, manifest: Mapping[str, Any]) -> None:
        previous = read_manifest(self.out)
        fields = {**manifest, "previous": previous and previous["id"], "seal": BLANK_SEAL}
        seal = write_sealed(f"{self.folder}/{MANIFEST}", json.dumps(fields, indent=1).encode())
        seals, present = {MANIFEST: seal, **self.seals}, self.check()
        left_over = set(published_names(previous["tables"] if previous else ())) - seals.keys()
        left_over |= set(filter(is_partial, names_in(self.out)))
        # Every copy is made before any takes its place, so a full disk leaves the last run whole.
        with ExitStack() as copies:
            for name in (name for name in seals if present[name] != seals[name]):
                copy = copies.enter_context(writing_whole(f"{self.out}/{name}", is_durable=True))
                _copy_into(copy, f"{self.folder}/{name}")
                if _is_real_folder(f"{self.out}/{name}"):
                    copies.callback(remove, f"{self.out}/{name}")
            for name in left_over:
                if is_replaceable(self.out, name, previous):
                    remove(f"{self.out}/{name}")
        if is_local(self.out):
            self._swap_current(seals)

    def check(self) -> dict[str, str | None]:
        """The seal of each file that this run would replace. Refuses if one is someone else's."""
        current = f"{self.out}/{CURRENT}"
        filesystem, path = locate(current)
        if _is_real_folder(current):
            self._inspect(current, names_in(current))
        # Where there are no symbolic links, Git writes one as a file that holds its target.
        elif filesystem.isfile(path) and not RUN_ID.fullmatch(
            filesystem.cat_file(path, end=64).decode("latin-1")
        ):
            raise not_ours(current, "--out")
        return self._inspect(self.out, published_names(self.tables))

    def _inspect(self, folder: str, names: Iterable[str]) -> dict[str, str | None]:
        """A file is read once, unless it changes during the run."""
        manifest, seals = read_manifest(folder), dict.fromkeys(names)
        # One listing spares an object store six requests for each file that is not there.
        for name in seals.keys() if is_local(folder) else seals.keys() & names_in(folder):
            filesystem, path = locate(url := f"{folder}/{name}")
            state = filesystem.ukey(path) if filesystem.isfile(path) else None
            if state is None or self._inspected.get(url, (None,))[0] != state:
                seal = intact_seal(url)
                if not (seal or is_replaceable(folder, name, manifest)):
                    raise not_ours(url, "--out")
                self._inspected[url] = state, seal
            seals[name] = self._inspected[url][1]
        return seals

    def _swap_current(self, names: Iterable[str]) -> None:
        """`CURRENT` is absent for an instant, and never holds a mixture."""
        folder, current = locate(self.folder)[1], locate(f"{self.out}/{CURRENT}")[1]
        os.makedirs(new := f"{folder}/{SWAP}/new")
        for name in names:
            try:
                os.link(f"{folder}/{name}", f"{new}/{name}")
            except OSError:  # Not every file system has hard links.
                shutil.copyfile(f"{folder}/{name}", f"{new}/{name}")
        if os.path.lexists(current):
            replace(current, f"{folder}/{SWAP}/old")
        replace(new, current)
        remove(f"{folder}/{SWAP}")


@contextmanager
def publishing(out: str, tables: Iterable[str]) -> Iterator[Publication]:
    """The lock on `out`, and a new run's folder, which is removed again unless the run commits."""
    publication = Publication(out, tables)
    with ExitStack() as stack:
        with using_storage(out):
            refuse_file(out, "--out")
            refuse_file(f"{out}/runs", "--out")
            try:
                stack.enter_context(locks.holding(f"{out}/runs/.lock"))
            except locks.Busy as holder:
                raise InputError(
                    f"Another run is writing to {redacted(out)} ({holder}). Wait for it to end, or "
                    "choose another --out."
                ) from None
            publication.check()
        try:
            yield publication
        except BaseException:
            with suppress(Outage), using_storage(out):
                if publication.id not in published_ids(out):
                    remove(publication.folder)
            raise


def publish_report(folder: str, run_id: str, page: str) -> None:
    """Write a run's report to `folder`, and beside the other copies of that run's tables."""
    content = f"{page}\n<!-- {BLANK_SEAL} -->\n".encode()
    folder = folder.removesuffix(f"/{CURRENT}")
    with using_storage(folder):
        for place in (folder, run_folder(folder, run_id), f"{folder}/{CURRENT}"):
            if (manifest := read_manifest(place)) is None or manifest["id"] != run_id:
                continue
            # Version 0.2 made `CURRENT` a link to the run's own folder.
            if place != folder and os.path.islink(locate(place)[1]):
                continue
            if is_replaceable(place, REPORT, manifest):
                write_sealed(f"{place}/{REPORT}", content)
            elif place == folder:
                raise not_ours(f"{folder}/{REPORT}", "folder")


def _copy_into(file: IO[bytes], url: str) -> None:
    filesystem, path = locate(url)
    with filesystem.open(path, "rb") as source:
        shutil.copyfileobj(source, file, 2**22)


def _is_real_folder(url: str) -> bool:
    path = locate(url)[1]
    return is_local(url) and os.path.isdir(path) and not os.path.islink(path)
