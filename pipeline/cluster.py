"""Where shards run: threads in this process, local worker processes, or a Dask scheduler."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from embedgeom.ingest.paths import shown
from embedgeom.schemas.errors import InputError
from embedgeom.worker import Resources, residents

SMALLEST_MEMORY = 500 * 10**6


@dataclass(frozen=True)
class Hardware:
    """What the user asked for. It changes no result."""

    device: Literal["auto", "cpu", "gpu"] = "auto"
    workers: int | None = None
    memory: int | str | None = None
    """A worker's limit, in bytes or as text such as "4GB"."""
    scheduler: str | None = None
    client: Any = None

    def __post_init__(self) -> None:
        if sum(each is not None for each in (self.workers, self.scheduler, self.client)) > 1:
            raise InputError("Give only one of --workers, --scheduler and a client.")
        if self.workers is not None and self.workers < 1:
            raise InputError(f"--workers must be at least 1, not {self.workers}.")
        if self.device not in ("auto", "cpu", "gpu"):
            raise InputError(f"--device must be auto, cpu or gpu, not {self.device!r}.")

    @property
    def memory_bytes(self) -> int | None:
        from dask.utils import parse_bytes

        if self.memory is None:
            return None
        try:
            limit = parse_bytes(self.memory)
        except ValueError:
            raise InputError(f"--memory {self.memory} is not a size. Write it as 4GB.") from None
        if limit < SMALLEST_MEMORY:
            raise InputError(f"--memory {self.memory} is too little: a worker needs 500MB.")
        return limit

    def local_resources(self) -> Resources:
        """What each worker gets if they all run on this machine."""
        from dask.system import CPU_COUNT
        from distributed.system import MEMORY_LIMIT

        count = self.workers or 1
        cores = max(1, CPU_COUNT // count)
        return Resources(self.memory_bytes or MEMORY_LIMIT // count, cores, cores)


@dataclass(frozen=True)
class Workers:
    executor: Executor
    resources: Resources
    """Those of the smallest worker."""
    count: int = 1
    client: Any = None
    """The Dask client, unless the workers are threads of this process."""

    @property
    def slots(self) -> int:
        return self.count * self.resources.slots


@contextmanager
def start(
    hardware: Hardware, say: Callable[[str], None] = lambda message: None
) -> Iterator[Workers]:
    if hardware.device == "gpu":
        raise InputError("--device gpu found no GPU. Use --device cpu.")
    with ExitStack() as stack:
        stack.enter_context(_single_threaded_blas())
        stack.callback(residents.clear)
        if hardware.client is not None:
            yield stack.enter_context(_on_client(hardware.client, hardware))
        elif hardware.scheduler is not None:
            client = stack.enter_context(_connect(hardware.scheduler))
            yield stack.enter_context(_on_client(client, hardware))
        elif hardware.workers is not None:
            client = stack.enter_context(_local_processes(hardware))
            yield stack.enter_context(_on_client(client, hardware))
        else:
            yield stack.enter_context(threads(hardware.local_resources()))


@contextmanager
def threads(resources: Resources) -> Iterator[Workers]:
    from dask.threaded import ContextAwareThreadPoolExecutor

    executor = ContextAwareThreadPoolExecutor(resources.slots, "embedgeom")
    try:
        yield Workers(executor, resources)
    finally:
        executor.shutdown(cancel_futures=True)


def _connect(address: str) -> Any:
    from distributed import Client

    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {shown(address)} ({shown(str(error))}). Check the "
            "address, and the certificates if it uses TLS."
        ) from None


@contextmanager
def _local_processes(hardware: Hardware) -> Iterator[Any]:
    from distributed import Client, LocalCluster

    resources = hardware.local_resources()
    with (
        LocalCluster(
            n_workers=hardware.workers,
            threads_per_worker=resources.slots,
            memory_limit=resources.memory,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs="ERROR",
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@contextmanager
def _on_client(client: Any, hardware: Hardware) -> Iterator[Workers]:
    from distributed import WorkerPlugin

    class LimitBlas(WorkerPlugin):
        name = "embedgeom-blas"

        def setup(self, worker: Any) -> None:
            if worker.nanny is not None:
                _blas().limit(limits=1, user_api="blas")

    client.wait_for_workers(1)
    client.register_plugin(LimitBlas())
    found = client.scheduler_info(n_workers=-1)["workers"].values()
    slots = min(worker["nthreads"] for worker in found)
    limits = [worker["memory_limit"] for worker in found] + [hardware.memory_bytes]
    memory = min(filter(None, limits), default=hardware.local_resources().memory)
    executor = client.get_executor(pure=False)
    try:
        yield Workers(executor, Resources(memory, slots, slots), len(found), client)
    finally:
        executor.shutdown(wait=False)


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401 (SciPy brings a BLAS of its own, which must be loaded first.)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


_limits: list[Any] = []
_limits_lock = threading.Lock()


@contextmanager
def _single_threaded_blas() -> Iterator[None]:
    """The scheduler owns the cores. Limits unwind in order even when runs overlap in threads."""
    with _limits_lock:
        _limits.append(_blas().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _limits_lock:
            _limits.pop().restore_original_limits()
