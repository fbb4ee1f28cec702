"""What `plan` says of a study that has encoders."""

import pytest

import embedgeom
from embedgeom.api.forecast import forecast
from embedgeom.encoders.encoder import ModelSize
from embedgeom.encoders.models.baselines import Pixels
from embedgeom.execution.cluster import Hardware
from embedgeom.study.loading import load_study
from support.shell import succeeds

STUDY = """
jobs = ["cka"]
space = [
    {{ name = "a", source = "photos", encoder = "pixels", preprocess = {{ size = {} }} }},
    {{ name = "b", source = "photos", encoder = "pixels" }},
]
"""


@pytest.fixture
def study(photos, tmp_path):
    (tmp_path / "study.toml").write_text(STUDY.format(4))
    return tmp_path / "study.toml"


def planned(study):
    return forecast(load_study(study), Hardware())


def to_compute(study):
    steps = planned(study).steps
    return {(s["job"], s["spaces"]): s["why"] for s in steps if s["action"] == "compute"}


def test_a_new_study_is_planned_as_it_then_runs(study):
    printed, steps = succeeds(f"plan {study}").out, to_compute(study)
    assert "12 x 48 vectors" in printed
    assert f"{len(steps)} steps to compute and 0 to reuse" in printed
    assert not (study.parent / "results").exists()
    assert steps.pop(("embed", "a")) == steps.pop(("embed", "b")) == "new: 12 items"
    ran = embedgeom.run(study).manifest["steps"]
    assert steps.keys() == {(step["job"], ", ".join(step["spaces"])) for step in ran}
    assert ("cka", "a, b") in steps


def test_only_what_a_change_reaches_is_planned(study, photos, draw):
    (photos / "ann" / "broken.png").touch()
    study.write_text(STUDY.format(4).replace("encoder", "max_skipped = 0.1, encoder"))
    embedgeom.run(study)
    assert (to_compute(study), planned(study).unread) == ({}, [str(photos)])

    study.write_text(STUDY.format(5))
    steps = to_compute(study)
    assert steps["embed", "a"] == "preprocess changed: 13 items"
    assert {spaces for _, spaces in steps} == {"a", "a, b"}

    draw(photos / "di" / "new.png", 100)
    assert to_compute(study)["embed", "b"] == "source changed: 1 items"


def test_a_models_time_and_memory_count(study, monkeypatch):
    light = planned(study)
    monkeypatch.setattr(Pixels, "size", lambda *_: ModelSize(parameters=1e9))
    heavy = planned(study)
    assert heavy.seconds * heavy.cores > 100 > light.seconds * light.cores
    assert heavy.memory > 4e9 > light.memory
