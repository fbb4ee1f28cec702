"""Finding and deleting what no kept run uses.

Only what embedgeom can be seen to have made is ever a candidate: steps, hints, uploads, and the
results and embedded spaces that a run's entry names. An imported space is none of these.
A results folder counts only if it names this store in turn, which the original of a copy does not.
"""

import json
import os
import posixpath
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any

from embedgeom.schemas.errors import InputError
from embedgeom.storage import locks
from embedgeom.storage.files import file_sizes, is_partial, names_in, remove
from embedgeom.storage.outages import using_storage
from embedgeom.storage.registration import GC_LOCK, Run, run_lock
from embedgeom.storage.runs import RUN_ID, own_files, published_ids, read_manifest, run_folder
from embedgeom.storage.store import RECORD, ZarrStore, step_folder
from embedgeom.storage.urls import is_local, is_within, locate, parent, reached, redacted, resolved

_DAYS_TO_RESUME = 7

_HASH = re.compile(r"[0-9a-f]{32}")


@dataclass(frozen=True)
class Garbage:
    what: str
    url: str
    bytes: int
    files: Sequence[str] | None = None
    """Which of a folder's files, if others may have put some there too."""

    def delete(self) -> None:
        if self.files is None:
            return remove(self.url)
        for path in self.files:
            remove(f"{self.url}/{path}")
        for folder, _, _ in os.walk(self.url, topdown=False) if is_local(self.url) else ():
            with suppress(OSError):
                os.rmdir(folder)
        return None


@dataclass(frozen=True)
class Survey:
    kept: Mapping[str, tuple[str, str]]
    """For each kept run's id: its results folder, and why it is kept."""
    garbage: list[Garbage]


def collect_garbage(
    url: str, keep: int, delete: bool, show: Callable[[Survey], None], say: Callable[[str], None]
) -> Survey:
    """Show what the newest `keep` runs of each study do not use and, if asked, then delete it."""
    store = ZarrStore(url.rstrip("/"))
    if not store.check():
        raise InputError(f"There is no store at {redacted(url)}. It is usually OUT/store.zarr.")
    lock = locks.waiting_for(f"{store.url}/{GC_LOCK}", lambda who: say(f"Waiting for gc ({who})."))
    with using_storage(url), lock if delete else nullcontext():
        survey = _Surveyor(store, keep).survey()
        show(survey)
        for each in survey.garbage if delete else ():
            each.delete()
    return survey


class _Surveyor:
    def __init__(self, store: ZarrStore, keep: int) -> None:
        self.store = store
        # Sizes first, then entries, then locks: a run does these in the opposite order.
        self.files = _files(store, "steps", "latest", "uploads", "spaces", "locks")
        self.runs: dict[str, Run] = {
            name: run for name, run in store.load_all("runs").items() if RUN_ID.fullmatch(name)
        }
        locked = set(filter(RUN_ID.fullmatch, store.names("locks")))
        self.running = {name for name in locked if locks.is_held(run_lock(store, name))}
        self.named = {name: run.results_folder(store) for name, run in self.runs.items()}
        ours = sorted(out for out in set(self.named.values()) if _names_store(out, store))
        self.published = {out: published_ids(out) for out in ours}
        # After a move or a copy, a run's folder may be in another `out` than its entry names.
        self.outs = {name: out for out in ours for name in names_in(f"{out}/runs")}
        self.outs |= {name: out for name, out in self.named.items() if out in self.published}
        self.kept = self._choose_runs(keep)

    def survey(self) -> Survey:
        keys = {key for name in self.kept for key in self.runs[name].keys}
        found = [*self._steps(keys), *self._hints(keys), *self._leftovers(), *self._spaces()]
        sizes: dict[str, int] = defaultdict(int)
        for path, size in self.files.items():
            while path:
                sizes[path] += size
                path = posixpath.dirname(path)
        garbage = [Garbage(what, f"{self.store.url}/{path}", sizes[path]) for what, path in found]
        outs = self.named | self.outs
        kept = {name: (outs[name], why) for name, why in sorted(self.kept.items())}
        return Survey(kept, [*garbage, *self._old_runs()])

    def _choose_runs(self, keep: int) -> dict[str, str]:
        kept = dict.fromkeys(self.running & self.runs.keys(), "running")
        series: dict[str, list[str]] = defaultdict(list)
        for name in sorted(self.runs.keys() - kept, key=lambda name: -self.runs[name].started):
            series[self._series(name)].append(name)
        for newest_first in series.values():
            finished = 0
            for name in newest_first:
                run = self.runs[name]
                is_fresh = time.time() - run.started < _DAYS_TO_RESUME * 86400
                if self._is_published(name) or (run.is_finished and self._has_folder(name)):
                    if (finished := finished + 1) <= keep:
                        kept[name] = "published" if self._is_published(name) else "recent"
                elif is_fresh and not (finished or run.is_finished):
                    kept[name] = "interrupted"
        return kept

    def _series(self, name: str) -> str:
        if (out := self.outs.get(name, self.named[name])) != self.named[name]:
            return out
        return reached(self.runs[name].series, parent(self.store.url))

    def _is_published(self, name: str) -> bool:
        return name in self.outs and name in self.published[self.outs[name]]

    def _has_folder(self, name: str) -> bool:
        return name in self.outs and bool(file_sizes(run_folder(self.outs[name], name)))

    def _entries(self, folder: str) -> set[str]:
        return {path.split("/")[1] for path in self.files if path.startswith(f"{folder}/")}

    def _steps(self, keys: set[str]) -> Iterator[tuple[str, str]]:
        """Whole steps that no run names, and in the others, arrays that no record points to."""
        in_use = {key for name in self.running & self.runs.keys() for key in self.runs[name].keys}
        entries: dict[str, set[str]] = defaultdict(set)
        records = []
        for path in self.files:
            top, key, entry, *_ = *path.split("/"), "", ""
            if top == "steps" and _HASH.fullmatch(key) and entry:
                entries[key].add(entry)
                if key in keys and path.endswith(RECORD):
                    records.append(path.removesuffix(RECORD))
        pointed_to = set(_paths_in(self.store.load_texts(records)))
        for key in sorted(entries.keys() - in_use):
            paths = sorted(f"{step_folder(key)}/{entry}" for entry in entries[key])
            if key not in keys and pointed_to.isdisjoint(paths):
                yield "unused steps", step_folder(key)
                continue
            for path in paths:
                is_own_record = key in keys and path.endswith((RECORD, "/shards"))
                if not is_own_record and path not in pointed_to:
                    yield "abandoned attempts", path

    def _hints(self, keys: set[str]) -> Iterator[tuple[str, str]]:
        paths = [p for p in self.files if p.startswith("latest/") and p.endswith(RECORD)]
        texts = self.store.load_texts(path.removesuffix(RECORD) for path in paths)
        for path, text in zip(paths, texts, strict=True):
            key = json.loads(text).get("key") if text else ""
            if key is not None and key not in keys and not self.running:
                yield "old records", path

    def _leftovers(self) -> Iterator[tuple[str, str]]:
        for name in sorted(filter(RUN_ID.fullmatch, self._entries("uploads") - self.running)):
            yield "uploads", f"uploads/{name}"
        ended = self.runs.keys() - self.running
        for name in sorted(self._entries("locks")):
            if name.partition(".")[0] in ended:
                yield "old records", f"locks/{name}"
        for path in self.files:
            if path.startswith("latest/") and is_partial(path) and not self.running:
                yield "old records", path

    def _spaces(self) -> Iterator[tuple[str, str]]:
        used = {space for name in self.kept for space in self.runs[name].spaces}
        made = {space for run in self.runs.values() for space in run.spaces}
        unused = tuple(filter(_HASH.fullmatch, made - used))
        for name in sorted(self._entries("spaces")):
            if name.startswith(unused):
                yield "unused embeddings", f"spaces/{name}"

    def _old_runs(self) -> Iterator[Garbage]:
        """Each entry goes last, so that a killed `gc` can be run again. Published tables stay."""
        for name in sorted(self.runs.keys() - self.kept):
            if (out := self.outs.get(name)) is not None:
                # Asked afresh, since the run may have been published and ended during the survey.
                if name in published_ids(out):
                    continue
                if sizes := own_files(folder := run_folder(out, name)):
                    yield Garbage("replaced results", folder, sum(sizes.values()), list(sizes))
            filesystem, path = locate(entry := f"{self.store.url}/runs/{name}{RECORD}")
            yield Garbage("old records", entry, filesystem.size(path))


def _names_store(out: str, store: ZarrStore) -> bool:
    """Whether the run that `out` shows was made from this very store."""
    if (manifest := read_manifest(out)) is None:
        return False
    if "store" in manifest:
        return reached(manifest["store"], out) == resolved(store.url)
    # Version 0.2 recorded only the store's absolute path, and only if it was not the default.
    named = manifest["settings"].get("store")
    return is_within(out, parent(store.url)) or bool(
        named and resolved(named) == resolved(store.url)
    )


def _files(store: ZarrStore, *folders: str) -> dict[str, int]:
    """The size of each file in these folders, by its path within the store."""
    return {
        f"{folder}/{path}": size
        for folder in folders
        for path, size in file_sizes(f"{store.url}/{folder}").items()
    }


def _paths_in(texts: Iterable[bytes | None]) -> list[str]:
    """Read from the JSON itself, since the plug-in that wrote a record may not be installed."""
    paths = []

    def note(fields: dict[str, Any]) -> None:
        if fields.get("$record") == "Part" and fields["path"] is not None:
            paths.append(fields["path"])

    for text in filter(None, texts):
        json.loads(text, object_hook=note)
    return paths
