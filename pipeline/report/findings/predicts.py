"""Which measure tracks the outcome, and whether a model of it holds for a new encoder."""

from collections.abc import Iterator

from embedgeom.report.data import Data, Row, filled, grouped, having
from embedgeom.report.findings.wording import LEVEL, ends, interval, listed, size


def group_name(data: Data, row: Row) -> str:
    """What sets a row's group of pairs apart from the others, in brackets, if there are others."""
    rows = data.rows("correlations")
    varying = [c for c in ("dataset", "matched_on") if len({each[c] for each in rows}) > 1]
    return f" ({', '.join(str(row[column]) for column in varying)})" if varying else ""


def answer(data: Data) -> Iterator[str]:
    keys = "dataset", "matched_on"
    for rows in grouped(having(data.rows("correlations"), "rho"), *keys).values():
        yield _correlation(rows, rows[0]["target"] + group_name(data, rows[0]))
    for models in grouped(having(data.rows("regressions"), "r2"), *keys).values():
        target = models[0]["target"] + group_name(data, models[0])
        yield " ".join(_regression(model, target) for model in models)


def _correlation(rows: list[Row], target: str) -> str:
    top = ends([row | {"strength": abs(row["rho"])} for row in rows], "strength", ".2f")[1]
    # The strictest test that there is. Older results have no q.
    test = next(iter(filled(top, ("q_encoder", "p_encoder", "q", "p"))), None)
    best = min(having(top, test), key=lambda row: row[test]) if test else top[0]
    who = listed((row["predictor"] for row in top), "measure")
    numbers = f"rho {best['rho']:z.2f}{interval(best, '.2f')}, n = {best['n']}"
    if top[1:]:
        who, numbers = f"{who}, in a tie", f"for {best['predictor']}, {numbers}"
    if test:
        numbers += f"; {size(test[0], best[test])}"
        numbers += " when whole encoders are permuted" * test.endswith("encoder")
    verb, is_alone = "are" if top[1:] else "is", len(rows) == 1
    if not test or best[test] >= LEVEL:
        if is_alone:
            return f"The link between {who} and {target} could be chance ({numbers})."
        return (
            f"Of {len(rows)} measures, the strongest link with {target} could be chance. It is "
            f"that of {who} ({numbers})."
        )
    if is_alone:
        return f"{who} tracks {target} ({numbers})."
    said = f"Of {len(rows)} measures, the best at tracking {target} {verb} {who} ({numbers})."
    if others := sum(row[test] < LEVEL for row in having(rows, test)) - 1:
        said += f" In all, {others + 1} beat chance."
    return said + " The best of many is flattered by the choice." * (len(rows) > 3)


def _regression(model: Row, target: str) -> str:
    said = f"The {model['model']} model explains {model['r2']:.0%} of the variance of {target}"
    held_out, new = filled([model], ("r2_new_a", "r2_new_b")), "an unseen encoder"
    if not held_out:
        held_out, new = filled([model], ["r2_loo"]), "a held-out row"
    if not held_out:
        return f"{said}."
    scores = sorted(model[name] for name in held_out)
    verdict = "still beats" if scores[0] > 0 else "does worse than"
    if scores[0] <= 0 < scores[-1]:
        verdict = "can do worse than"
    texts = " or ".join(dict.fromkeys(f"{score:.2f}" for score in scores))
    return f"{said}; for {new} it {verdict} the mean (R² {texts})."
