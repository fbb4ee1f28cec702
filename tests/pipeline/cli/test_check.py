import shutil

import pandas as pd
import pytest

import embedgeom
from support.shell import call, refused
from support.vectors import clustered, rotated


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    old, out = clustered(10, 10, 8)[0], tmp_path_factory.mktemp("check")
    new = old.copy()
    new[7] *= -1
    spaces = {"old": old, "new": new, "wide": rotated(old, 9)}
    settings = {"pairs": {"against": "old"}}
    embedgeom.run(spaces, jobs=["health", "compatibility", "changes"], settings=settings, out=out)
    return out


@pytest.mark.parametrize(
    ("arguments", "status", "shown"),
    [
        ('"effective_rank > 2" pairs.n_units==100', 0, ""),
        ('"width <= 9" "width != 7"', 0, ""),
        ('"width < 9" "width >= 8"', 1, "spaces.width < 9 in 1 of 3 rows"),
        ('"cross_rank1 >= 0.99"', 1, "null"),
        ('"cross_rank1 != 5"', 1, "null"),
        ('"cross_rank1 >= 0.99" --space new', 0, ""),
        ('"cross_rank1 > 0.99" --space new', 1, "0.99"),
        ('"cka > 0"', 1, "in 2 of 2 rows"),
        ('"gw_converged == true"', 1, "in 2 of 2 rows"),
        ('"correlations.rho > 0"', 1, "no row to check"),
        ('"residual < 0.5"', 1, "in 1 of 200 rows"),
        ('"outlier < 0" --rows 5', 1, "295 more"),
    ],
)
def test_a_row_that_fails_or_is_null_is_printed(out, arguments, status, shown):
    finished = call(f"check {out} {arguments}")
    assert finished.status == status
    assert shown in finished.out
    assert bool(finished.out) == bool(status)


def test_the_worst_row_comes_first(out):
    lines = call(f'check {out} "residual < 0" --rows 1').out.splitlines()
    assert lines[3].split()[:3] == ["old", "new", "7"]


def test_a_column_that_an_older_run_lacks_is_null(out, tmp_path):
    older = shutil.copytree(embedgeom.open_results(out).folder, tmp_path / "older")
    pairs = pd.read_parquet(older / "pairs.parquet")
    pairs.drop(columns="mapped_rank1").to_parquet(older / "pairs.parquet")
    assert "in 2 of 2 rows" in call(f'check {older} "mapped_rank1 > 0"').out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ('"cross_rank > 0"', "Did you mean 'cross_rank1'"),
        ('"width > 0" --space neww', "Did you mean 'new'"),
        *((f'"{text}"', "not a condition") for text in ("cka", "cka = 1", "cka > nan", "0<cka<1")),
    ],
)
def test_a_mistaken_condition_is_refused(out, arguments, message):
    assert message in refused(f"check {out} {arguments}")
