"""Every job, and the tables that they fill between them."""

import importlib
import pkgutil
import re
import warnings
from collections.abc import Iterable, Iterator
from functools import cache

from embedgeom.jobs.job import Job
from embedgeom.schemas.errors import InputError, suggestion
from embedgeom.schemas.tables import CORE_TABLES, Table
from embedgeom.schemas.versions import plugins

_FAMILIES = [
    f"embedgeom.jobs.{name}" for name in ("geometry", "graphs", "labels", "pairs", "inference")
]

# The order in which jobs run and their columns stand. Others follow by name, plug-ins last.
_ORDER = (
    *("neighbors", "dimension", "curvature", "compactness", "spectrum", "health"),
    *("verification", "retrieval"),
    *("graph", "ricci", "flow", "features"),
    *("cka", "gw", "matching", "heat", "rsa", "agreement", "mutual_knn", "procrustes"),
    "similarity",
    *("compatibility", "drift", "changes"),
    *("subjects", "contrasts", "uncertainty", "correlate", "stability", "sketch", "projection"),
)


@cache
def jobs() -> dict[str, Job]:
    """The `JOB` of each module in the families, and each `embedgeom.jobs` entry point."""
    modules = [
        importlib.import_module(module.name)
        for family in _FAMILIES
        for module in pkgutil.iter_modules(importlib.import_module(family).__path__, f"{family}.")
    ]
    found: list[Job] = [module.JOB for module in modules if hasattr(module, "JOB")]
    found = [job for some in (found, _added()) for job in sorted(some, key=lambda job: job.name)]
    by_name = {job.name: job for job in found}
    if len(by_name) < len(found):
        twice = next(job.name for job in found if by_name[job.name] is not job)
        raise InputError(f"Two jobs are named {twice!r}. Uninstall the plug-in that adds one.")
    order = [name for name in _ORDER if name in by_name] + list(by_name)
    return {name: by_name[name] for name in order}


def _added() -> Iterator[Job]:
    for entry in (entry for entry in plugins() if entry.group == "embedgeom.jobs"):
        try:
            yield entry.load()
        except Exception as error:
            message = f"The plug-in's job {entry.value} is left out. It failed to load: {error!r}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)


def tables() -> dict[str, Table]:
    return _declarations()[0]


def clashes() -> dict[str, str]:
    """The jobs whose tables and columns are left out, each with the reason."""
    return _declarations()[1]


@cache
def _declarations() -> tuple[dict[str, Table], dict[str, str]]:
    """A name belongs to the first job that declares it."""
    found, reasons = {table.name: table for table in CORE_TABLES}, {}
    for job in jobs().values():
        try:
            found = _with_job(found, job)
        except ValueError as reason:
            reasons[job.name] = str(reason)
    return found, reasons


def _with_job(before: dict[str, Table], job: Job) -> dict[str, Table]:
    found = dict(before)
    for table in job.tables:
        # It becomes a file's name, and some file systems ignore case.
        if not re.fullmatch(r"\w[\w.-]*", table.name):
            raise ValueError(f"The table name {table.name!r} is not a plain word. Rename it.")
        if table.name.lower() in map(str.lower, found):
            raise ValueError(f"There is already a table named {table.name!r}. Rename it.")
        found[table.name] = table
    for name, columns in job.columns.items():
        if name not in found:
            raise ValueError(f"There is no table named {name!r}. {suggestion(name, found)}")
        if taken := sorted(columns.keys() & found[name].columns.keys()):
            raise ValueError(f"`{name}` already has a column named {taken[0]!r}. Rename it.")
        found[name] = found[name].with_columns(columns)
    return found


def measures(table: str) -> dict[str, str]:
    """Each measure in `spaces` or `pairs`, and the job that computes it."""
    return {
        name: job.name
        for job in jobs().values()
        for name, column in job.columns.get(table, {}).items()
        if column.is_measure and job.name not in clashes()
    }


def with_needs(names: Iterable[str]) -> list[Job]:
    """These jobs and all that they need, in the order in which they run."""
    wanted: set[str] = set()
    pending = list(names)
    while pending:
        name = pending.pop()
        if name not in jobs():
            raise InputError(f"There is no job named {name!r}. {suggestion(name, jobs())}")
        wanted.add(name)
        pending += set(jobs()[name].needs) - wanted
    return [job for name, job in jobs().items() if name in wanted]
