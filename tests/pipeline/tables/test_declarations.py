"""A plug-in's faults cost only its own values, and its upgrade is never served stale."""

import importlib
import sys

import pytest

import embedgeom
from embedgeom.jobs import registry
from embedgeom.schemas import versions
from support.studies import steps, vectors

SOURCE = """
import numpy as np
from embedgeom.jobs.job import Job, Outcome
from embedgeom.jobs.steps import step
from embedgeom.schemas.tables import SPACE, Table, count, measure

COLUMNS = {{
    "spaces": {{"size": measure("A size.")}},
    "points": {{"place": count("A place.")}},
    "edges": {{"load": measure("A load.")}},
}}

@step("extra", version=1)
def _measure(context, rows, n):
    write = context.write
    return {outcome}

JOB = Job("extra", "An extra.", space=lambda space: _measure(space.rows, space.n), {declared})
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a package with one job where `pip` would, as a new process would find it."""
    (record := tmp_path / "site/extra.dist-info").mkdir(parents=True)
    monkeypatch.syspath_prepend(record.parent)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        sys.modules.pop("extra_job", None)
        importlib.invalidate_caches()
        for cached in (versions.plugins, versions.plugin_versions):
            cached.cache_clear()
        for cached in (registry.jobs, registry._declarations):
            cached.cache_clear()

    def write(outcome, declared="columns=COLUMNS", version="1.0"):
        (record / "entry_points.txt").write_text("[embedgeom.jobs]\nextra = extra_job:JOB\n")
        (record / "METADATA").write_text(f"Name: extra\nVersion: {version}\n")
        source = SOURCE.format(outcome=outcome, declared=declared)
        (record.parent / "extra_job.py").write_text(source)
        forget()

    yield write
    forget()


def run(out=None, jobs=("extra", "graph")):
    return embedgeom.run({"a": vectors(1, 30)}, jobs=jobs, out=out, device="cpu")


@pytest.mark.parametrize(
    ("outcome", "advice"),
    [
        ("{'size': 1}", "returned a dict. Return an Outcome"),
        ("Outcome({'sise': 1})", "does not declare. Did you mean 'size'"),
        ("Outcome({'n_items': 1})", "'n_items' of `spaces`, which it does not declare"),
        ("Outcome({'size': 'large'})", "as float64, and gives 'large'"),
        ("Outcome(rows={'spectra': [{'index': 0}]})", "table 'spectra', which it does not declare"),
        ("Outcome(notes=['Careful.'])", "must be a list of Note"),
        ("Outcome(points={'place': np.arange(n)})", "Give `context.write(values)`"),
        ("Outcome(points={'place': write(np.arange(n - 1))})", "(29,), which must be (30,)"),
        ("Outcome(points={'place': write(np.arange(n) / 2)})", "as int64, and gives an array"),
        ("Outcome(edges={'load': write(np.ones(3))})", "one value for each edge"),
    ],
)
def test_an_undeclared_outcome_fails_its_job_alone(install, outcome, advice):
    install(outcome)
    with pytest.warns(RuntimeWarning, match="needs mending by its author"):
        results = run()
    (failed,) = results.failed
    assert failed["job"] == "extra"
    assert advice in failed["error"]
    assert results.table("spaces").n_items[0] == len(results.table("points")) == 30
    assert results.table("spaces").n_edges[0] == len(results.table("edges"))


@pytest.mark.parametrize(
    ("declared", "advice"),
    [
        ("tables=[Table('spectra', 'Mine.', SPACE, {})]", "already a table named 'spectra'"),
        ("tables=[Table('../mine', 'Mine.', SPACE, {})]", "is not a plain word"),
        ("columns={'spaces': {'id_mle': count('Mine.')}}", "already has a column named 'id_mle'"),
        ("columns={'space': {'size': count('Mine.')}}", "Did you mean 'spaces'"),
    ],
)
def test_a_name_that_is_taken_stays_its_first_owners(install, declared, advice):
    schemas = {name: table.schema() for name, table in registry.tables().items()}
    install("Outcome()", declared)
    with pytest.warns(RuntimeWarning, match=advice):
        results = run()
    assert {name: results.arrow(name).schema for name in results.tables} == schemas


def test_a_mended_job_runs_again_under_the_same_version(install, tmp_path):
    install("Outcome({'sise': n})")
    with pytest.warns(RuntimeWarning):
        run(tmp_path / "out")
    install("Outcome({'size': n}, points={'place': write(np.arange(n) * 1.0)})")
    results = run(tmp_path / "out")
    assert results.table("spaces")["size"][0] == 30
    assert results.table("points").place.tolist() == list(range(30))


def test_an_upgrade_computes_the_plug_ins_steps_again_and_no_others(install, tmp_path):
    for version, size in [("1.0", 1), ("1.1", 2)]:
        outcome = f"Outcome({{'size': {size}}}, points={{'place': write(np.full(n, {size}))}})"
        install(outcome, version=version)
        results = run(tmp_path / "out")
        assert results.table("spaces")["size"][0] == results.table("points").place[0] == size
        assert results.manifest["versions"]["extra"] == version
    assert steps(results, "computed") == {"extra a"}
    assert not steps(run(tmp_path / "out"), "computed")


def test_a_plug_in_that_cannot_be_imported_is_left_out(install):
    install("Outcome()", "needs=__import__('a_missing_package')")
    with pytest.warns(RuntimeWarning, match="extra_job:JOB .* 'a_missing_package'"):
        assert not run(jobs=["graph"]).failed
