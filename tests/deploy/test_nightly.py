"""The documented nightly job, night after night."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from support.shell import call
from support.source import ROOT
from support.vectors import clustered, rotated, unit

# The script's commands run in this process, which spares starting Python for each.
RELAY = 'embedgeom() { echo "${*@Q}" >&"$ASK"; read -r status; return "$status"; }; . "$0" "$@"'

GOOD = unit(clustered(40, 10, 24)[0] + 0.1)
RNG = np.random.default_rng(0)


def swapped(vectors):
    order = np.arange(len(vectors))
    order[::50] = np.roll(order[::50], 1)
    return vectors[order]


FAULTS = {
    "collapsed": lambda x: x[0] + 1e-3 * x,
    "rotated": rotated,
    "shifted": lambda x: x + 0.02,
    "swapped": swapped,
}


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "deploy/nightly", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    Path("export").mkdir()


def script(*arguments):
    """The script's exit status, and what its commands printed."""
    asked, ask = os.pipe()
    line = ["bash", "-c", RELAY, ROOT / "deploy/nightly.sh", *arguments]
    env, printed = os.environ | {"ASK": str(ask)}, ""
    with subprocess.Popen(line, stdin=subprocess.PIPE, pass_fds=[ask], env=env, text=True) as bash:
        os.close(ask)
        with open(asked) as commands:
            for command in commands:
                finished = call(command)
                printed += finished.out
                print(finished.status, file=bash.stdin, flush=True)
    return bash.returncode, printed


def night(vectors):
    """An export in a new order, with the rounding of another run."""
    vectors = (vectors + 1e-6 * RNG.normal(size=vectors.shape)).astype(np.float32)
    table = pd.DataFrame({"item": [f"doc{i}" for i in range(len(vectors))], "v": list(vectors)})
    table.sample(frac=1, random_state=RNG).to_parquet("export/embeddings.parquet", index=False)
    return script("export")


def test_each_fault_fails_every_night_until_it_is_accepted():
    assert night(GOOD[:390])[0] == 0
    assert night(GOOD)[0] == 0
    baseline = Path("baseline").resolve()
    for name, fault in FAULTS.items():
        for _ in range(2):
            status, printed = night(fault(GOOD))
            assert (status, "FAILED pairs." in printed) == (1, True), name
            assert Path("baseline").resolve() == baseline
    assert (
        "8 of 400 items changed far more than the rest" in Path("results/report.html").read_text()
    )
    assert len(list(Path("nights").iterdir())) == 2

    assert script("--accept")[0] == 0
    assert night(swapped(GOOD))[0] == 0
    assert night(GOOD)[0] == 1


def test_a_first_night_that_cannot_run_leaves_no_baseline():
    assert script("--accept")[0] == script("nowhere")[0] == 2
    assert night(np.where(GOOD > 0.8, np.nan, GOOD))[0] == 2
    assert night(GOOD)[0] == 0


def test_the_manual_shows_the_files_that_are_shipped():
    page = (ROOT / "docs/schedules.md").read_text()
    assert all(Path(name).read_text() in page for name in ("study.toml", "checks.txt"))
