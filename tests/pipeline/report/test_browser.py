import numpy as np
import pytest
from PIL import Image
from scipy.spatial.distance import pdist, squareform
from typer.testing import CliRunner

import embedgeom
from embedgeom.cli import app

MARKS = "chart => chart.querySelectorAll('svg .role-mark > *').length"


def opened(browser, folder):
    """The report, once it has drawn every chart with no error and no request."""
    page, faults = browser.new_page(offline=True), []
    url = (folder / "report.html").as_uri()
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", faults.append)
    page.on("request", lambda request: request.url != url and faults.append(request.url))
    page.goto(url)
    page.wait_for_selector("body[data-drawn]", timeout=60_000)
    assert faults == []
    marks = {chart.get_attribute("id"): chart.evaluate(MARKS) for chart in charts(page)}
    assert all(marks.values()), marks
    return page, {name.removeprefix("figure-") for name in marks}


def charts(page):
    return page.locator(".chart").all()


def test_every_figure_is_drawn_and_hostile_names_stay_text(browser, study, hostile):
    page, figures = opened(browser, study)
    assert figures == {
        *("dimension", "dimension_by_k", "mean_curvature", "divergences_1", "uncertainty"),
        *("correlations_1", "against_target_1", "graphs", "distance_matrices", "node_curvature"),
        *("edge_curvature", "item_curvature", "features", "scales", "spaces_along_tag_1", "time"),
        *("pairs_along_tag_1", "stability", "pairs_across_sweep_1", "spaces_across_sweep_1"),
    }
    page.locator("#figure-dimension .role-mark path").first.hover()
    assert hostile[0] in page.inner_text("#vg-tooltip-element")
    assert page.evaluate("window.hacked") is None
    assert page.locator("img").count() == 0
    assert set(hostile) <= set(page.locator("td").all_text_contents())
    assert hostile[3] in page.text_content("#figure-dimension svg")
    assert hostile[1][:12] in page.text_content("#figure-graphs svg")


@pytest.mark.parametrize(
    ("count", "kind", "jobs", "expected"),
    [
        (1, "vectors", ["flow"], {"graphs", "distance_matrices"}),
        (2, "distance", None, {"graphs", "distance_matrices", "uncertainty", "dimension"}),
        (21, "vectors", ["cka", "curvature"], {"divergences_1", "mean_curvature"}),
    ],
)
def test_other_shapes_of_study(browser, tmp_path, count, kind, jobs, expected):
    arrays = np.random.default_rng(0).normal(size=(count, 30, 4))
    sources = [x if kind == "vectors" else squareform(pdist(x)) for x in arrays]
    embedgeom.run({f"s{i}": x for i, x in enumerate(sources)}, out=tmp_path, kind=kind, jobs=jobs)
    assert opened(browser, tmp_path)[1] >= expected


def test_the_output_of_correlate(browser, data, tmp_path):
    table = str(data / "paper1_results" / "pairs.csv")
    for command in (["correlate", table, "--out"], ["report"]):
        assert CliRunner().invoke(app, [*command, str(tmp_path)]).exit_code == 0
    page, figures = opened(browser, tmp_path)
    assert "correlations_1" in figures
    assert "best tracks eer (voxceleb1) is cka: rho -0.87" in page.inner_text("#findings")
    assert "worse than the mean (R² -3.91)" in page.inner_text("#findings")


@pytest.mark.parametrize("images", [True, False])
def test_communities_of_images_show_samples(browser, tmp_path, images):
    (folder := tmp_path / "pictures").mkdir()
    rng = np.random.default_rng(0)
    looks = rng.integers(200, size=(2, 16, 16))
    for number in range(50):
        pixels = looks[number % 2] + rng.integers(50, size=(16, 16))
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
    space = {"name": "pixels", "source": str(folder), "encoder": "pixels"}
    study = embedgeom.Study(space=[space], jobs=["flow"], sketch={"images": images})
    embedgeom.run(study, out=tmp_path / "out")
    page, _ = opened(browser, tmp_path / "out")
    shown = [
        {int(image.get_attribute("alt").removesuffix(".png")) % 2 for image in each.all()}
        for each in (figure.locator("img") for figure in page.locator(".gallery figure").all())
    ]
    assert sorted(map(sorted, shown)) == ([[0], [1]] if images else [])
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
