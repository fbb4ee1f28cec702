"""Noticing that Numba is compiling, so that a slow first run explains itself."""

import logging
from functools import cache

from numba.core import event

from embedgeom.jobs.kernels import machine_code


class _Counter(event.Listener):
    """Loading a kernel from Numba's cache is no event."""

    count = 0

    def on_start(self, started: event.Event) -> None:
        self.count += started.data["dispatcher"].py_func.__module__.startswith("embedgeom.")

    def on_end(self, ended: event.Event) -> None:
        pass


compilations = _Counter()
"""Those begun in this process."""
event.register("numba:compile", compilations)


@cache
def announce() -> None:
    later = "Later runs reuse them."
    if machine_code.root() is None:
        later = "To keep them for later runs, set NUMBA_CACHE_DIR to a writable folder."
    logging.getLogger("embedgeom").warning(
        "Compiling kernels for this machine, for a minute or so. %s", later
    )
