"""The report's opening: what was found, in plain sentences, and what limits it."""

from collections.abc import Iterator
from typing import NamedTuple

from embedgeom.report import labels, replacement, subjects
from embedgeom.report.data import Data, Row, filled, grouped, having
from embedgeom.report.prediction import group_name, rho_text
from embedgeom.tables.results import kinds_of_note

_LEVEL = 0.05
_STABLE = 0.9
_DISAGREEMENTS = {
    "noise_dimension": ("id_pca", "id_mle counts noise as dimension"),
    "crowded_labels": ("id_labels", "items crowd by label, which lowers id_mle"),
    "low_mle": ("id_pca", "near neighbours spread in fewer directions than wider neighbourhoods"),
}
_DID_NOT_APPLY = ("wrong_kind", "too_few_", "no_")


class Limit(NamedTuple):
    job: str
    subjects: str
    message: str
    is_failure: bool


def findings(data: Data) -> list[str]:
    parts = (
        replacement.collapses,
        subjects.findings,
        labels.findings,
        _geometry,
        _likeness,
        replacement.findings,
        _chance,
        _matching,
        _prediction,
        _stability,
    )
    return [sentence for part in parts for sentence in part(data)]


def limits(data: Data) -> list[Limit]:
    """One entry for each kind of note: failures first, and jobs that did not apply last."""
    kinds = kinds_of_note(data.every_variant("notes"))
    found = []
    for alike in sorted(kinds, key=lambda alike: alike[0]["code"].startswith(_DID_NOT_APPLY)):
        names = list(dict.fromkeys(filter(None, map(data.name, alike))))
        more = f", and {len(names) - 1} more like it" if len(names) > 1 else ""
        first = alike[0]
        variant = [first["variant"]] if first["variant"] != "default" else []
        about = ", ".join([*names[:1], *variant]) + more
        found.append(Limit(first["job"], about, first["message"], first["code"] == "failed"))
    return found


def _range(data: Data, rows: list[Row], column: str, what: str, form: str) -> Iterator[str]:
    known = sorted(having(rows, column), key=lambda row: row[column])
    ends = [f"{row[column]:{form}} for {data.name(row)}" for row in known[:1] + known[-1:]]
    if len(known) == 1:
        yield f"{what} is {ends[0]}."
    elif known and known[0][column] == known[-1][column]:
        yield f"{what} is {known[0][column]:{form}} throughout."
    elif known:
        yield f"{what} runs from {ends[0]} to {ends[1]}."


def _geometry(data: Data) -> Iterator[str]:
    spaces = data.rows("spaces")
    yield from _range(data, spaces, "id_mle", "Intrinsic dimension (id_mle)", ".1f")
    yield from _disagreements(data)
    yield from _range(data, spaces, "mean_curvature", "Mean curvature", ".3g")
    yield from _range(data, spaces, "n_communities", "The number of communities", ",")


def _disagreements(data: Data) -> Iterator[str]:
    for code, (column, cause) in _DISAGREEMENTS.items():
        notes = [n for n in data.rows("notes") if (n["job"], n["code"]) == ("dimension", code)]
        if notes:
            row = data.spaces[notes[0]["dataset"], notes[0]["space_a"]]
            more = f" and {len(notes) - 1} more" if len(notes) > 1 else ""
            yield (
                f"The estimates of dimension disagree for {data.name(row)} (id_mle "
                f"{row['id_mle']:.1f}, {column} {row[column]:.3g}){more}: {cause}."
            )


def _likeness(data: Data) -> Iterator[str]:
    """By the measure that most pairs have. Pairs matched in different ways are not compared."""
    choices = filled(data.pairs, ["cka_debiased", "rsa_direct", "rsa_geodesic", "mutual_knn"])
    if choices:
        measure = max(choices, key=lambda name: len(having(data.pairs, name)))
        tests = [row for row in having(data.rows("uncertainty"), "p") if row["measure"] == measure]
        if len(tests) > 1 and all(row["p"] > _LEVEL for row in tests):
            return  # Their order would be noise, and `_chance` says so.
        for (unit,), pairs in grouped(having(data.pairs, measure), "matched_on").items():
            yield from _range(data, pairs, measure, f"Similarity by {unit} ({measure})", ".2f")


def _chance(data: Data) -> Iterator[str]:
    by_measure = grouped(having(data.rows("uncertainty"), "p"), "measure")
    if by_measure:
        # Plain CKA is seldom the one to quote, so it loses a tie.
        (measure,), rows = max(by_measure.items(), key=lambda x: (len(x[1]), x[0] != ("cka",)))
        unsure = [row for row in rows if row["p"] > _LEVEL]
        test = f"({measure}, permutation test at {_LEVEL})"
        if not unsure:
            yield f"{'Every' if len(rows) > 1 else 'The'} pair is more alike than chance {test}."
        else:
            names = "; ".join(map(data.name, unsure[:3])) + ("; and others" * (len(unsure) > 3))
            yield f"{len(unsure)} of {len(rows)} pairs cannot be told from chance {test}: {names}."


def _matching(data: Data) -> Iterator[str]:
    for (unit,), pairs in grouped(having(data.pairs, "eer"), "matched_on").items():
        what = f"The error in matching held-out {unit}s (eer; chance is 50%)"
        yield from _range(data, pairs, "eer", what, ".1%")


def _prediction(data: Data) -> Iterator[str]:
    models = grouped(data.rows("regressions"), "dataset", "matched_on")
    for group, rows in grouped(data.rows("correlations"), "dataset", "matched_on").items():
        best = max(rows, key=lambda row: abs(row["rho"]))
        where = f" ({name})" if (name := group_name(data, best)) else ""
        p = best["p_encoder"]
        test = "" if p is None else f"; p = {p:.2g} when whole encoders are permuted"
        chosen = f"Of {len(rows)} measures, the one" if len(rows) > 1 else "The measure"
        yield (
            f"{chosen} that best tracks {best['target']}{where} is {best['predictor']}: "
            f"{rho_text(best)}, n = {best['n']}{test}."
            + " The best of many is flattered by the choice."
            * (len(rows) > 3)
        )
        for model in having(models.get(group, []), "r2_new_a", "r2_new_b")[:1]:
            worst = min(model["r2_new_a"], model["r2_new_b"])
            verdict = "still beats the mean" if worst > 0 else "can do worse than the mean"
            yield (
                f"The {model['model']} model{where} explains {model['r2']:.0%} of the variance. "
                f"For an encoder that it has not seen, it {verdict} (R² {worst:.2f})."
            )


def _stability(data: Data) -> Iterator[str]:
    rows = having(data.every_variant("stability"), "rho")
    if not rows:
        return
    worst = min(rows, key=lambda row: row["rho"])
    if shaken := {row["measure"] for row in rows if row["rho"] < _STABLE}:
        total = len({row["measure"] for row in rows})
        yield (
            f"The sweep reorders {len(shaken)} of {total} measures (rho under {_STABLE}), most of "
            f"all {worst['measure']} at {worst['variant']} (rho {worst['rho']:.2f})."
        )
    else:
        yield f"Every measure keeps its order across the sweep (rho at least {worst['rho']:.2f})."
