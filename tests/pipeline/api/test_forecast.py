"""What `plan`'s estimates rest on. benchmarks/forecast.py compares them with real runs."""

import numpy as np
import pytest

import embedgeom
from embedgeom.api import estimates
from embedgeom.api.forecast import forecast
from embedgeom.execution import calibration, engine
from embedgeom.execution.calibration import Speeds
from embedgeom.execution.cluster import Hardware
from embedgeom.execution.worker import Report
from embedgeom.study.loading import load_study
from support.studies import vectors

MEASURE = calibration.speeds.__wrapped__


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    def set_speed(flops):
        for module in (calibration, estimates):
            monkeypatch.setattr(module, "speeds", lambda: Speeds(flops, flops))

    monkeypatch.setattr("embedgeom.api.runner.write_report", lambda *_: None)
    set_speed(5e10)
    return set_speed


def plan(source, jobs, workers=None, **changes):
    study = load_study({"a": source}, {"jobs": jobs, **changes})
    return forecast(study, Hardware("cpu", workers))


def seconds_of(planned, job):
    return sum(step["seconds"] for step in planned.steps if step["job"] == job)


def unwritten(folder, n, width):
    """A file of zeros that takes no room, and is too large for `plan` to read."""
    np.lib.format.open_memmap(path := folder / f"{n}.npy", "w+", np.float32, (n, width))
    return path


def test_a_busy_moment_does_not_mislead_later_plans(monkeypatch):
    times = iter([2, 2, 1, 1])
    monkeypatch.setattr(calibration, "_quickest", lambda work: next(times))
    busy, idle = MEASURE(), MEASURE()
    assert idle == (2 * busy.dense, 2 * busy.scalar)


def test_a_machine_half_as_fast_takes_twice_as_long(machine):
    quick = plan(vectors(1), ["dimension"]).seconds
    machine(2.5e10)
    assert plan(vectors(1), ["dimension"]).seconds == pytest.approx(2 * quick)


def test_earlier_runs_correct_the_estimate_of_their_own_kind_of_step(tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "_report_of", lambda done: Report(done.result().result, 50.0))
    before = plan(vectors(2), ["neighbors", "health"], out=str(tmp_path))
    ran = embedgeom.run({"a": vectors(1)}, jobs=["neighbors"], out=tmp_path).manifest["steps"]
    after = plan(vectors(2), ["neighbors", "health"], out=str(tmp_path))
    took = sum(step["seconds"] for step in ran if step["job"] == "prepare")
    assert seconds_of(before, "prepare") < 1
    assert seconds_of(after, "prepare") == pytest.approx(took, rel=0.02)
    assert seconds_of(after, "health") == seconds_of(before, "health")


def test_it_says_when_the_approximate_search_would_save_hours(tmp_path):
    large = unwritten(tmp_path, 8_000_000, 64)
    exact = plan(large, ["neighbors"])
    approximate = plan(large, ["neighbors"], **{"neighbors.method": "approximate"})
    (advice,) = exact.advice
    assert f"about {(exact.seconds - approximate.seconds) / 3600:.0f} h less" in advice
    assert not approximate.advice
    assert not plan(unwritten(tmp_path, 300_000, 64), ["neighbors"]).advice


def test_a_grown_space_is_priced_by_its_new_rows(tmp_path, machine):
    embedgeom.run({"a": vectors(1)}, jobs=["neighbors"], out=tmp_path)
    (tmp_path / "store.zarr/latest/timings.json.gz").unlink()
    machine(1e6)
    grown, afresh = (
        seconds_of(plan(vectors(1, 612), ["neighbors"], **options), "neighbors")
        for options in ({"out": str(tmp_path)}, {})
    )
    assert grown < afresh
