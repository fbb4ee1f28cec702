"""Which space explains a reference, how near the noise ceiling it comes, and how sure that is."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.stats.anova import benjamini_hochberg
from embedgeom.report import charts
from embedgeom.report.blocks import Block, Figure, first_of, grid
from embedgeom.report.charts import amount, layer
from embedgeom.report.data import Data, Row, grouped, having

_LEVEL = 0.05
_NAMED = 3
_MOST_SHOWN = 120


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
    def objection(self) -> str | None:
        """Why this measure may not rank the spaces."""
        q = benjamini_hochberg(np.array([model["p"] for model in self.models]))
        if not (q < _LEVEL).any():
            return "no space beats chance"
        best, margins = self.best, having(self.models, "chance")
        if q[self.models.index(best)] >= _LEVEL:
            return f"{best['space']} reads best and yet does not beat chance"
        widest = max(margins, key=lambda m: self.sign * (m["value"] - m["chance"]), default=best)
        if widest is not best:
            return f"{best['space']} reads best, but {widest['space']} is further from chance"
        return None


def _model_rows(data: Data) -> list[Row]:
    return [
        {**row, "space": row["space_b" if row["reference"] == row["space_a"] else "space_a"]}
        for row in data.rows("explained")
    ]


def _contests(data: Data) -> Iterator[_Contest]:
    keys = "dataset", "reference", "measure"
    explained = grouped(having(_model_rows(data), "value", "p"), *keys)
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


def findings(data: Data) -> Iterator[str]:
    by_reference: dict[str, list[_Contest]] = {}
    for contest in _contests(data):
        by_reference.setdefault(data.name(contest.reference), []).append(contest)
    for name, contests in [*by_reference.items()][:_NAMED]:
        yield from (_verdict(name, contest) for contest in contests if contest.models)
        counts = [
            f"{each.measure} {sum(row['q'] < _LEVEL for row in each.contrasts)} of "
            f"{len(each.contrasts)}"
            for each in contests
            if each.contrasts and not (each.models and each.objection)
        ]
        if len(counts) > 1 or not all(each.models for each in contests):
            yield f"Pairs of spaces told apart against {name} (q < {_LEVEL}): {', '.join(counts)}."
    for row in having(data.spaces.values(), "ceiling_low", "ceiling_high")[:_NAMED]:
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
    value = f"{contest.measure} {best['value']:.3g}"
    if having([best], "ci_low"):
        value += f", 95% interval {best['ci_low']:.3g} to {best['ci_high']:.3g}"
    how = "best" if len(contest.models) > 1 else "better than chance"
    said = (
        f"{best['space']} explains {reference} {how} ({value}; {_size('p', best)} against chance)"
    )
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
    for row in sorted(contest.contrasts, key=lambda row: -row["p"]):
        if best in (row["space_a"], row["space_b"]):
            other, turn = (row["space_b"], 1) if best == row["space_a"] else (row["space_a"], -1)
            lead, *ends = (
                contest.sign * turn * row[c] for c in ("difference", "ci_low", "ci_high")
            )
            text = f"{other} (by {lead:.2g}, {min(ends):.2g} to {max(ends):.2g}; {_size('q', row)})"
            (ahead if row["q"] < _LEVEL and lead > 0 else level).append(text)
    for verb, texts in (("is ahead of", ahead), ("cannot be told from", level)):
        if texts:
            more = f" and {len(texts) - _NAMED} more" if len(texts) > _NAMED else ""
            yield f"It {verb} {', '.join(texts[:_NAMED])}{more}."


def _size(name: str, row: Row) -> str:
    return f"{name} < 0.001" if row[name] < 0.001 else f"{name} = {row[name]:.2g}"


def blocks(data: Data) -> Iterator[Block]:
    models = having(_model_rows(data), "value")
    if models:
        yield _figure(data, models)
    columns = (
        "measure",
        "value",
        "ci_low",
        "ci_high",
        "chance",
        "p",
        "ceiling_low",
        "ceiling_high",
    )
    caption = "Means over subjects. p is against chance. For heat, lower is better."
    yield from grid("Explained", caption, models, (*columns, "n_units"), data.name)
    columns = ("reference", "measure", "difference", "ci_low", "ci_high", "p", "q", "n_units")
    caption = "The first space less the second. q allows for all of a reference's contrasts."
    yield from grid("Contrasts", caption, data.rows("contrasts"), columns, data.name)


def _figure(data: Data, models: list[Row]) -> Figure:
    def panel(row: Row) -> str:
        return f"{data.name(data.spaces[row['dataset'], row['reference']])}: {row['measure']}"

    rows = [
        {
            "panel": panel(row),
            "name": row["space"],
            **{end: row[f"ci_{end}"] for end in ("low", "high")},
            **{name: row[name] for name in ("value", "chance", "ceiling_low", "ceiling_high")},
        }
        for row in models[:_MOST_SHOWN]
    ]
    band = {"type": "bar", "color": charts.GREY, "size": 15}
    ceiling = layer(band, x=amount("ceiling_low"), x2={"field": "ceiling_high"})
    chance = layer({"type": "tick", "color": charts.ORANGE}, x=amount("chance"))
    inner = {"width": 230, "height": charts.rows_high(len({row["name"] for row in rows}))}
    inner |= charts.intervals("", ceiling, chance)
    caption = (
        "Dots are means over subjects, and lines 95% intervals over both subjects and units. Grey "
        "is the noise ceiling, and the orange tick is chance."
    ) + first_of(len(rows), len(models), "values")
    spec = charts.facets(rows, inner, 3, "x")
    return Figure("explained", "Between chance and the noise ceiling", caption, spec)
