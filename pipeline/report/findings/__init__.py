"""Every sentence that states a result: in the report, the terminal, a notebook and `findings`.

A module answers one question from the tables. It draws nothing, so it needs no renderer.
"""

from typing import NamedTuple

from embedgeom.report.data import Data, once
from embedgeom.report.findings import alike, best, changed, explains, predicts, replaces, shape

QUESTIONS = {
    "explains": ("What explains the reference?", explains.answer),
    "best": ("Which space is best?", best.answer),
    "alike": ("Which spaces are alike?", alike.answer),
    "replaces": ("Can one replace another?", replaces.answer),
    "changed": ("What changed?", changed.answer),
    "predicts": ("What predicts the outcome?", predicts.answer),
    "shape": ("What shape has each space?", shape.answer),
    "sweep": ("Do the settings matter?", shape.stability),
}
NOTHING = "The jobs that ran leave nothing to summarise."
NO_VERDICT = "These jobs and pairs support no verdict. This is what was measured."


class Answer(NamedTuple):
    question: str
    findings: list[str]
    """The first answers the question, and the others add to it."""


@once
def answers(data: Data) -> dict[str, Answer]:
    """By their names in `QUESTIONS`, those that the tables can answer."""
    return {
        name: Answer(question, findings)
        for name, (question, answer) in QUESTIONS.items()
        if (findings := list(answer(data)))
    }
