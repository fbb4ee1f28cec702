import io
import json
from contextlib import redirect_stderr, redirect_stdout

import pandas as pd
import pytest

import embedgeom
from embedgeom.cli.endings import print_findings
from support.shell import refused, succeeds


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("width", [60, 80, 200])
def test_a_run_ends_in_under_40_lines(study, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    results = embedgeom.open_results(study)
    with redirect_stdout(screen := Terminal()), redirect_stderr(screen):
        print_findings(results, "out")
    lines = screen.getvalue().splitlines()
    assert sum(max(1, -(-len(line) // width)) for line in lines) < 40
    assert sum(line.endswith("?") for line in lines) == 7
    assert "Notes" in lines
    assert lines[-1] == "The report is out/report.html"


@pytest.mark.parametrize("form", ["table", "csv", "json", "markdown", "latex"])
def test_columns_sort_and_top_in_every_format(subjects, form):
    options = f"--columns rsa_subjects,eer --sort rsa_subjects --top 2 --format {form}"
    shown = succeeds(f"show {subjects} {options}").out.replace("\\", "")
    assert shown.index("all") < shown.index("half")
    assert "eer" in shown
    assert not any(word in shown for word in ("none", "n_units", "variant"))


@pytest.mark.parametrize("order", ["asc", "desc"])
def test_nulls_are_sorted_last(subjects, order):
    rows = json.loads(succeeds(f"show {subjects} --sort rsa_subjects:{order} --format json").out)
    values = [row["rsa_subjects"] for row in rows]
    assert values[:3] == sorted(filter(None, values), reverse=order == "desc")
    assert not any(values[3:])


def test_uncertainty_keeps_its_measure(study, monkeypatch):
    line = f"show {study} uncertainty --columns p --sort value --top 3 --format csv"
    shown = pd.read_csv(io.StringIO(succeeds(line).out))
    best = embedgeom.open_results(study).table("uncertainty").nlargest(3, "value")
    assert shown.measure.tolist() == best.measure.tolist()
    monkeypatch.setenv("COLUMNS", "60")
    blocks = succeeds(f"show {study} uncertainty").out.split("\n\n")
    assert len(blocks) > 1
    assert all(" measure " in block for block in blocks)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("pairs --columns ckaa", "'cka'"),
        ("--sort rank11", "No table has a column named 'rank11'"),
        ("--columns rank1,cka", "No one table"),
        ("--top 3", "needs a table"),
    ],
)
def test_a_wrong_choice_is_explained(subjects, options, message):
    assert message in refused(f"show {subjects} {options}")
