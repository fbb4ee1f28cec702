"""The report as a reader uses it: three studies, each at a desktop's width and a phone's."""

import io
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.spatial.distance import pdist, squareform

import embedgeom
from embedgeom.jobs import registry
from support.shell import succeeds

DESKTOP, PHONE = 1120, 390
A4 = 703
"""The printed width, within the page's margins."""

# For each study: a grid with a row for each space or pair, its table, and a column.
GRIDS = {
    "study": ("Divergences and matching", "pairs", "cka"),
    "layers": ("Retrieval", "spaces", "mean_ap"),
    "subjects": ("Agreement of each pair", "pairs", "rsa_direct"),
}
DRAWN = {
    "study": {
        *("labels", "det", "scores_along_tag_1", "divergences_1", "uncertainty", "items", "map"),
        *("changes", "correlations_1", "against_target_1", "dimension", "dimension_by_k", "scales"),
        *("mean_curvature", "graphs", "distance_matrices", "node_curvature", "edge_curvature"),
        *("features", "spaces_along_tag_1", "pairs_along_tag_1", "stability"),
        *("pairs_across_sweep_1", "spaces_across_sweep_1"),
    },
    "layers": {"scores_along_tag_1", "labels", "det", "divergences_1", "items", "changes", "map"},
    "subjects": {"explained", "divergences_1", "items", "map"},
}
CUT_OFF = """() => [...document.querySelectorAll("p, li, dd, a, td, th, svg, select, button")]
    .filter((each) => each.checkVisibility() && !each.closest("#vg-tooltip-element"))
    .filter((each) => {
        const { left, right } = each.getBoundingClientRect();
        return left < -1 || right > innerWidth + 1;
    }).map((each) => each.textContent.slice(0, 40))"""


def opened(browser, folder, width=DESKTOP):
    """The report, once it has drawn everything with no error and no request."""
    page = browser.new_page(
        offline=True, viewport={"width": width, "height": 800}, permissions=["clipboard-read"]
    )
    page.faults, url = [], (folder / "report.html").as_uri()
    page.on("console", lambda said: said.type == "error" and page.faults.append(said.text))
    page.on("pageerror", lambda error: page.faults.append(error))
    page.on("request", lambda r: r.url == url or r.url[:5] == "blob:" or page.faults.append(r.url))
    page.goto(url)
    page.wait_for_selector("body[data-drawn]", timeout=120_000)
    assert page.faults == []
    return page


def drawn(page):
    marks = page.eval_on_selector_all(
        "[data-name]",
        "all => all.map(a => [a.dataset.name, a.querySelectorAll('.role-mark > *').length])",
    )
    assert all(count for _, count in marks), marks
    return {name for name, _ in marks}


@pytest.fixture(
    scope="module",
    params=[(name, width) for name in GRIDS for width in (DESKTOP, PHONE)],
    ids=lambda each: f"{each[0]}-{each[1]}",
)
def page(request, browser):
    name, width = request.param
    folder = request.getfixturevalue(name)
    page = opened(browser, folder, width)
    page.name, page.results = name, embedgeom.open_results(folder)
    yield page
    assert page.faults == []
    page.close()


def rows(page, name):
    table = page.results.table(name)
    return table[table.variant == "default"] if "variant" in table else table


def own_grid(page):
    title, table, column = GRIDS[page.name]
    grid = page.locator("article.grid", has=page.get_by_role("heading", name=title, exact=True))
    return grid, rows(page, table), column


def cells(block, column):
    return block.locator(f"td[data-label='{column}']").all_text_contents()


def numbers(block, column):
    return [float(text) for text in cells(block, column)]


def heading(block, column):
    return block.locator("th").filter(has_text=re.compile(f"^{column}$"))


def press(control):
    """Everything is done with the keyboard, on controls that Tab reaches."""
    control = control.locator("xpath=descendant-or-self::*[self::button or @tabindex='0']").first
    control.focus()
    control.page.keyboard.press("Enter")


def choose(block, label, option):
    block.get_by_label(label, exact=True).select_option(label=option)
    block.page.wait_for_selector("[aria-busy=true]", state="detached")


def saved(block, button):
    with block.page.expect_download() as download:
        press(block.get_by_text(button, exact=True).locator("xpath=ancestor-or-self::button"))
    return download.value.path().read_bytes()


def test_each_question_opens_with_its_answer_and_the_bar_stays_in_view(page):
    assert drawn(page) >= DRAWN[page.name]
    assert page.locator(".finding").all_text_contents() == page.results.findings
    answers = page.locator("section > h2 + .answer").all_text_contents()
    assert answers == page.locator(".summary dd").all_text_contents() != []
    page.locator("body > nav a[href='#run']").focus()
    page.keyboard.press("Enter")
    bar = page.locator("body > nav").bounding_box()
    assert bar["y"] == 0
    assert bar["height"] <= page.locator("#run h2").bounding_box()["y"] < 800


def test_a_table_is_sorted_and_filtered(page):
    grid, table, column = own_grid(page)
    values = sorted(table[column])
    for expected in (values[::-1], values):
        press(heading(grid, column))
        page.wait_for_timeout(30)
        assert numbers(grid, column) == pytest.approx(expected, rel=1e-3)
    limit = (values[0] + values[-1]) / 2
    grid.get_by_role("searchbox").fill(f"{column} > {limit:.6f}")
    assert numbers(grid, column) == pytest.approx([v for v in values if v > limit], rel=1e-3)
    name = table.filter(regex="^space").iloc[-1, -1]
    grid.get_by_role("searchbox").fill(name.upper())
    assert len(cells(grid, column)) == (table.filter(regex="^space") == name).any(axis=1).sum()
    grid.get_by_role("searchbox").fill("")


def test_every_row_of_a_long_table_can_be_reached(page):
    block = page.locator("#explorer-map")
    count = min(500, page.results.table("spaces").n_items[0])
    assert f"Rows 1 to 10 of {count}" in block.inner_text()
    block.locator(".dt-length select").select_option("1000")
    assert len(set(cells(block, "item"))) == count
    block.locator(".dt-length select").select_option("10")


def test_a_column_says_what_it_means(page):
    grid, _, column = own_grid(page)
    meaning = registry.tables()[GRIDS[page.name][1]].columns[column].meaning
    heading(grid, column).locator("xpath=descendant-or-self::*[@tabindex='0']").first.focus()
    assert grid.locator(".meaning").is_visible()
    assert grid.locator(".meaning").inner_text() == f"{column}: {meaning}"
    assert page.locator("th:not([title])").count() == 0


def test_the_items_behind_the_last_pair(page):
    block, pair = page.locator("#explorer-items"), rows(page, "pairs").iloc[-1]
    choose(block, "First space", pair.space_a)
    choose(block, "Second space", pair.space_b)
    column = block.get_by_label("Measure").locator("option:checked").text_content()
    values = rows(page, "points").pivot(index="item", columns="space", values=column)
    gaps = values[pair.space_b] - values[pair.space_a]
    assert np.abs(numbers(block, "difference")) == pytest.approx(gaps.abs().nlargest(10), abs=1e-3)
    assert numbers(block, "difference") == pytest.approx(gaps[cells(block, "item")], abs=1e-3)
    assert ("A sample of" in block.locator(".note").text_content()) == (len(gaps) > 500)
    if page.name != "subjects":
        block = page.locator("#explorer-changes")
        choose(block, "Pair", f"{pair.space_a} / {pair.space_b}")
        own = rows(page, "changes").query("space_a == @pair.space_a and space_b == @pair.space_b")
        assert cells(block, "unit") == list(own.nlargest(10, "residual").unit)


def test_the_map_takes_the_colour_of_any_column(page):
    block, points = page.locator("#explorer-map"), rows(page, "points")
    choose(block, "Space", name := points.space.iloc[-1])
    filled = list(points[points.space == name].dropna(axis=1, how="all").columns[3:])
    assert block.get_by_label("Colour by").locator("option").all_text_contents() == filled
    for column in dict.fromkeys([filled[-1], filled[0]]):
        choose(block, "Colour by", column)
        dots = block.locator(".mark-symbol.role-mark path")
        fills = dots.evaluate_all("all => all.map(dot => dot.getAttribute('fill'))")
        assert len(set(fills)) > 1
        assert column in block.locator(".role-legend-title").text_content()


def test_a_table_and_a_figure_can_be_taken_into_a_paper(page):
    grid, table, column = own_grid(page)
    press(grid.locator(".buttons-copy"))
    page.get_by_text(f"Copied {len(table)} rows").wait_for()
    copied = page.evaluate("navigator.clipboard.readText()")
    selected = grid.locator("table").evaluate(
        "table => (getSelection().selectAllChildren(table), getSelection().toString())"
    )
    taken = [(copied, "\t"), (saved(grid, "Save CSV").decode(), ",")]
    if page.viewport_size["width"] == DESKTOP:
        taken.append((selected, "\t"))
    for text, separator in taken:
        found = pd.read_csv(io.StringIO(text), sep=separator, index_col=False)
        assert found.columns[0].startswith("space")
        assert sorted(found[column]) == pytest.approx(sorted(table[column]), rel=1e-3)
    figure = page.locator("#figure-divergences_1")
    assert len(list(ElementTree.fromstring(saved(figure, "Save SVG")).iter())) > 30
    assert Image.open(io.BytesIO(saved(figure, "Save PNG"))).width > 400


def test_nothing_is_cut_off_on_screen_or_on_paper(page):
    assert page.evaluate(CUT_OFF) == []
    if (size := page.viewport_size)["width"] == DESKTOP:
        page.emulate_media(media="print")
        page.set_viewport_size({**size, "width": A4})
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        assert page.evaluate(CUT_OFF) == []
        counts = page.locator(".grid .dt-info").all_text_contents()
        assert all(re.fullmatch(r"Rows 1 to (\d+) of \1", text) for text in counts)
        page.evaluate("dispatchEvent(new Event('afterprint'))")
        page.emulate_media(media="screen")
        page.set_viewport_size(size)


def test_names_are_told_apart(page):
    labels = page.locator("#figure-divergences_1 .role-axis-label text").all_text_contents()
    assert len(set(labels)) == len(rows(page, "spaces"))
    if page.name == "layers":
        assert all(re.search(r"(base|large).*layer\d", label) for label in labels)
        lines = page.locator("#figure-scores_along_tag_1 .role-legend-label").all_text_contents()
        assert len(set(lines)) == len(lines) == 2


def test_dark_means_alike_in_every_heatmap(page):
    maps = page.locator("#figure-divergences_1 .mark-rect.role-mark").evaluate_all(
        "all => all.map(map => [...map.children].map(c => [c.ariaLabel, c.getAttribute('fill')]))"
    )
    titles = page.locator("#figure-divergences_1 .role-title-text").all_text_contents()
    assert len(maps) == len(titles) > 0
    for title, marks in zip(titles, maps, strict=True):
        label, _ = min(marks, key=lambda mark: sum(map(int, re.findall(r"\d+", mark[1]))))
        values = rows(page, "pairs")[title]
        alike = values.max() if title.startswith(("cka", "rsa")) else values.min()
        darkest = re.search(r"value: ([^;]+)", label)[1].replace("\N{MINUS SIGN}", "-")
        assert float(darkest) == pytest.approx(alike, abs=0.01 * np.ptp(values) + 1e-4)


def test_names_stay_text(page, hostile):
    assert page.evaluate("window.hacked") is None
    assert page.locator("img").count() == 0
    if page.name == "study":
        page.locator("#figure-dimension .role-mark path").first.hover()
        assert hostile[0] in page.inner_text("#vg-tooltip-element")
        assert set(hostile) <= set(page.locator("td").all_text_contents())
        assert hostile[3] in page.text_content("#figure-dimension svg")


@pytest.mark.parametrize(
    ("count", "kind", "jobs", "expected"),
    [
        (1, "distance", ["flow", "dimension"], {"graphs", "distance_matrices", "map"}),
        (21, "vectors", ["cka", "curvature"], {"divergences_1", "mean_curvature"}),
    ],
)
def test_other_shapes_of_study(browser, tmp_path, count, kind, jobs, expected):
    arrays = np.random.default_rng(0).normal(size=(count, 30, 4))
    sources = [x if kind == "vectors" else squareform(pdist(x)) for x in arrays]
    embedgeom.run({f"s{i}": x for i, x in enumerate(sources)}, out=tmp_path, kind=kind, jobs=jobs)
    assert drawn(opened(browser, tmp_path)) >= expected


def test_the_output_of_correlate(browser, data, tmp_path):
    succeeds(f"correlate {data}/paper1_results/pairs.csv --out {tmp_path}")
    succeeds(f"report {tmp_path}")
    page = opened(browser, tmp_path)
    assert "correlations_1" in drawn(page)
    said = page.inner_text("#predicts")
    assert re.search(r"eer \(voxceleb1\).* cka \(rho -0.87", said)
    assert "can do worse than the mean (R² -3.91 or 0.58)" in said


def test_communities_of_images_show_samples(browser, tmp_path):
    (folder := tmp_path / "pictures").mkdir()
    rng = np.random.default_rng(0)
    looks = rng.integers(200, size=(2, 16, 16))
    for number in range(50):
        pixels = looks[number % 2] + rng.integers(50, size=(16, 16))
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
    space = {"name": "pixels", "source": str(folder), "encoder": "pixels"}
    study = embedgeom.Study(space=[space], jobs=["flow"], sketch={"images": True})
    embedgeom.run(study, out=tmp_path / "out")
    page = opened(browser, tmp_path / "out")
    shown = [
        {int(image.get_attribute("alt").removesuffix(".png")) % 2 for image in each.all()}
        for each in (figure.locator("img") for figure in page.locator(".gallery figure").all())
    ]
    assert sorted(map(sorted, shown)) == [[0], [1]]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
