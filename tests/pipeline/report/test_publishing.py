"""The report and its figures cost no table, replace no file of a user's, and leak no item."""

import errno
import os
import re
from importlib.metadata import PackageNotFoundError
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import embedgeom
from embedgeom.report import libraries, page
from support.shell import call, refused, succeeds
from support.studies import assert_shows_whole, files, vectors

RUN = "run a.npy b.npy --jobs cka --device cpu"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", vectors(1, 30))
    np.save("b.npy", vectors(2, 30))


def a_renderer_that_dies(monkeypatch):
    """As under `ulimit -v`, with a cold cache."""
    Path("vl_convert.py").write_text("import os; os._exit(133)")
    monkeypatch.setenv("PYTHONPATH", os.getcwd())
    monkeypatch.setattr(libraries, "user_cache_path", Path)
    return "renderer ended with status 133"


def no_renderer(monkeypatch):
    def version(name):
        raise PackageNotFoundError(name)

    monkeypatch.setattr(libraries, "version", version)
    return "vl-convert-python is not installed"


@pytest.mark.parametrize("fault", [a_renderer_that_dies, no_renderer])
def test_the_tables_are_published_whatever_the_renderer_does(monkeypatch, fault):
    succeeds(RUN)
    np.save("b.npy", vectors(1, 30))
    cause = fault(monkeypatch)
    finished = call(RUN)
    assert finished.status == 1
    assert cause in finished.err
    assert "a / b has cka_debiased 1." in finished.out
    results = embedgeom.open_results("results")
    assert results.table("pairs").cka[0] == pytest.approx(1)
    assert_shows_whole("results", results)
    assert not Path("results/report.html").exists()


def test_figures_of_read_only_results_with_escape_in_a_name(monkeypatch):
    embedgeom.run({"a\x1b[2J": "a.npy", "b": "b.npy"}, jobs=["dimension"], out="results")
    before, replace = files("results"), os.replace

    def read_only(source, target):
        if "/results/" in target:
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        replace(source, target)

    monkeypatch.setattr(os, "replace", read_only)
    assert "The report stays as it is" in succeeds("report results --figures figures").err
    assert files("results") == before
    texts = ["".join(ElementTree.parse(f).getroot().itertext()) for f in Path().glob("*/*.svg")]
    assert any(r"a\x1b[2J" in text for text in texts)


def test_an_edited_figure_is_never_replaced(monkeypatch):
    drawn = b"<svg/>", b"%PDF startxref 0"
    monkeypatch.setattr(page.renderer, "draw", lambda specs: [drawn] * len(specs))
    succeeds(RUN)
    succeeds(line := "report results --figures figures")
    succeeds(line)
    edited = max(Path("figures").glob("*.svg"))
    edited.write_bytes(edited.read_bytes().replace(b"<svg/>", b"<svg id='mine'/>"))
    before = files("figures")
    assert edited.name in refused(line)
    assert files("figures") == before


def test_images_are_in_the_report_only_when_asked_for():
    Path("faces").mkdir()
    for number, pixels in enumerate(np.random.default_rng(0).integers(256, size=(30, 4, 4))):
        Image.fromarray(pixels.astype(np.uint8)).save(f"faces/{number}.png")
    study = embedgeom.Study(space=[{"name": "a", "source": "faces", "encoder": "pixels"}])
    for settings in ({}, {"sketch.images": True}):
        embedgeom.run(study, jobs=["flow"], out="results", settings=settings, device="cpu")
        report = Path("results/report.html").read_text("utf-8")
        assert ('<img src="data:' in report) == bool(settings)


def test_an_unchanged_rerun_keeps_the_page_and_a_changed_one_does_not(monkeypatch):
    def run():
        succeeds(RUN)
        text = Path("results/report.html").read_text("utf-8")
        assert embedgeom.open_results("results").manifest["id"] in text
        return re.sub(r"(?s)<footer>.*</footer>|</html>.*", "", text)

    first = run()
    with monkeypatch.context() as patched:
        patched.delattr(page, "sections")
        assert run() == run() == first
    np.save("b.npy", vectors(1, 30))
    assert "a / b has cka_debiased 1." in run()
