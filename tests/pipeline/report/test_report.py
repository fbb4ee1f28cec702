import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from typer.testing import CliRunner

import embedgeom
from embedgeom.cli import app
from embedgeom.report import page
from embedgeom.report.data import Data


def test_figures_are_written_as_svg_and_pdf(study, tmp_path):
    out = shutil.copytree(study, tmp_path / "out")
    result = CliRunner().invoke(app, ["report", str(out), "--figures", str(tmp_path / "figures")])
    assert result.exit_code == 0
    names = [figure.name for figure in page.figures(embedgeom.open_results(out))]
    assert len(set(names)) == len(names) > 15
    for name in names:
        tags = [each.tag for each in ElementTree.parse(tmp_path / f"figures/{name}.svg").iter()]
        assert len(tags) > 20
        assert not any(tag.endswith(("script", "img")) for tag in tags)
        assert (tmp_path / f"figures/{name}.pdf").read_bytes().startswith(b"%PDF")


def test_the_size_does_not_grow_with_the_rows(tmp_path):
    sizes = []
    for n in (500, 5000):
        a, b = np.random.default_rng(0).normal(size=(2, n, 5))
        embedgeom.run({"a": a, "b": b}, out=tmp_path / str(n), jobs=["ricci", "curvature", "cka"])
        size = (tmp_path / f"{n}/report.html").stat().st_size
        sizes.append(size - len(page._plotting_library().encode()))
    assert sizes[1] < 1.1 * sizes[0] < 500_000


def test_samples_of_the_large_tables_belong_to_their_spaces(study, monkeypatch):
    results = embedgeom.open_results(study)
    edges = results.table("edges")
    for (_, space), sample in Data(results).edge_samples["ricci"].items():
        assert sorted(sample) == sorted(edges[edges.space == space].ricci)
    monkeypatch.setattr("embedgeom.report.data._SAMPLE_ROWS", 100)
    sizes = [len(each) for each in Data(results).edge_samples["ricci"].values()]
    assert sizes == pytest.approx([100] * 4, abs=1)


def test_the_items_listed_are_those_whose_curvature_differs_most(study, hostile):
    results = embedgeom.open_results(study)
    ricci = results.table("points").pivot(index="item", columns="space", values="ricci")
    gaps = (ricci[hostile[0]] - ricci[hostile[1]]).abs()
    listed = next(b for b in page.sections(Data(results))["Graphs"] if "differs most" in b.title)
    assert [row[1] for row in listed.cells[:8]] == list(gaps.nlargest(8).index)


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
