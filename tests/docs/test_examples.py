"""The manual's commands and Python, run in order as a reader would."""

import re
from pathlib import Path

import pytest

import embedgeom
from embedgeom.study.loading import load_study
from support.shell import succeeds
from support.source import ROOT

BLOCK = re.compile(r"(.*?)^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def blocks(page):
    """Each block of code: the prose above it, its language and its text."""
    return BLOCK.findall((ROOT / "docs" / page).read_text())


@pytest.mark.parametrize(
    "page",
    [
        "tutorial-layers.md",
        "tutorial-matching.md",
        "tutorial-ricci.md",
        "tutorial-replacing.md",
        "tutorial-subjects.md",
        "python.md",
    ],
)
def test_a_page_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for above, language, code in blocks(page):
        if language == "python":
            exec(compile(code, page, "exec"), names)
        elif language == "sh":
            for line in code.splitlines():
                succeeds(line.removeprefix("embedgeom "))
        else:
            (name,) = re.findall(r"[Ss]ave \w+ as `(.+?)`", above)
            Path(name).write_text(code)
    assert not embedgeom.open_results("results").failed


def test_the_example_study_file_is_valid(tmp_path):
    ((_, _, code),) = blocks("study-file.md")
    (tmp_path / "study.toml").write_text(code)
    assert [space.name for space in load_study(tmp_path / "study.toml").space] == ["clip", "wavlm"]


def test_the_reference_describes_everything_public():
    page = (ROOT / "docs/api.md").read_text()
    assert {*re.findall(r"^### (.*)", page, re.MULTILINE), "__version__"} == {*embedgeom.__all__}
    assert all(getattr(embedgeom, name).__doc__ for name in embedgeom.__all__)
