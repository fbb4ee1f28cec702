"""The errors that reach users as one message rather than a traceback."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input or usage. The message names the file, the row or key, and the fix."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence naming the nearest of `choices`, or all of them when none is near."""
    options = sorted(choices)
    if nearest := get_close_matches(word, options, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(options)}."


def check_known(names: Iterable[str], choices: Collection[str], complaint: str) -> None:
    """Refuse the first name that is not a choice. It takes the place of `{!r}` in `complaint`."""
    if unknown := [name for name in names if name not in choices]:
        problem = complaint.replace("{!r}", repr(unknown[0]))
        raise InputError(f"{problem} {suggestion(unknown[0], choices)}")
