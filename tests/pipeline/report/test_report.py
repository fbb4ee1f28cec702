import shutil
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import embedgeom
from embedgeom.cli import app
from embedgeom.report import libraries, page
from embedgeom.report.data import Data
from embedgeom.report.evidence.items import comparison
from embedgeom.report.names import shortened


def test_figures_are_written_as_svg_and_pdf(study, tmp_path):
    out = shutil.copytree(study, tmp_path / "out")
    result = CliRunner().invoke(app, ["report", str(out), "--figures", str(tmp_path / "figures")])
    assert result.exit_code == 0
    names = [figure.name for figure in page.figures(embedgeom.open_results(out).for_report)]
    assert len(set(names)) == len(names) > 15
    for name in names:
        tags = [each.tag for each in ElementTree.parse(tmp_path / f"figures/{name}.svg").iter()]
        assert len(tags) > 20
        assert not any(tag.endswith(("script", "img")) for tag in tags)
        assert (tmp_path / f"figures/{name}.pdf").read_bytes().startswith(b"%PDF")


def test_the_size_does_not_grow_with_the_rows(tmp_path):
    sizes = []
    for n in (2000, 6000):
        a, b = np.random.default_rng(0).normal(size=(2, n, 5))
        embedgeom.run({"a": a, "b": b}, out=tmp_path / str(n), jobs=["ricci", "curvature", "cka"])
        size = (tmp_path / f"{n}/report.html").stat().st_size
        sizes.append(size - len(libraries.charts()) - len(libraries.tables()))
    assert sizes[1] < 1.15 * sizes[0] < 500_000


def test_samples_of_the_large_tables_belong_to_their_spaces(study, monkeypatch):
    results = embedgeom.open_results(study)
    edges = results.table("edges")
    for (_, space), sample in Data(results).edge_samples["ricci"].items():
        assert sorted(sample) == sorted(edges[edges.space == space].ricci)
    monkeypatch.setattr("embedgeom.report.data.SAMPLE_ROWS", 100)
    sizes = [len(each) for each in Data(results).edge_samples["ricci"].values()]
    assert sizes == pytest.approx([100] * 4, abs=1)


@given(st.sets(st.text("ab-/1", max_size=60), max_size=20))
def test_short_names_are_distinct_and_short(names):
    short = shortened(names)
    assert len(set(short.values())) == len(names)
    assert all(len(text) <= 30 and (text == name or len(name) > 26) for name, text in short.items())


def test_the_units_of_a_pair_matched_by_label_are_the_labels_means():
    items, rng = pd.DataFrame({"label": np.arange(90) // 3}), np.random.default_rng(0)
    spaces = {name: rng.normal(size=(90, 5)) for name in "ab"}
    results = embedgeom.run(
        spaces, items=items, jobs=["health", "cka"], settings={"match": "label"}
    )
    (explorer,) = comparison(Data(results))
    means = results.table("points").groupby(["space", "label"]).outlier.mean()
    for space in explorer.contents["spaces"]:
        found = dict(zip(space["labels"]["item"], space["labels"]["outlier"], strict=True))
        assert found == pytest.approx(means[space["name"]].to_dict(), rel=1e-5)


def test_a_fault_in_the_report_keeps_the_tables(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "sections", lambda data: 1 / 0)
    x = np.random.default_rng(0).normal(size=(30, 4))
    with pytest.warns(RuntimeWarning, match="the report is not"):
        embedgeom.run({"a": x, "b": x}, out=tmp_path, jobs=["cka"])
    assert embedgeom.open_results(tmp_path).table("pairs").cka[0] == pytest.approx(1)
    assert not (tmp_path / "report.html").exists()


def test_a_notebook_shows_findings_and_tables_as_text(study):
    results = embedgeom.open_results(study)
    shown = results._repr_html_()
    hardest = results.table("pairs").query("variant == 'default'").eer.max()
    assert f"to {hardest:.1%} for" in shown
    assert "&lt;img src=x" in shown
    assert "<img" not in shown
    assert "<script" not in shown
