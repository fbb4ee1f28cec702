"""Correlating a table of measurements, or earlier results, without running their study."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from embedgeom.api.one_call import bare_session
from embedgeom.api.results import Results, open_results
from embedgeom.jobs import registry
from embedgeom.jobs.inference import correlate
from embedgeom.jobs.inference.observations import NAME_COLUMNS, POOLED, names_of
from embedgeom.jobs.job import Findings, Outcome, Row
from embedgeom.planning.measurements import read_measurements, read_setting_files
from embedgeom.planning.planner import Subject
from embedgeom.schemas.errors import InputError
from embedgeom.schemas.tables import DEFAULT_VARIANT
from embedgeom.storage.outages import using_storage
from embedgeom.storage.runs import read_manifest
from embedgeom.storage.urls import redacted, suffix
from embedgeom.study.loading import load_config
from embedgeom.tables import manifest
from embedgeom.tables.collect import Collected, to_arrow
from embedgeom.tables.publish import Publication, publishing

_TABLES = ("correlations", "regressions", "notes")


def correlate_into(source: str, out: str, changes: Mapping[str, Any]) -> Results:
    """Correlate a CSV or Parquet table, or a results folder, and publish to `out`."""
    with publishing(out.rstrip("/") or out, _TABLES) as publication:
        previous = read_manifest(out)
        if previous is not None and previous["command"] != "correlate":
            raise InputError(f"{redacted(out)} holds a study's results. Choose another --out.")
        _correlate(source, changes, publication)
    return open_results(publication.folder)


def _correlate(source: str, changes: Mapping[str, Any], publication: Publication) -> None:
    config = load_config(changes)
    tables, measures = read_rows(source)
    files = read_setting_files([config])
    collected = Collected()
    with bare_session() as session:
        for variant in dict.fromkeys(row["variant"] for rows in tables for row in rows):
            spaces, pairs = ([row for row in rows if row["variant"] == variant] for rows in tables)
            findings = Findings(spaces, pairs, config, measures, files)
            outcome: Outcome = session.compute(partial(correlate.of, findings))
            collected.add("correlate", Subject(None, (), variant), outcome)
    with using_storage(publication.out):
        for name in _TABLES:
            table = to_arrow(name, collected.rows[name])
            publication.write_table(name, table.schema, [table])
        settings = {"source": redacted(source), **manifest.describe_config(config, ["correlate"])}
        header = manifest.header(publication.id, "correlate", _TABLES)
        publication.commit({**header, "settings": settings, "steps": []})


def read_rows(source: str) -> tuple[list[list[Row]], dict[str, dict[str, str]]]:
    """The rows of `spaces` and `pairs`, and the measures in each."""
    measures = {name: registry.measures(name) for name in ("spaces", "pairs")}
    if suffix(source) not in (".csv", ".tsv", ".txt", ".parquet"):
        results = open_results(source)
        return [results.arrow(name).to_pylist() for name in measures], measures
    rows: list[Row] = [
        {**row, "dataset": row.get("dataset") or "default"}
        | {"variant": row.get("variant") or DEFAULT_VARIANT}
        for row in read_measurements(source)
    ]
    _check_rows(rows, redacted(source))
    table = "spaces" if "space" in rows[0] and "space_a" not in rows[0] else "pairs"
    ours = registry.tables()[table].columns
    present = {
        name: measures[table].get(name, name)
        for name in rows[0]
        if name in measures[table] or name not in (*ours, *NAME_COLUMNS)
    }
    measures = {"spaces": {}, "pairs": present if table == "pairs" else {}} | {table: present}
    return [rows if name == table else [] for name in ("spaces", "pairs")], measures


def _check_rows(rows: list[Row], origin: str) -> None:
    seen = set()
    for row in rows:
        if row["dataset"] == POOLED:
            raise InputError(f'{origin}: the dataset name "{POOLED}" is reserved. Choose another.')
        key = (row["dataset"], row["variant"], row.get("matched_on"), names_of(row))
        if key in seen and None not in names_of(row):
            names = " and ".join(map(repr, names_of(row)))
            raise InputError(
                f"{origin} has two rows for {names}. Keep one, or add a dataset column."
            )
        seen.add(key)
