"""Which label values are classes."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from embedgeom.ingest.identity.spelling import canonical
from embedgeom.ingest.names import null_where
from embedgeom.schemas.errors import InputError

_NO_LABEL = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "null", "NULL", "None")
_FEWEST_NUMBERED_CLASSES = 3


def classes_only(labels: pa.Array, unlabelled: Sequence[str] | None, origin: str) -> pa.Array:
    """The labels, with null for each value that means no label."""
    counted = pc.value_counts(labels.drop_null())
    if not pc.any(is_none := non_classes(counted, unlabelled, origin)).as_py():
        return labels
    return null_where(pc.is_in(labels, counted.field("values").filter(is_none)), labels)


def non_classes(counted: pa.StructArray, unlabelled: Sequence[str] | None, origin: str) -> pa.Array:
    """Which of these distinct values, with their counts, mean no label."""
    values = counted.field("values")
    if unlabelled is not None:
        return pc.is_in(canonical(values), canonical(pa.array(unlabelled, pa.string())))
    is_none = pc.or_(pc.is_in(values, pa.array(_NO_LABEL)), _minus_one(values))
    _refuse_slips(counted.filter(pc.invert(is_none)), origin)
    return is_none


def _minus_one(values: pa.Array) -> pa.Array:
    """Where -1 stands beside numbered classes. Beside only 1, or 0 and 1, it is a class itself."""
    is_minus_one = pc.match_substring_regex(values, r"^-1(\.0*)?$")
    others = values.filter(pc.invert(pc.or_(is_minus_one, pc.is_in(values, pa.array(_NO_LABEL)))))
    are_numbered = pc.all(pc.match_substring_regex(others, r"^\d+(\.0*)?$")).as_py()
    return pc.and_(is_minus_one, bool(are_numbered) and len(others) >= _FEWEST_NUMBERED_CLASSES)


def _refuse_slips(counted: pa.StructArray, origin: str) -> None:
    """Stop at two labels that differ only in letter case, a final stop or padding."""
    values = counted.field("values")
    folded = pc.replace_substring_regex(pc.utf8_lower(values), r"^\s+|(\.0*)?\s*$", "")
    if pc.count_distinct(folded).as_py() == len(values):
        return
    first: dict[str, tuple[str, int]] = {}
    for key, each in zip(folded.to_pylist(), counted.to_pylist(), strict=True):
        label, count = each.values()
        other, other_count = first.setdefault(key, (label, count))
        # Handwritten letters are classes in both cases.
        are_letters = re.fullmatch(r"\w\w", other + label) and min(count, other_count) > 1
        if other != label and not are_letters:
            raise InputError(
                f"{origin} has the labels {other!r} (count {other_count:,}) and {label!r} "
                f"({count:,}). Spell them one way or, if they are two classes, set unlabelled = []."
            )
