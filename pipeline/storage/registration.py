"""A run's entry in its store, which tells `gc` what to leave alone.

A run writes its entry and then waits for any `gc`; `gc` takes its lock and then reads the entries.
Whichever is second sees the other, so nothing is deleted while a run counts on it.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace

from embedgeom.schemas.errors import InputError
from embedgeom.schemas.records import Record
from embedgeom.storage import locks
from embedgeom.storage.files import file_sizes
from embedgeom.storage.outages import Outage
from embedgeom.storage.store import RECORD, ZarrStore
from embedgeom.storage.urls import parent, reached, relative

GC_LOCK = "locks/gc"


class Run(Record):
    started: float
    out: str
    """Relative to the folder that holds the store, so that both can be moved together."""
    series: str
    """`out` before its `{date}` is filled in."""
    keys: Sequence[str] = ()
    spaces: Sequence[str] = ()
    """The names of the spaces that it embedded into the store."""
    is_finished: bool = False

    def results_folder(self, store: ZarrStore) -> str:
        return reached(self.out, parent(store.url))


def run_lock(store: ZarrStore, run_id: str) -> str:
    return f"{store.url}/locks/{run_id}"


class Registration(ExitStack):
    """Writes nothing until it is first asked to keep something."""

    def __init__(
        self, store: ZarrStore, run_id: str, out: str, series: str, say: Callable[[str], None]
    ) -> None:
        super().__init__()
        self._store, self._id, self._say = store, run_id, say
        home = parent(store.url)
        self._run = Run(time.time(), relative(out, home), relative(series, home))
        self._is_entered = False

    def keep(self, keys: Iterable[str] = (), spaces: Iterable[str] = ()) -> None:
        """Claim these steps and embedded spaces, before reading or writing them."""
        store, run = self._store, self._run
        if not self._is_entered:
            if not store.check():
                store.create()
                self.push(self._undo_if_refused)
            self.enter_context(locks.holding(run_lock(store, self._id)))
            self._is_entered = True
        self._run = replace(run, keys=sorted({*run.keys, *keys}), spaces=[*run.spaces, *spaces])
        store.save(f"runs/{self._id}", self._run)
        if locks.is_held(gc_lock := f"{store.url}/{GC_LOCK}"):
            with locks.waiting_for(gc_lock, lambda who: self._say(f"Waiting for gc ({who}).")):
                pass

    def _undo_if_refused(self, kind: object, error: BaseException | None, trace: object) -> None:
        """Bad input that only an encoder or a worker can see should leave no new store behind."""
        own = {"zarr.json", f"runs/{self._id}{RECORD}"}
        if isinstance(error, InputError) and file_sizes(self._store.url).keys() <= own:
            self._store.delete("")

    def finish(self) -> None:
        # The tables are out, and `gc` can see that for itself.
        with suppress(Outage):
            self._store.save(f"runs/{self._id}", replace(self._run, is_finished=True))
