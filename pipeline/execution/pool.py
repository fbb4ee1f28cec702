"""A pool of workers: threads of this process, or the workers of a Dask scheduler."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from embedgeom.execution.gpus import Card
from embedgeom.execution.worker import Resources


@dataclass(frozen=True)
class Pool:
    executor: Executor
    resources: Resources
    """Those of the smallest worker."""
    client: Any = None
    """The Dask client, unless the workers are threads of this process."""
    addresses: Sequence[str] = ()
    """Of the client's workers, as they were when the run began."""
    is_restricted: bool = False
    """Whether the client has other workers too, which must get nothing."""
    card: Card | None = None
    """The one with the least free memory."""

    @property
    def count(self) -> int:
        return len(self.addresses) or 1

    @property
    def slots(self) -> int:
        return self.count * self.resources.slots

    @property
    def room(self) -> float:
        """The tasks to hand it at once. Dask orders its own; threads take them as they come."""
        return self.slots if self.client is None else math.inf

    def submit[T](self, task: Callable[[], T], priority: int, home: int | None) -> Future[T]:
        """Dask runs the highest priority first and, where it can, on the worker numbered `home`."""
        if self.client is None:
            return self.executor.submit(task)
        options: dict[str, Any] = {"priority": priority}
        if home is not None and not self.is_restricted:
            options |= {"workers": [self.addresses[home % self.count]], "allow_other_workers": True}
        return self.executor.submit(task, **options)

    def compute(self, tasks: Sequence[Any]) -> list[Any]:
        """The values of some Dask collections."""
        if self.client is not None:
            only = list(self.addresses) if self.is_restricted else None
            return list(self.client.compute(tasks, workers=only, sync=True))
        from dask.base import compute

        return list(compute(*tasks, scheduler=self.executor))

    def __str__(self) -> str:
        if self.card is not None:
            return f"{self.count} GPU{'s' * (self.count > 1)} ({self.card})"
        return f"{self.slots} CPU core{'s' * (self.slots > 1)}"


class Inline(Executor):
    """Runs each task at once in the calling thread, where a handover would cost more."""

    def submit[**P, T](self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        future.set_result(fn(*args, **kwargs))
        return future


@contextmanager
def threads(resources: Resources, card: Card | None = None) -> Iterator[Pool]:
    executor = ThreadPoolExecutor(resources.slots, "embedgeom")
    try:
        yield Pool(executor, resources, card=card)
    finally:
        executor.shutdown(cancel_futures=True)
