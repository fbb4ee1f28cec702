"""Where shards run: threads in this process, local worker processes, or a Dask scheduler."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import Any, Literal

from embedgeom.execution import gpus
from embedgeom.execution.gpus import Card, NoCard
from embedgeom.execution.placement import Cards
from embedgeom.execution.pool import Pool, threads
from embedgeom.execution.worker import Resources, machine_memory, serving
from embedgeom.schemas.errors import InputError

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

        count = self.workers or 1
        cores = max(1, CPU_COUNT // count)
        share = machine_memory() // count if count > 1 else None
        return Resources(self.memory_bytes or share, cores, cores)


@dataclass(frozen=True)
class Workers(Pool):
    """The pool for work on the host, and the GPUs beside it."""

    cards: Cards = field(default_factory=Cards)


Say = Callable[[str], None]


@contextmanager
def start(hardware: Hardware, say: Say = lambda message: None) -> Iterator[Workers]:
    """The workers that `hardware` asks for. Unless it asks for CPUs, say what they are."""
    with ExitStack() as stack:
        stack.enter_context(serving())
        if hardware.client is not None or hardware.scheduler is not None:
            client = stack.enter_context(remote_client(hardware))
            pool, why_no_card = _on_client(client, hardware, stack, say)
        else:
            pool, why_no_card = _on_this_machine(hardware, stack, say)
        if hardware.device == "gpu" and why_no_card:
            raise InputError(
                f"--device gpu found no GPU: {why_no_card}. Fix that, or use --device cpu."
            )
        if hardware.device != "cpu":
            say(f"Running on {pool}" + (f" (no GPU: {why_no_card})." if why_no_card else "."))
        cards = Cards(is_forced=hardware.device == "gpu")
        if pool.card is not None:
            cards.pool = Future()
            cards.pool.set_result(pool)
            pool = _host_of(pool, hardware, stack)
        elif hardware.device == "auto" and not why_no_card:
            cards.start = _starter(hardware, stack, say)
        yield Workers(**vars(pool), cards=cards)


def remote_client(hardware: Hardware) -> AbstractContextManager[Any]:
    from embedgeom.execution import dask_workers

    if hardware.scheduler is None:
        return nullcontext(hardware.client)
    return dask_workers.connect(hardware.scheduler)


def _on_this_machine(hardware: Hardware, stack: ExitStack, say: Say) -> tuple[Pool, str]:
    """A pool and, if GPUs were wanted and cannot be had, the reason."""
    why_no_card = ""
    try:
        if hardware.device == "auto" and hardware.workers is None:
            gpus.check_installed()
        elif hardware.device != "cpu":
            return _on_local_cards(hardware, stack, say), ""
    except NoCard as reason:
        why_no_card = str(reason)
    resources = hardware.local_resources()
    if hardware.workers is None or hardware.device == "gpu":
        return stack.enter_context(threads(resources)), why_no_card
    from embedgeom.execution import dask_workers

    client = stack.enter_context(dask_workers.local(hardware.workers, resources, on_cards=False))
    return _on_client(client, replace(hardware, device="cpu"), stack, say)[0], why_no_card


def _host_of(cards: Pool, hardware: Hardware, stack: ExitStack) -> Pool:
    """The workers that the user named do the host's work too. Otherwise this process does."""
    if (hardware.workers, hardware.scheduler, hardware.client) == (None, None, None):
        return stack.enter_context(threads(hardware.local_resources()))
    return replace(cards, resources=replace(cards.resources, device="cpu"), card=None)


def _starter(
    hardware: Hardware, stack: ExitStack, say: Say
) -> Callable[[bool], Future[Pool | None]]:
    """Starts local cards in the background, while the host gets on with other steps."""
    started = stack.enter_context(ExitStack())
    background = stack.enter_context(ThreadPoolExecutor(1, "embedgeom-start"))

    def start_cards(is_every_card: bool) -> Pool | None:
        in_process = hardware.in_process or not is_every_card
        try:
            pool = _on_local_cards(replace(hardware, in_process=in_process), started, say)
        except NoCard as reason:
            say(f"Staying on the CPU (no GPU: {reason}).")
            return None
        say(f"Running the large steps on {pool}.")
        return pool

    return lambda is_every_card: background.submit(start_cards, is_every_card)


def _on_local_cards(hardware: Hardware, stack: ExitStack, say: Say) -> Pool:
    visible = gpus.count()
    count = hardware.workers or (1 if hardware.in_process else visible)
    if count > visible:
        raise NoCard(f"--workers {count} needs a card for each, and there are {visible}")
    resources = replace(hardware, workers=count).local_resources()
    if hardware.workers is None:
        resources = replace(resources, slots=gpus.SLOTS)
        if count == 1:  # A cluster would take longer to start than most studies do to run.
            card = gpus.first()
            resources = replace(resources, device="gpu", card_memory=card.free_memory)
            return stack.enter_context(threads(resources, card))
    if find_spec("dask_cuda") is None:
        raise NoCard(f"Dask-CUDA is not installed: {gpus.INSTALL}")
    from embedgeom.execution import dask_workers

    client = stack.enter_context(dask_workers.local(count, resources, on_cards=True))
    pool, why_no_card = _on_client(client, hardware, stack, say)
    if why_no_card:
        client.cluster.scale(0)
        raise NoCard(why_no_card)
    return pool


def _on_client(client: Any, hardware: Hardware, stack: ExitStack, say: Say) -> tuple[Pool, str]:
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
    addresses, n_left_out = sorted(each.address for each in chosen), len(everyone) - len(chosen)
    if n_left_out:
        say(f"Leaving out {n_left_out} of {len(everyone)} workers: they have no GPU.")
    # Naming workers shuts out any that join or restart later, so only a mixed cluster does.
    executor = client.get_executor(pure=False, workers=addresses if n_left_out else None)
    stack.callback(executor.shutdown, wait=False)
    why_no_card = chosen[0].why_no_card and f"at {chosen[0].address}, {chosen[0].why_no_card}"
    return Pool(executor, resources, client, addresses, n_left_out > 0, card), why_no_card


def _free_memory(card: Card) -> int:
    return card.free_memory
