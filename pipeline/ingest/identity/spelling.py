"""One name, as different file types and systems spell it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from embedgeom.ingest import names
from embedgeom.schemas.errors import InputError

Fold = Callable[[pa.Array], pa.Array]

_SAME = (
    (r"^b'(.*)'$", r"\1"),  # Bytes, printed by Python.
    (r'^"(.*)"$', r"\1"),
    (r"\\", "/"),
    (r"^\./", ""),
    (r"^(-?\d+|.*\d:\d\d)\.0*$", r"\1"),  # Integers and times that went through floats.
    (r"^\+?0*(\d)(\d*)$", r"\1\2"),
    (r"^(\d{4}-\d\d-\d\d)[ T]00:00:00$", r"\1"),
    (r"^(\d{4}-\d\d-\d\d)T", r"\1 "),
    (r"^(True|TRUE)$", "true"),
    (r"^(False|FALSE)$", "false"),
)
_SCIENTIFIC = r"^-?\d(\.\d+)?[eE]\+(0?\d|1[0-5])$"


def canonical(texts: pa.Array) -> pa.Array:
    """Without what a file type or a system adds to a name that its user never changed."""
    texts = pc.utf8_trim_whitespace(texts)
    if not pc.all(pc.string_is_ascii(texts), min_count=0).as_py():
        texts = pa.array([text and names.as_printed(text) for text in texts.to_pylist()])
    if pc.any(large := pc.match_substring_regex(texts, _SCIENTIFIC).fill_null(False)).as_py():
        numbers = [f"{float(text):.17g}" for text in texts.filter(large).to_pylist()]
        texts = pc.replace_with_mask(texts, large, pa.array(numbers, texts.type))
    for pattern, replacement in _SAME:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    return texts


def _file_stem(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(pc.utf8_lower(canonical(texts)), r"^.*/|\.\w{2,4}$", "")


def _last_two_parts(texts: pa.Array) -> pa.Array:
    lower = pc.replace_substring_regex(pc.utf8_lower(canonical(texts)), r"\.\w{2,4}$", "")
    return pc.replace_substring_regex(lower, r"^.*/([^/]*/[^/]*)$", r"\1")


def _digits(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(_file_stem(texts), r"\D+0*(\d)|^0+(\d)|\D+$", r"\1\2")


RESEMBLANCES: tuple[Fold, ...] = (canonical, _last_two_parts, _file_stem, _digits)
"""Ever looser. All but the first are too loose to join on, but can show another order."""


def positions(wanted: pa.Array, among: pa.Array) -> NDArray[np.int64]:
    """Where each name stands in `among`, or -1. Another spelling counts if only one has it."""
    if wanted.equals(among):
        return np.arange(len(wanted))
    found = _index(wanted, among)
    left, right = np.flatnonzero(found < 0), np.delete(np.arange(len(among)), found[found >= 0])
    if len(left) and len(right):
        ours, theirs = canonical(wanted.take(left)), canonical(among.take(right))
        again = _index(ours, theirs)
        is_clear = (again >= 0) & _stands_once(ours) & _stands_once(theirs)[again]
        found[left[is_clear]] = right[again[is_clear]]
    return found


def refuse_lookalikes(texts: pa.Array, origin: str) -> None:
    """Two spellings that print alike would silently split one node or class in two."""
    if pc.all(pc.string_is_ascii(texts), min_count=0).as_py():
        return
    spellings: dict[str, str] = {}
    for text in pc.unique(texts).drop_null().to_pylist():
        if (other := spellings.setdefault(names.as_printed(text), text)) != text:
            raise InputError(
                f"{origin} has both {other!a} and {text!a}, which look the same but are not. "
                "Spell them one way."
            )


def _index(wanted: pa.Array, among: pa.Array) -> NDArray[np.int64]:
    found = pc.index_in(wanted, among.cast(wanted.type), skip_nulls=True)
    return np.array(found.fill_null(-1), np.int64)


def _stands_once(texts: pa.Array) -> NDArray[Any]:
    codes = texts.dictionary_encode("encode").indices.to_numpy()
    return np.asarray(np.bincount(codes)[codes] == 1)
