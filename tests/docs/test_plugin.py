"""The example plug-in, built and installed, adds an encoder, a reader and a job."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.stats import skew

import embedgeom
from support.source import ROOT
from support.vectors import brute_force, unit

STUDY = """
jobs = ["hubness"]
hubness = { k = 3 }
space = [
    { name = "read", source = "rows.fvecs" },
    { name = "encoded", source = "texts", encoder = "letters" },
]
"""


def test_all_three_work_in_one_study(tmp_path):
    source = shutil.copytree(ROOT / "examples/plugin", tmp_path / "plugin")
    install = "-m pip install --quiet --no-index --no-build-isolation --target site"
    subprocess.run([sys.executable, *install.split(), source], cwd=tmp_path, check=True)

    counts = np.random.default_rng(0).integers(1, 30, size=(40, 26))
    (tmp_path / "texts").mkdir()
    for number, row in enumerate(counts):
        text = " ".join(chr(ord("a") + letter) * times for letter, times in enumerate(row))
        (tmp_path / f"texts/{number:02}.txt").write_text(text)
    words = np.insert(counts.astype("<f4").view("<i4"), 0, 26, axis=1)
    words.tofile(tmp_path / "rows.fvecs")
    (tmp_path / "study.toml").write_text(STUDY)
    subprocess.run(
        [sys.executable, "-m", "embedgeom", "run", "study.toml"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(tmp_path / "site")},
        check=True,
    )

    listed = np.bincount(brute_force(unit(counts), 3)[1].ravel(), minlength=40)
    spaces = embedgeom.open_results(tmp_path / "results").table("spaces")
    assert spaces.hubness.tolist() == pytest.approx([skew(listed)] * 2)
    points = pd.read_parquet(tmp_path / "results/points.parquet")
    assert points.query("space == 'encoded'").listed.tolist() == listed.tolist()


def test_the_manual_quotes_the_job_as_it_is():
    job = (ROOT / "examples/plugin/embedgeom_example/hubness.py").read_text()
    assert job[job.index("class HubnessSettings") :] in (ROOT / "docs/extending.md").read_text()
