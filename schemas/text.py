"""Showing users' text as text."""

import re

CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
"""What a terminal would obey, or XML refuse."""


def printable(text: str) -> str:
    """Users' text cannot break a line, move the cursor or colour the terminal."""
    return CONTROLS.sub(lambda c: " " if c[0] in "\t\n\r" else ascii(c[0])[1:-1], text)
