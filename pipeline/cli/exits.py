"""How the command ends when it cannot finish."""

import signal
from types import FrameType

from embedgeom.schemas.errors import InputError

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Stopped(SystemExit):
    """Ctrl-C, or a scheduler's request to stop."""

    def __init__(self, number: int) -> None:
        super().__init__(128 + number)
        self.signal = signal.Signals(number)

    def __str__(self) -> str:
        return f"Stopped by {self.signal.name}. Run the same command again to resume."


def stop_on_signals() -> None:
    """The first signal unwinds the run, which lets shards under way commit. A second ends it."""

    def stop(number: int, frame: FrameType | None) -> None:
        for each in _SIGNALS:
            signal.signal(each, signal.SIG_DFL)
        raise Stopped(number)

    for each in _SIGNALS:
        signal.signal(each, stop)


def status_of(error: BaseException) -> int | None:
    """The exit status of an error that one message explains. None for a bug."""
    if isinstance(error, Stopped):
        return 128 + error.signal
    return 2 if isinstance(error, InputError) else 1 if isinstance(error, OSError) else None
