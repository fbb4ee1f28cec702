"""Which spaces are alike, whether that could be chance, and how well they can be matched."""

from collections.abc import Iterator

import numpy as np

from embedgeom.jobs.kernels.stats.anova import benjamini_hochberg
from embedgeom.report.data import Data, Row, filled, grouped, having, once, pair_key
from embedgeom.report.findings.wording import (
    LEVEL,
    counted,
    ends,
    interval,
    lacking,
    names,
    shown,
    size,
    span,
)

SIGNS = {
    **dict.fromkeys(("cka_debiased", "rsa_direct", "rsa_geodesic", "mutual_knn", "cka"), 1),
    **dict.fromkeys(("distance_correlation", "aligned_cosine", "svcca", "second_order_cosine"), 1),
    **dict.fromkeys(("procrustes", "gw", "heat", "spectral"), -1),
    "community_ari": 1,
}
"""The measures of likeness, in order of preference. 1 if a high value means alike."""

_FORM = ".3g"


@once
def lead_measure(data: Data) -> str | None:
    """The one that most pairs have."""
    choices = filled(data.pairs, SIGNS)
    return max(choices, key=lambda name: len(having(data.pairs, name)), default=None)


def answer(data: Data) -> Iterator[str]:
    """Pairs matched in different ways are not compared."""
    groups = grouped(data.pairs, "matched_on")
    said = []
    for (unit,), pairs in groups.items():
        if (measure := lead_measure(data)) and having(pairs, measure):
            where = f"Matched by {unit}: " if len(groups) > 1 and unit else ""
            said.append(where + " ".join(_likeness(data, pairs, measure)))
        said += _matching(data, pairs, unit)
    yield from said
    if said and (by_row := groups.get(("row",))):
        which = "The spaces" if len(groups) == 1 else f"The spaces of {names(data, by_row)}"
        yield f"{which} are paired by row, so this holds only if their rows are in one order."


def _likeness(data: Data, pairs: list[Row], measure: str) -> Iterator[str]:
    known = having(pairs, measure)
    own = {pair_key(row): row for row in data.rows("uncertainty") if row["measure"] == measure}
    tests = having((own.get(pair_key(pair), {}) for pair in known), "p")
    q = benjamini_hochberg(np.array([row["p"] for row in tests], np.float64))
    unsure = [row for row, each in zip(tests, q, strict=True) if each > LEVEL]

    def value(rows: list[Row]) -> str:
        reach = "" if rows[1:] else interval(own.get(pair_key(rows[0]), {}), _FORM)
        return f"{measure} {shown(rows[0][measure], _FORM)}{reach}"

    least, most = ends(known, measure, _FORM)[:: SIGNS[measure]]
    if len(known) == 1:
        yield f"{data.name(known[0])} has {value(known)}."
    elif tests and len(unsure) == len(tests):
        yield f"No pair is more alike than chance by {measure}, so it ranks nothing."
    elif most == least:
        yield f"All {len(known):,} pairs are equally alike ({value(most)})."
    elif {*map(pair_key, most)} & {*map(pair_key, unsure)}:
        yield f"{measure} ranks nothing: its best value ({value(most)}) could be chance."
    else:
        said = f"The most alike {'are' if most[1:] else 'is'} {names(data, most)} ({value(most)})"
        if len(unsure) < 2:  # Their order among themselves would be noise.
            said += f", and the least {names(data, least)} ({value(least)})"
        yield f"{said}."
    yield _chance(data, len(known), tests, unsure) + lacking(data, pairs, measure)


def _chance(data: Data, n_pairs: int, tests: list[Row], unsure: list[Row]) -> str:
    if not tests:
        untested = f"{'They were' if n_pairs > 1 else 'It was'} not tested against chance."
        if "uncertainty" in (data.setting("jobs") or ()):
            return untested
        return f"{untested} The job uncertainty does that."
    shuffles, sample = data.setting("uncertainty.permutations"), ""
    if some := [row for row in tests if row["n_tested"] < data.pair_of(row)["n_units"]]:
        sample = f", on a sample of {max(row['n_tested'] for row in some):,} units"
    every = "Every pair" if len(tests) == n_pairs else f"Each of the {len(tests):,} pairs tested"
    worst = size("p", max(row["p"] for row in tests), shuffles)
    if n_pairs == 1:
        verdict = "cannot be told from" if unsure else "is more alike than"
        return f"It {verdict} chance ({worst}{sample})."
    if not unsure:
        return f"{every} is more alike than chance ({worst.replace('=', '≤')}{sample})."
    test = f"(permutation test, q > {LEVEL}{sample})"
    if len(unsure) == len(tests):
        return f"{every} could be chance {test}."
    tested = counted(len(tests), "pair")
    return f"Of {tested} tested, {names(data, unsure)} cannot be told from chance {test}."


def _matching(data: Data, pairs: list[Row], unit: str) -> Iterator[str]:
    if not (known := having(pairs, "eer")):
        return
    what = f"matching held-out {unit}s"
    lowest = min(known, key=lambda row: row["eer"])
    noise = "" if (sd := lowest["eer_sd"]) is None else f", with sd {sd:.1%} over splits"
    if lowest["eer"] + 2 * (sd or 0) >= 0.5:
        yield (
            f"No pair clearly beats chance (50%) in {what}: the lowest eer is "
            f"{lowest['eer']:.1%}{noise}."
        )
    else:
        yield from span(data, pairs, "eer", f"The error in {what} (eer; chance is 50%)", ".1%")
