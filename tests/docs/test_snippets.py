"""The commands and snippets on the manual's look-up pages, run on files of the names they use."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer
from PIL import Image

import embedgeom
from embedgeom.cli import app
from embedgeom.demo import demo_study
from embedgeom.ingest.contents import Request
from embedgeom.ingest.stored import read_space
from embedgeom.schemas.encoding import Encoding
from embedgeom.study.loading import load_study
from support.encoders import needs
from support.shell import call, succeeds
from support.source import ROOT

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]


def code(page, language):
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    return [text for kind, text in blocks if kind == language]


def shell(block):
    """Run a block in bash, without the lines that install."""
    script = re.sub(r"^pip install.*", "", block, flags=re.M)
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    ran = subprocess.run(["bash", "-ec", script], env=env, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr


def python(block, **names):
    exec(block, names := {"embedgeom": embedgeom, **names})
    return names


def views(count, seed=0):
    rng = np.random.default_rng(seed)
    latent = rng.normal(size=(80, 4))
    mixes = rng.normal(size=(count, 4, 8))
    return [latent @ mix + (1 + at) / 2 * rng.normal(size=(80, 8)) for at, mix in enumerate(mixes)]


def write_study(name, prefix, top):
    lines = [top]
    for at, values in enumerate(views(5, seed=len(prefix))):
        np.save(f"{prefix}{at}.npy", values)
        lines.append(f'[[space]]\nname = "{prefix}{at}"\nsource = "{prefix}{at}.npy"')
    Path(name).write_text("\n".join(lines))


def write_items(name, numbers):
    pd.DataFrame({"item": [f"id{number}" for number in numbers]}).to_csv(name, index=False)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def results():
    write_study("study.toml", "old", 'jobs = ["cka", "dimension", "matching", "correlate"]')
    succeeds("run study.toml")


def test_every_command_in_the_manual_exists_with_those_options():
    commands = typer.main.get_command(app).commands
    text = "".join(block for page in PAGES for block in code(page, "sh")).replace("\\\n", "")
    lines = re.findall(r'\bembedgeom ([a-z]+\b(?:"[^"]*"|[^"#>&\n])*?)(?: 2)?(?=[#>&\n])', text)
    assert len(lines) > 25
    for line in lines:
        name, *arguments = shlex.split(line)
        commands[name].make_context(name, arguments)


@pytest.mark.parametrize("page", PAGES)
def test_every_study_in_the_manual_is_valid(page):
    for block in code(page, "toml"):
        if "project" not in (fields := tomllib.loads(block)):
            spare = "" if "space" in fields else '\n[[space]]\nname = "a"\nsource = "a.npy"'
            Path("study.toml").write_text(block + spare)
            assert load_study("study.toml").space


def test_the_readme():
    for name, values in zip(("clip", "wavlm"), views(2), strict=True):
        np.save(f"{name}.npy", values)
    write_items("items.csv", range(80))
    (commands,) = code("README.md", "sh")
    start = re.search(r"`(embedgeom init .*?)`", (ROOT / "README.md").read_text())[1]
    shell(re.sub(r"embedgeom demo.*", "", commands) + start)
    assert embedgeom.open_results("results").table("pairs").matched_on.tolist() == ["item"]
    assert [space.name for space in load_study("study.toml").space] == ["clip", "wavlm"]
    assert python(*code("README.md", "python"))["indices"].shape == (500, 50)


def test_the_readme_quotes_the_demo():
    results = embedgeom.run(demo_study("out"), jobs=["retrieval", "verification"])
    (quoted,) = code("README.md", "text")
    assert quoted.split() == " ".join(["Which space is best?", *results.findings]).split()


@pytest.mark.usefixtures("results")
def test_the_gates_of_the_schedules_page():
    blocks = code("docs/schedules.md", "sh")
    (check,), (diff,) = ([b for b in blocks if f"embedgeom {c}" in b] for c in ("check", "diff"))
    failing = call(check.removeprefix("embedgeom "))
    assert (failing.status, "cka" in failing.out, "n_items" in failing.out) == (1, True, False)
    shell(diff)
    assert '"event": "finished"' in Path("run.log").read_text()


@pytest.mark.usefixtures("results")
def test_the_report_page():
    write_study("new.toml", "newer", "")
    for block in code("docs/report.md", "sh"):
        shell(block)
    assert list(Path("figures").glob("*.pdf"))
    assert len(python(*code("docs/report.md", "python"))["ranking"].table) == 10


def test_the_inputs_page():
    Path("shards").mkdir()
    first, second, more = views(3)
    np.save("shards/1.npy", first)
    np.save("shards/2.npy", second)
    pd.DataFrame(more).add_prefix("d").to_parquet("more.parquet")
    write_items("faces.csv", range(160))
    write_items("more.csv", range(160, 240))
    shell(*code("docs/inputs.md", "sh"))
    stored = read_space("faces.zarr").rows.read(0, 240)
    np.testing.assert_array_equal(stored, np.vstack([first, second, more]))

    np.ones((3, 128), "<f4").tofile("a.f32")
    read_f32 = python(*code("docs/inputs.md", "python"))["read_f32"]
    assert read_f32(Request("a.f32")).rows.shape == (3, 128)


def test_the_encoder_of_the_encoders_page():
    needs("torch")
    call, plugin = code("docs/encoders.md", "python")
    assert python(call)["last"].shape == (200, 16)
    encoder = python(plugin)["MeanColour"](Encoding(), "image")
    (vectors,) = encoder.encode([Image.new("RGB", (2, 2), (1, 2, 3))])
    assert vectors.tolist() == [[1, 2, 3]]


def test_the_graph_methods_page():
    names = python(*code("docs/methods-graphs.md", "python"), vectors=views(1)[0])
    assert len(names["edges"]) == names["flowed"].number_of_edges()
