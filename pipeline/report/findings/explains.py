"""Which space explains a reference, how near the noise ceiling it comes, and how sure that is."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.stats.anova import benjamini_hochberg
from embedgeom.report.data import Data, Row, grouped, having
from embedgeom.report.findings.wording import LEVEL, ends, interval, listed, size

_FORM = ".3g"


class _Contest(NamedTuple):
    """The spaces that meet one reference, by one measure."""

    reference: Row
    measure: str
    models: list[Row]
    """Each with its `space`, `value` and `p`, and for a stack the rest of `explained`."""
    contrasts: list[Row]

    @property
    def sign(self) -> int:
        return -1 if self.measure == "heat" else 1

    @property
    def best(self) -> Row:
        return max(self.models, key=lambda model: self.sign * model["value"])

    @property
    def leaders(self) -> list[str]:
        return [model["space"] for model in ends(self.models, "value", _FORM)[self.sign > 0]]

    @property
    def objection(self) -> str | None:
        """Why this measure may not rank the spaces."""
        q = benjamini_hochberg(np.array([model["p"] for model in self.models]))
        if not (q < LEVEL).any():
            return "no space beats chance"
        best, margins = self.best, having(self.models, "chance")
        if q[self.models.index(best)] >= LEVEL:
            return f"{best['space']} reads best and yet does not beat chance"
        widest = max(margins, key=lambda m: self.sign * (m["value"] - m["chance"]), default=best)
        if widest is not best:
            return f"{best['space']} reads best, but {widest['space']} is further from chance"
        return None


def model_rows(data: Data) -> list[Row]:
    return [
        row | {"space": row["space_b" if row["reference"] == row["space_a"] else "space_a"]}
        for row in data.rows("explained")
    ]


def _contests(data: Data) -> Iterator[_Contest]:
    keys = "dataset", "reference", "measure"
    explained = grouped(having(model_rows(data), "value", "p"), *keys)
    contrasts = grouped(having(data.rows("contrasts"), "reference", "q"), *keys)
    for key in explained | contrasts:
        rows = contrasts.get(key, [])
        models = {
            row[f"space_{s}"]: {name: row[f"{name}_{s}"] for name in ("space", "value", "p")}
            for row in rows
            for s in "ab"
        }
        known = explained.get(key) or having(models.values(), "p")
        yield _Contest(data.spaces[key[:2]], key[2], known, rows)


def answer(data: Data) -> Iterator[str]:
    by_reference: dict[str, list[_Contest]] = {}
    for contest in _contests(data):
        by_reference.setdefault(data.name(contest.reference), []).append(contest)
    for name, contests in by_reference.items():
        yield from (_verdict(name, contest) for contest in contests if contest.models)
        counts = [
            f"{each.measure} {sum(row['q'] < LEVEL for row in each.contrasts)} of "
            f"{len(each.contrasts)}"
            for each in contests
            if each.contrasts and not (each.models and each.objection)
        ]
        if len(counts) > 1 or not all(each.models for each in contests):
            yield f"Pairs of spaces told apart against {name} (q < {LEVEL}): {', '.join(counts)}."
    for row in having(data.spaces.values(), "ceiling_low", "ceiling_high"):
        if data.name(row) not in by_reference:
            yield (
                f"The {row['n_subjects']} subjects of {data.name(row)} have a noise ceiling of "
                f"{row['ceiling_low']:.3g} to {row['ceiling_high']:.3g}."
            )


def _verdict(reference: str, contest: _Contest) -> str:
    if n_subjects := contest.reference.get("n_subjects"):
        reference = f"the {n_subjects} subjects of {reference}"
    if objection := contest.objection:
        return f"Against {reference}, {contest.measure} ranks nothing: {objection}."
    best = contest.best
    leaders = contest.leaders
    value = f"{contest.measure} {best['value']:{_FORM}}{interval(best, _FORM)}"
    how = "best" if len(contest.models) > 1 else "better than chance"
    said = f"{best['space']} explains {reference} {how}"
    if leaders[1:]:
        said += f", in a tie with {listed(name for name in leaders if name != best['space'])}"
    said += f" ({value}; {size('p', best['p'])} against chance"
    if best.get("sampling_se"):
        said += f", on a sample of {best['n_units']:,} units"
    said += ")"
    if having([best], "ceiling_low", "ceiling_high"):
        reaches = contest.sign * (best["value"] - best["ceiling_low"]) >= 0
        said += (
            f", and {'reaches' if reaches else 'falls short of'} the noise ceiling "
            f"({best['ceiling_low']:.3g} to {best['ceiling_high']:.3g})"
        )
    return " ".join([f"{said}.", *_leads(contest)])


def _leads(contest: _Contest) -> Iterator[str]:
    """The best space's leads, the least sure first."""
    best, ahead, level = contest.best["space"], list[str](), list[str]()
    for row in sorted(having(contest.contrasts, "ci_low"), key=lambda row: -row["p"]):
        if best in (row["space_a"], row["space_b"]):
            other, turn = (row["space_b"], 1) if best == row["space_a"] else (row["space_a"], -1)
            lead, *limits = (
                contest.sign * turn * row[c] for c in ("difference", "ci_low", "ci_high")
            )
            reach = f"{min(limits):z.2g} to {max(limits):z.2g}"
            text = f"{other} (by {lead:z.2g}, {reach}; {size('q', row['q'])})"
            (ahead if row["q"] < LEVEL and lead > 0 else level).append(text)
    for verb, texts in (("is ahead of", ahead), ("cannot be told from", level)):
        if texts:
            yield f"It {verb} {listed(texts, most=4)}."
