"""Which space is best for the labels, whom it fails, and which labels look wrong."""

import math
from collections.abc import Iterator
from statistics import NormalDist
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from embedgeom.jobs.kernels.labels.errors import query_chance, query_error
from embedgeom.jobs.labels.retrieval import MEANS
from embedgeom.report.data import Data, Row, grouped, having, key_of, once
from embedgeom.report.findings.wording import LEVEL, counted, ends, lacking, listed, names

# Below this rank1, an item among other labels says more of the space than of its label.
_TRUSTED = 0.8
_FEWEST_GROUP_TRIALS = 100


class Measure(NamedTuple):
    name: str
    sign: int
    """1 if more is better."""
    form: str

    def ranked(self, spaces: list[Row]) -> list[Row]:
        return sorted(having(spaces, self.name), key=lambda row: -self.sign * row[self.name])

    def leaders(self, spaces: list[Row]) -> list[Row]:
        return ends(self.ranked(spaces), self.name, self.form)[self.sign > 0]

    def error(self, row: Row) -> float:
        return float(row[f"{self.name}_se"] or 0)

    def are_close(self, one: Row, other: Row) -> bool:
        reach = 2 * math.hypot(self.error(one), self.error(other))
        return bool(abs(one[self.name] - other[self.name]) <= reach)

    def text(self, row: Row) -> str:
        return f"{row[self.name]:{self.form}}"

    def with_error(self, row: Row) -> str:
        if row[f"{self.name}_se"] is None:
            return self.text(row)
        return f"{self.text(row)} (standard error {self.error(row):{self.form}})"


# The first that the spaces have decides. Unlike rank1, mean_ap seldom reaches its ceiling.
MEASURES = (
    Measure("mean_ap", 1, ".3f"),
    Measure("verification_eer", -1, ".2%"),
    Measure("rank1", 1, ".1%"),
)


class Contest(NamedTuple):
    """Spaces that face the same task."""

    spaces: list[Row]
    measure: Measure
    ranked: list[Row]
    """Those that have the measure, best first."""
    points: pa.Table
    """The first one's."""

    def chance(self, measure: Measure) -> float:
        if measure.name == "verification_eer":
            return 0.5
        sizes = pc.value_counts(self.points["label"].drop_null()).field("counts").to_numpy()
        queries = sizes[sizes > 1]
        mates = float(queries @ (queries - 1) / queries.sum())
        return query_chance(measure.name, int(sizes.sum()) - 1, mates)

    def beats_chance(self, measure: Measure) -> bool:
        """Whether the best by this measure does, allowing for its being the best of several."""
        top = measure.ranked(self.spaces)[0]
        errors = NormalDist().inv_cdf(1 - LEVEL / 2 / len(self.ranked))
        lead = measure.sign * (top[measure.name] - self.chance(measure))
        return bool(lead > errors * measure.error(top))

    @property
    def suspects(self) -> pa.Table:
        """The items that have only other labels around them, worst first."""
        if (self.ranked[0]["rank1"] or 0) < _TRUSTED:
            return self.points[:0]
        doubted = self.points.filter(pc.equal(self.points["label_agreement"], 0))
        return doubted.sort_by("average_precision")


@once
def contests(data: Data) -> list[Contest]:
    found = []
    for spaces in grouped(data.spaces.values(), "dataset", "modality", "n_labels").values():
        measure = max(MEASURES, key=lambda each: len(having(spaces, each.name)))
        if ranked := measure.ranked(spaces):
            found.append(Contest(spaces, measure, ranked, _points(data, ranked[0])))
    return found


def answer(data: Data) -> Iterator[str]:
    for contest in contests(data):
        yield _verdict(data, contest)
    for contest in contests(data):
        best = contest.ranked[0]
        yield from _group_gaps(data, best)
        if len(suspects := contest.suspects):
            checked = pc.count(contest.points["label_agreement"]).as_py()
            among = f"the {checked:,} items"
            if checked < best["n_items"]:
                among += f" checked, out of {best['n_items']:,}"
            examples = listed(suspects["item"][:3].to_pylist())
            yield (
                f"In {data.name(best)}, no nearest neighbour shares the label of {len(suspects):,} "
                f"of {among} (label_agreement 0){', such as' if len(suspects) > 3 else ':'} "
                f"{examples}. Check those labels."
            )


def _verdict(data: Data, contest: Contest) -> str:
    spaces, measure, ranked, _ = contest
    best = ranked[0]
    kind = f"{best['modality']} spaces" if best["modality"] else "spaces"
    chance = f"chance is {contest.chance(measure):{measure.form}}"
    if len(ranked) == 1:
        known = [f"{m.name} {m.with_error(best)}" for m in MEASURES if best[m.name] is not None]
        said = [f"On its labels, {data.name(best)} has {listed(known)}."]
        if not contest.beats_chance(measure):
            said.append(f"Its {measure.name} cannot be told from chance ({chance}).")
    elif not contest.beats_chance(measure):
        said = [
            f"None of the {len(ranked)} {kind} beats chance on the labels by {measure.name}, so "
            f"it ranks nothing: it reaches {measure.with_error(best)}, and {chance}."
        ]
    else:
        said = list(_ranking(data, contest, kind))
    if 0 < (queries := best["n_queries"] or 0) < _possible_queries(contest):
        said.append(f"Retrieval is scored on a sample of {queries:,} queries.")
    return " ".join(said) + lacking(data, spaces, measure.name)


def _possible_queries(contest: Contest) -> int:
    sizes = pc.value_counts(contest.points["label"].drop_null()).field("counts").to_numpy()
    return int(sizes[sizes > 1].sum())


def _ranking(data: Data, contest: Contest, kind: str) -> Iterator[str]:
    _, measure, ranked, _ = contest
    best, leaders = ranked[0], measure.leaders(ranked)
    rest, is_tie = ranked[len(leaders) :], len(leaders) > 1
    said = f"Of {len(ranked)} {kind}, {names(data, leaders) if rest else 'all'} "
    said += "tie as best for the labels: their" if is_tie else "is best for the labels: its"
    said += f" {measure.name} is {measure.with_error(best)}"
    if rest:
        last, next_best = ends(rest, measure.name, measure.form)[:: measure.sign]
        said += f", against {measure.text(next_best[0])} for {names(data, next_best)}"
        if last != next_best:
            said += f", down to {measure.text(last[0])} for {names(data, last)}"
    yield f"{said}."
    if close := _level_with(data, contest, rest):
        yield f"{'Their' if is_tie else 'Its'} lead over {names(data, close)} could be chance."
    for other in (each for each in MEASURES if best[each.name] is not None):
        top = other.leaders(ranked)
        if not other.are_close(best, top[0]) and contest.beats_chance(other):
            yield (
                f"By {other.name}, {names(data, top)} {'are' if top[1:] else 'is'} better: "
                f"{other.text(top[0])} against {other.text(best)} for {data.name(best)}."
            )
    if len({row["n_items"] for row in ranked}) > 1:
        yield "These spaces do not all hold the same items, which also moves the scores."


def _level_with(data: Data, contest: Contest, others: list[Row]) -> list[Row]:
    """Those that cannot be told from the best: by `contrasts`, wherever that job has tested it."""
    best, measure = contest.ranked[0], contest.measure
    tests = {
        frozenset((row["space_a"], row["space_b"])): row["q"] >= LEVEL
        for row in having(data.rows("contrasts"), "q")
        if (row["dataset"], row["measure"]) == (best["dataset"], measure.name)
    }
    return [
        other
        for other in others
        if (tested := tests.get(frozenset((best["space"], other["space"]))))
        or (tested is None and _is_level(data, contest, other))
    ]


def _is_level(data: Data, contest: Contest, other: Row) -> bool:
    """Two spaces find the same items hard, so comparing them item by item tells more apart."""
    best, measure = contest.ranked[0], contest.measure
    if not (is_close := measure.are_close(best, other)) or measure.name != "mean_ap":
        return is_close
    one, two = contest.points.drop_null(), _points(data, other).drop_null()
    if not len(one) or not one.select(["item", "label"]).equals(two.select(["item", "label"])):
        return True
    leads = pc.subtract(one["average_precision"], two["average_precision"]).to_numpy()
    codes = one["label"].combine_chunks().dictionary_encode().indices.to_numpy()
    return bool(leads.mean() <= 2 * query_error(leads, codes, best["n_items"], MEANS["mean_ap"]))


def _points(data: Data, space: Row) -> pa.Table:
    return data.points(key_of(space), ["label", "label_agreement", "average_precision"])


def _group_gaps(data: Data, space: Row) -> Iterator[str]:
    own = [row for row in data.rows("groups") if key_of(row) == key_of(space)]
    for (column,), every in grouped(own, "column").items():
        rows = [
            row
            for row in having(every, "far", "frr")
            if min(row["n_genuine"], row["n_impostor"]) >= _FEWEST_GROUP_TRIALS
        ]
        if len(rows) < 2:
            continue
        spans = []
        for rate, words in (("far", "false accepts"), ("frr", "false rejects")):
            low, high = (
                f"{end[0][rate]:.2%} ({listed((row['value'] for row in end), 'group')})"
                for end in ends(rows, rate, ".2%")
            )
            spans.append(f"{words} of {low}" if low == high else f"{words} from {low} to {high}")
        said = f"By {column}, one threshold for {data.name(space)} gives {', and '.join(spans)}."
        if small := len(every) - len(rows):
            said += f" That leaves out {counted(small, 'group')} with too few trials."
        yield said
