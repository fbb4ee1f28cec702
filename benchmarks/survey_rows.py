"""What a row of the survey is."""

from collections.abc import Callable
from typing import NamedTuple

from common import command


class Row(NamedTuple):
    table: str
    name: str
    prepare: Callable
    """Makes the inputs. Returns our call, and a function that gives the peers' calls by name."""
    is_large: bool = False
    """These come last, so that a survey that runs out of time has still covered everything."""


class OwnTime(float):
    """Seconds that a peer measured itself, in another environment."""


class Launched(NamedTuple):
    """A command's own seconds and peak bytes."""

    seconds: float
    peak: float


def no_peers(is_full):
    return {}


def launch(*arguments, **options):
    return Launched(*command(*arguments, **options))
