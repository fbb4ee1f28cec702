"""What shape each space has, and whether the measures depend on their settings."""

from collections.abc import Iterator

from embedgeom.report.data import Data, having
from embedgeom.report.findings.wording import ends, listed, names, span

_ONE_DIRECTION = 0.99
_STABLE = 0.9
_DISAGREEMENTS = {
    "noise_dimension": ("id_pca", "id_mle counts noise as dimension"),
    "crowded_labels": ("id_labels", "items crowd by label, which lowers id_mle"),
    "low_mle": ("id_pca", "near neighbours spread in fewer directions than wider neighbourhoods"),
}
# Quoted only if there is neither a dimension nor a curvature.
_LESSER = {
    "effective_rank": "The number of directions in use",
    "ricci_mean": "Mean Ricci curvature",
    "compactness_gap": "The gap between labels",
    "spectral_gap": "The spectral gap",
}


def answer(data: Data) -> Iterator[str]:
    spaces = data.rows("spaces")
    if collapsed := [s for s in having(spaces, "mean_cosine") if s["mean_cosine"] > _ONE_DIRECTION]:
        least = min(row["mean_cosine"] for row in collapsed)
        yield (
            f"{names(data, collapsed)} may have collapsed: the vectors all point nearly one way "
            f"(mean_cosine {'at least ' * bool(collapsed[1:])}{least:.4f})."
        )
    main = [*_dimension(data), *_curvature(data)]
    yield from main
    yield from span(data, spaces, "n_communities", "The number of communities", ",")
    for column, what in () if main else _LESSER.items():
        yield from span(data, spaces, column, f"{what} ({column})", ".3g")


def _dimension(data: Data) -> Iterator[str]:
    said = list(span(data, data.rows("spaces"), "id_mle", "Intrinsic dimension (id_mle)", ".1f"))
    for code, (column, cause) in _DISAGREEMENTS.items():
        notes = [n for n in data.rows("notes") if (n["job"], n["code"]) == ("dimension", code)]
        rows = having((data.spaces[n["dataset"], n["space_a"]] for n in notes), "id_mle", column)
        if rows:
            each = (
                f"{data.name(r)} (id_mle {r['id_mle']:.1f}, {column} {r[column]:.3g})" for r in rows
            )
            said.append(f"The estimates of dimension disagree for {listed(each, most=3)}: {cause}.")
    # They are the answer's uncertainty, so they are never shown without it, nor it without them.
    if said:
        yield " ".join(said)


def _curvature(data: Data) -> Iterator[str]:
    spaces = data.rows("spaces")
    errors = [row["mean_curvature_se"] for row in having(spaces, "mean_curvature_se")]
    error = f" Its standard error is at most {max(errors):.2g}." if errors else ""
    return (said + error for said in span(data, spaces, "mean_curvature", "Mean curvature", ".3g"))


def stability(data: Data) -> Iterator[str]:
    every = data.every_variant("stability")
    if not (rows := having(every, "rho")):
        if changes := having(every, "largest_change"):
            moved = dict.fromkeys(row["measure"] for row in changes if row["largest_change"])
            what = listed(moved, "measure") if moved else "no measure"
            yield f"The sweep moves {what}. There are too few values to compare their order."
        return
    worst = ends(rows, "rho", ".2f")[0]
    total = len({row["measure"] for row in rows})
    if shaken := {row["measure"] for row in rows if row["rho"] < _STABLE}:
        where = listed((f"{row['measure']} at {row['variant']}" for row in worst), "case", 3)
        yield (
            f"The sweep reorders {len(shaken)} of {total} measures (rho under {_STABLE}), most of "
            f"all {where} (rho {worst[0]['rho']:z.2f})."
        )
    else:
        yield (
            f"Every measure that has an order keeps it across the sweep (rho at least "
            f"{worst[0]['rho']:.2f})."
        )
