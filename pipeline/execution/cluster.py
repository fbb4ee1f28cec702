"""Where shards run: threads in this process, local worker processes, or a Dask scheduler."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any, Literal

from embedgeom.execution import gpus
from embedgeom.execution.gpus import Card, NoCard
from embedgeom.execution.worker import Resources, serving
from embedgeom.schemas.errors import InputError

SMALLEST_MEMORY = 500 * 10**6

# Enough shards at once that some read and write while another has the card.
_SLOTS_A_CARD = 4


@dataclass(frozen=True)
class Hardware:
    """What the user asked for. It changes no result."""

    device: Literal["auto", "cpu", "gpu"] = "auto"
    workers: int | None = None
    memory: int | str | None = None
    """A worker's limit, in bytes or as text such as "4GB"."""
    scheduler: str | None = None
    client: Any = None
    in_process: bool = False
    """Start no worker processes, even with several cards: the store is in this one's memory."""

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
    card: Card | None = None
    """The one with the least free memory."""
    only: list[str] | None = None
    """The addresses of those in use, if some of the client's are not."""

    def compute(self, tasks: Sequence[Any]) -> list[Any]:
        """The values of some Dask collections."""
        if self.client is not None:
            return list(self.client.compute(tasks, workers=self.only, sync=True))
        from dask.base import compute

        return list(compute(*tasks, scheduler=self.executor))

    @property
    def slots(self) -> int:
        return self.count * self.resources.slots

    def __str__(self) -> str:
        if self.card is not None:
            return f"{self.count} GPU{'s' * (self.count > 1)} ({self.card})"
        return f"{self.slots} CPU core{'s' * (self.slots > 1)}"


Say = Callable[[str], None]


@contextmanager
def start(hardware: Hardware, say: Say = lambda message: None) -> Iterator[Workers]:
    """The workers that `hardware` asks for. Unless it asks for CPUs, say what they are."""
    with ExitStack() as stack:
        stack.enter_context(serving())
        workers, why_no_card = _choose(hardware, stack, say)
        if hardware.device == "gpu" and why_no_card:
            raise InputError(
                f"--device gpu found no GPU: {why_no_card}. Fix that, or use --device cpu."
            )
        if hardware.device != "cpu":
            say(f"Running on {workers}" + (f" (no GPU: {why_no_card})." if why_no_card else "."))
        yield workers


def _choose(hardware: Hardware, stack: ExitStack, say: Say) -> tuple[Workers, str]:
    """The workers and, if GPUs were wanted and these have none, the reason."""
    if hardware.client is not None or hardware.scheduler is not None:
        client = stack.enter_context(remote_client(hardware))
        return _on_client(client, hardware, stack, say)
    why_no_card = ""
    if hardware.device != "cpu":
        try:
            return _on_local_cards(hardware, stack, say)
        except NoCard as reason:
            why_no_card = str(reason)
    resources = hardware.local_resources()
    if hardware.workers is None or hardware.device == "gpu":
        return stack.enter_context(threads(resources)), why_no_card
    from embedgeom.execution import dask_workers

    client = stack.enter_context(dask_workers.local(hardware.workers, resources, on_cards=False))
    return _on_client(client, replace(hardware, device="cpu"), stack, say)[0], why_no_card


def remote_client(hardware: Hardware) -> AbstractContextManager[Any]:
    from embedgeom.execution import dask_workers

    if hardware.scheduler is None:
        return nullcontext(hardware.client)
    return dask_workers.connect(hardware.scheduler)


@contextmanager
def threads(resources: Resources, card: Card | None = None) -> Iterator[Workers]:
    executor = ThreadPoolExecutor(resources.slots, "embedgeom")
    try:
        yield Workers(executor, resources, card=card)
    finally:
        executor.shutdown(cancel_futures=True)


def _on_local_cards(hardware: Hardware, stack: ExitStack, say: Say) -> tuple[Workers, str]:
    visible = gpus.count()
    count = hardware.workers or (1 if hardware.in_process else visible)
    if count > visible:
        raise NoCard(f"--workers {count} needs a card for each, and there are {visible}")
    resources = replace(hardware, workers=count).local_resources()
    resources = replace(resources, slots=min(resources.slots, _SLOTS_A_CARD))
    if count == 1 and hardware.workers is None:
        # One card needs no cluster, which takes longer to start than a small study does to run.
        card = gpus.first()
        resources = replace(resources, device="gpu", card_memory=card.free_memory)
        return stack.enter_context(threads(resources, card)), ""
    if find_spec("dask_cuda") is None:
        raise NoCard(f"Dask-CUDA is not installed: {gpus.INSTALL}")
    from embedgeom.execution import dask_workers

    client = stack.enter_context(dask_workers.local(count, resources, on_cards=True))
    return _on_client(client, hardware, stack, say)


def _on_client(client: Any, hardware: Hardware, stack: ExitStack, say: Say) -> tuple[Workers, str]:
    from embedgeom.execution import dask_workers

    dask_workers.wait_for(client, 1, say)
    everyone = dask_workers.survey(client, with_cards=hardware.device != "cpu")
    chosen = [each for each in everyone if each.card] or everyone
    card = min(filter(None, (each.card for each in chosen)), key=_free_memory, default=None)
    slots = min(each.slots for each in chosen)
    resources = Resources(
        min(filter(None, [hardware.memory_bytes, *(each.memory for each in chosen)])),
        slots,
        # A CPU worker's threads are the share that it was given. A GPU worker's are not.
        max(slots, min(each.cores for each in chosen)) if card else slots,
        "gpu" if card else "cpu",
        card.free_memory if card else 0,
    )
    stack.enter_context(dask_workers.borrowed(client))
    # Naming workers shuts out any that join or restart later, so only a mixed cluster does.
    only = [each.address for each in chosen] if len(chosen) < len(everyone) else None
    if only:
        say(
            f"Leaving out {len(everyone) - len(only)} of {len(everyone)} workers: they have no GPU."
        )
    executor = client.get_executor(pure=False, workers=only)
    stack.callback(executor.shutdown, wait=False)
    why_no_card = chosen[0].why_no_card and f"at {chosen[0].address}, {chosen[0].why_no_card}"
    return Workers(executor, resources, len(chosen), client, card, only), why_no_card


def _free_memory(card: Card) -> int:
    return card.free_memory
