"""Worker processes: starting them, reaching them, and finding out what they have."""

import os
import socket
import sys
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from importlib.machinery import ModuleSpec
from typing import Any

import dask.config
from dask.system import cpu_count
from distributed import Client, LocalCluster, WorkerPlugin
from distributed.system import MEMORY_LIMIT

from embedgeom.execution import gpus
from embedgeom.execution.allocator import reusing_memory
from embedgeom.execution.gpus import Card, NoCard
from embedgeom.execution.worker import Resources, serving
from embedgeom.schemas.errors import InputError
from embedgeom.storage.urls import redacted

PATIENCE_SECONDS = 600
"""How long to wait for a scheduler's workers, which may be in a queue or pulling an image."""


@dataclass(frozen=True)
class Found:
    """One worker process."""

    address: str
    memory: int
    slots: int
    cores: int
    """Its share of the host's cores."""
    place: tuple[str, frozenset[int]]
    """Its host, and the cores there that it may run on."""
    card: Card | None
    why_no_card: str


@contextmanager
def connect(address: str) -> Iterator[Any]:
    try:
        client = Client(address, set_as_default=False)
    # The TypeError is Dask's answer to a tls:// address when no certificate is set.
    except (OSError, TypeError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {redacted(address)} ({redacted(str(error))}). Check the "
            "address, and the certificates if it uses TLS."
        ) from None
    with client:
        yield client


@contextmanager
def local(count: int, resources: Resources, *, on_cards: bool) -> Iterator[Any]:
    """A client of new processes on this machine, which listen on loopback only."""
    kind: Any = LocalCluster
    if on_cards:
        from dask_cuda import LocalCUDACluster as kind  # type: ignore[no-redef]
    with (
        _without_main_module(),
        # By default, a dead worker that takes over 15 s to restart is closed for good.
        dask.config.set({"distributed.deploy.lost-worker-timeout": PATIENCE_SECONDS}),
        kind(
            n_workers=count,
            threads_per_worker=resources.slots,
            memory_limit=resources.memory,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs="CRITICAL",
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@contextmanager
def _without_main_module() -> Iterator[None]:
    """A new process runs its parent's script again, unless the script has this name.

    Workers need nothing from it, and one with no `__main__` guard would start workers for ever.
    """
    main = sys.modules["__main__"]
    spec, main.__spec__ = getattr(main, "__spec__", None), ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = spec


def wait_for(client: Any, count: int, say: Callable[[str], None]) -> None:
    if len(client.nthreads()) < count:
        say(f"Waiting for the scheduler to have {count} worker{'s' * (count > 1)}.")
    try:
        client.wait_for_workers(count, timeout=PATIENCE_SECONDS)
    except TimeoutError:
        raise InputError(
            f"After {PATIENCE_SECONDS} s the scheduler has {len(client.nthreads())} of {count} "
            "workers. Start them with `dask worker` or `dask cuda worker`, and read their logs."
        ) from None


def survey(client: Any, *, with_cards: bool) -> list[Found]:
    try:
        found: list[Found] = list(client.run(_look_around, with_cards).values())
    except ImportError as error:
        raise InputError(
            f"A worker cannot load embedgeom ({error}). Install the same version on every worker."
        ) from None
    sharing = Counter(each.place for each in found)
    return [replace(each, cores=max(1, each.cores // sharing[each.place])) for each in found]


def _look_around(with_cards: bool, dask_worker: Any) -> Found:
    card, reason = None, ""
    try:
        card = gpus.first() if with_cards else None
    except NoCard as error:
        reason = str(error)
    # Dask-CUDA ties each worker to the cores nearest its card.
    allowed = os.sched_getaffinity(0) if sys.platform == "linux" else ()
    return Found(
        dask_worker.address,
        dask_worker.memory_manager.memory_limit or MEMORY_LIMIT,
        dask_worker.state.nthreads,
        cpu_count(),
        (socket.gethostname(), frozenset(allowed)),
        card,
        reason,
    )


class _Serving(WorkerPlugin):
    def setup(self, worker: Any) -> None:
        # Workers that are threads of one process may share this object.
        vars(self).setdefault("stacks", {})[worker.id] = stack = ExitStack()
        stack.enter_context(reusing_memory())
        stack.enter_context(serving())
        # Dask can free none of what shards keep, so a worker that it paused would never resume.
        manager = worker.memory_manager
        stack.callback(setattr, manager, "memory_pause_fraction", manager.memory_pause_fraction)
        manager.memory_pause_fraction = False

    def teardown(self, worker: Any) -> None:
        vars(self)["stacks"].pop(worker.id).close()


@contextmanager
def borrowed(client: Any) -> Iterator[None]:
    """Set up the workers, and any that join, for a run. Leave them as they were afterwards."""
    name = f"embedgeom-{uuid.uuid4().hex}"
    client.register_plugin(_Serving(), name=name)
    try:
        yield
    finally:
        # The run's own error says more than that the scheduler has gone.
        with suppress(OSError, RuntimeError):
            client.unregister_worker_plugin(name)
