import runpy
import shutil

import pandas as pd
import pytest
from scipy.stats import spearmanr

import embedgeom
from embedgeom.jobs import search
from embedgeom.study.loading import load_study, parse_changes
from support.source import ROOT

EXAMPLE = ROOT / "examples" / "sweeps"


@pytest.fixture(scope="module", params=["matching", "graphs"])
def swept(request, tmp_path_factory):
    """An example's study, its results, and how many neighbour searches they took."""
    folder = tmp_path_factory.mktemp("sweeps")
    runpy.run_path(str(EXAMPLE / "make_data.py"))["write"](folder / "data", people=60, samples=2)
    file = shutil.copy(EXAMPLE / f"{request.param}.toml", folder)
    study = load_study(file, {"matching.repeats": 2, "correlate.bootstrap": 50})
    searches = []
    with pytest.MonkeyPatch.context() as patch:
        rounds = search.search_rounds
        patch.setattr(
            search, "search_rounds", lambda *args: searches.append(args[1].n) or rounds(*args)
        )
        results = embedgeom.run(study)
    return study, results, searches


def test_one_neighbour_search_a_space(swept):
    study, results, searches = swept
    assert results.table("pairs").variant.nunique() >= 7
    # The smaller searches are of the labels' centroids.
    assert searches.count(max(searches)) == len(study.space)


def test_each_variant_equals_a_separate_run(swept, monkeypatch):
    monkeypatch.setattr("embedgeom.api.runner.write_report", lambda *_: None)
    study, results, _ = swept
    plain = study.model_copy(update={"sweep": {}, "out": None})
    names = "spaces", "pairs", "dimensions", "spectra", "correlations", "regressions"
    tables = {name: results.table(name) for name in names}
    for variant in tables["pairs"].variant.unique():
        changes = parse_changes([variant] * (variant != "default"))
        alone = embedgeom.run(plain, settings=changes)
        for name, table in tables.items():
            own = table.query("variant == @variant").reset_index(drop=True)
            own, expected = (each.drop(columns="variant") for each in (own, alone.table(name)))
            pd.testing.assert_frame_equal(own, expected, check_dtype=False, rtol=1e-9)


def test_stability_is_the_rank_correlation_with_the_default(swept):
    _, results, _ = swept
    stability = results.table("stability")
    assert set(stability.variant) == set(results.table("pairs").variant) - {"default"}
    assert (stability.largest_change > 0).any()
    tables = [results.table(name) for name in ("spaces", "pairs")]
    for row in stability.dropna().itertuples():
        table = next(table for table in tables if row.measure in table)
        old, new = (table[table.variant == v][row.measure] for v in ("default", row.variant))
        assert row.rho == pytest.approx(spearmanr(old, new, nan_policy="omit").statistic)
        assert row.largest_change == pytest.approx(pd.Series(new.values - old.values).abs().max())


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ({"graph.k_mni": [5]}, "k_min"),
        ({"graph.k_min": 5}, "list of values"),
        ({"graph.k_min": [30]}, "above k_max"),
        ({"out": ["a"]}, "cannot vary"),
    ],
)
def test_bad_sweeps_are_refused(sweep, message):
    with pytest.raises(embedgeom.InputError, match=message):
        load_study({"a": "a.npy"}, {"sweep": sweep})
