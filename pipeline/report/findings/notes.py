"""What limits the findings: the notes, with those of one kind together."""

from typing import NamedTuple

from embedgeom.report.data import Data, Row, once, pair_key
from embedgeom.report.findings.wording import NAMED, listed
from embedgeom.schemas.tables import DEFAULT_VARIANT
from embedgeom.tables.results import kinds_of_note

_URGENT = ("failed", "matched_by_row", "low_overlap", "file_skipped")
_DID_NOT_APPLY = ("wrong_kind", "too_few_", "no_")


class Limit(NamedTuple):
    job: str
    code: str
    subjects: str
    messages: dict[str, str]
    """Each distinct message, and whom it concerns."""

    @property
    def is_failure(self) -> bool:
        return self.code == "failed"

    @property
    def is_urgent(self) -> bool:
        """It puts the findings themselves in doubt."""
        return self.code in _URGENT

    @property
    def did_not_apply(self) -> bool:
        return self.code.startswith(_DID_NOT_APPLY)

    @property
    def text(self) -> str:
        """Where the messages differ, it says whose it quotes."""
        message, whose = next(iter(self.messages.items()))
        about = f" ({self.subjects})" if self.subjects else ""
        example = f"For {whose}: " if whose and whose != self.subjects else ""
        return f"{self.job}{' FAILED' * self.is_failure}{about}: {example}{message}"


@once
def limits(data: Data) -> list[Limit]:
    """Failures and doubtful input first, and jobs that did not apply last."""
    found = []
    for alike in kinds_of_note(data.every_variant("notes")):
        by_message: dict[str, list[Row]] = {}
        for note in alike:
            by_message.setdefault(note["message"], []).append(note)
        messages = {message: _subjects(data, notes) for message, notes in by_message.items()}
        found.append(Limit(alike[0]["job"], alike[0]["code"], _subjects(data, alike), messages))
    return sorted(found, key=lambda limit: (not limit.is_urgent, limit.did_not_apply))


def _subjects(data: Data, notes: list[Row]) -> str:
    parts = []
    for noun, every, most in (("space", data.spaces, NAMED), ("pair", data.pairs, 3)):
        own = (n for n in notes if n["space_a"] and bool(n["space_b"]) == (noun == "pair"))
        distinct = list({pair_key(note): note for note in own}.values())
        if len(distinct) == len(every) > 2:
            parts.append(f"all {len(distinct):,} {noun}s")
        elif distinct:
            parts.append(listed(map(data.name, distinct), noun, most))
    variants = dict.fromkeys(note["variant"] or DEFAULT_VARIANT for note in notes)
    if DEFAULT_VARIANT not in variants:
        parts.append(f"at {listed(variants, 'variant', 3)}")
    return "; ".join(parts)
