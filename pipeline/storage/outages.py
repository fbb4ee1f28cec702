"""Faults of the storage or the cluster, which stop a run instead of leaving nulls in its tables."""

import errno
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

from embedgeom.storage.urls import redacted

RESUME = "Finished work is kept: run again to resume."


class Outage(OSError):
    """Nothing is wrong with the study, and the same command can succeed later."""


def as_outage(error: BaseException) -> Outage | None:
    """What a shard's error means for the run, if no other shard would fare better."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Outage(f"A worker's disk is full ({redacted(str(error))}). {RESUME}")
    return Outage(str(error)) if isinstance(error, Outage) else None


@contextmanager
def using_storage(url: str) -> Iterator[None]:
    """Turn whatever a file system raises into an `Outage` that names `url`."""
    try:
        yield
    except Outage:
        raise
    except Exception as error:
        if not (isinstance(error, OSError) or _comes_from(error, "botocore", "aiohttp")):
            raise
        # Not chained: the library's own message may quote credentials.
        cause = redacted(str(error)).rstrip(".") or type(error).__name__
        raise Outage(f"{redacted(url)} cannot be used ({cause}). {RESUME}") from None


@contextmanager
def using_scheduler(client: Any) -> Iterator[None]:
    """Turn whatever Dask raises once its scheduler or workers are gone into an `Outage`."""
    try:
        yield
    except Exception as error:
        if client is None or isinstance(error, Outage):
            raise
        from distributed import KilledWorker

        if isinstance(error, KilledWorker):
            message = "Workers keep dying as they read the sources or write the tables."
            raise Outage(f"{message} Check their logs and memory. {RESUME}") from None
        if client.status == "running" and not isinstance(error, CancelledError):
            raise
        raise lost_scheduler() from None


def lost_scheduler() -> Outage:
    return Outage(f"The Dask scheduler is gone, or cancelled the work. {RESUME}")


def _comes_from(error: Exception, *packages: str) -> bool:
    return any(kind.__module__.partition(".")[0] in packages for kind in type(error).__mro__)
