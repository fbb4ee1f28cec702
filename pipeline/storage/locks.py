"""Locks that end with their process: `filelock`'s in a folder, a renewed lease on an object store.

They save work and give clear refusals. No table's correctness rests on one.
"""

import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout

from embedgeom.storage.files import file_sizes
from embedgeom.storage.outages import Outage, using_storage
from embedgeom.storage.urls import is_local, locate

LEASE_SECONDS = 20.0
"""A lease that goes this long without being renewed has lost its process."""

_RENEWALS_A_LEASE = 10
_POLL_SECONDS = 0.2
_HOLDER = ".holder"


class Busy(Exception):
    """The message says who holds the lock."""


def holding(url: str) -> AbstractContextManager[None]:
    """Hold the lock at `url`, or raise `Busy`."""
    return _file_lock(Path(locate(url)[1])) if is_local(url) else _lease(url)


@contextmanager
def waiting_for(url: str, say: Callable[[str], None]) -> Iterator[None]:
    """Hold the lock at `url` as soon as it is free. `say` is told once who is in the way."""
    with ExitStack() as stack:
        is_told = False
        while True:
            try:
                stack.enter_context(holding(url))
                break
            except Busy as busy:
                if not is_told:
                    say(str(busy))
                is_told = True
                time.sleep(_POLL_SECONDS)
        yield


def is_held(url: str) -> bool:
    if not is_local(url):
        return _live_holder(url) is not None
    if not os.path.exists(path := locate(url)[1]):
        return False
    with suppress(Timeout), FileLock(path, timeout=0):
        return False
    return True


def _this_process() -> str:
    now = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC"
    return f"process {os.getpid()} on {socket.gethostname()}, since {now}"


@contextmanager
def _file_lock(path: Path) -> Iterator[None]:
    """Leaves nothing behind: neither its files nor the folders made for them, if they are empty."""
    made = [folder for folder in path.parents if not folder.exists()]
    # Windows lets nobody else read a locked file, so the holder's name has a file of its own.
    holder = path.with_name(path.name + _HOLDER)
    lock = FileLock(path, thread_local=False)
    try:
        lock.acquire(timeout=_POLL_SECONDS)  # `is_held` takes it for a moment.
    except Timeout:
        with suppress(OSError):
            raise Busy(holder.read_text("utf-8")) from None
        raise Busy("another process") from None
    try:
        with suppress(OSError):  # The name is a courtesy, which a full disk may refuse.
            holder.write_text(_this_process(), "utf-8")
        yield
    finally:
        with suppress(OSError):
            holder.unlink(missing_ok=True)
            path.unlink()  # Safe, since `filelock` tries again if it has locked a deleted file.
        lock.release()
        with suppress(OSError):
            for folder in made:
                folder.rmdir()


@contextmanager
def _lease(url: str) -> Iterator[None]:
    """Each contender writes an object under `url`, and holds the lock if it then sees no other."""
    filesystem, folder = locate(url)
    own, holder = f"{folder}/{uuid.uuid4().hex}", _this_process()
    is_over = threading.Event()

    def write() -> None:
        with using_storage(url):
            filesystem.pipe_file(own, f"{holder}\n{uuid.uuid4().hex}".encode())

    def renew() -> None:
        while not is_over.wait(LEASE_SECONDS / _RENEWALS_A_LEASE):
            with suppress(Outage):
                write()

    while True:
        if (other := _live_holder(url)) is not None:
            raise Busy(other)
        write()
        if len(_leases(url)) == 1:
            break
        filesystem.rm_file(own)
        time.sleep(random.random())
    renewing = threading.Thread(target=renew, name="embedgeom-lease", daemon=True)
    renewing.start()
    try:
        yield
    finally:
        is_over.set()
        renewing.join()
        with suppress(Outage), using_storage(url):
            filesystem.rm_file(own)


def _live_holder(url: str) -> str | None:
    """Watches the leases until one is renewed or all have lapsed, so no clocks need agree."""
    first = latest = _leases(url)
    deadline = time.monotonic() + LEASE_SECONDS
    while latest and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        latest = _leases(url)
        for path, text in latest.items():
            if first.get(path) != text:
                return text.decode().partition("\n")[0]
    for path in latest:
        with suppress(FileNotFoundError):
            locate(url)[0].rm_file(path)
    return None


def _leases(url: str) -> dict[str, bytes]:
    filesystem, folder = locate(url)
    found = {}
    for path in (f"{folder}/{name}" for name in file_sizes(url)):
        with suppress(FileNotFoundError):
            found[path] = filesystem.cat_file(path)
    return found
