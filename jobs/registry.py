"""Every job, and the tables that they fill between them."""

import importlib
import pkgutil
from collections.abc import Iterable
from functools import cache
from importlib.metadata import entry_points

from embedgeom.jobs.job import Job
from embedgeom.schemas.errors import InputError, suggestion
from embedgeom.schemas.tables import CORE_TABLES, Table

_FAMILIES = [
    f"embedgeom.jobs.{name}" for name in ("geometry", "graphs", "labels", "pairs", "inference")
]

# The order in which jobs run and their columns stand. Any other job follows, by name.
_ORDER = (
    *("neighbors", "dimension", "curvature", "compactness", "spectrum"),
    *("graph", "ricci", "flow", "features"),
    *("cka", "gw", "matching", "heat", "rsa", "agreement", "mutual_knn", "procrustes"),
    *("uncertainty", "correlate", "stability", "sketch"),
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
    found += [entry.load() for entry in entry_points(group="embedgeom.jobs")]
    by_name = {job.name: job for job in found}
    if len(by_name) < len(found):
        twice = next(job.name for job in found if by_name[job.name] is not job)
        raise InputError(f"Two jobs are named {twice!r}. Uninstall the plug-in that adds one.")
    order = [name for name in _ORDER if name in by_name] + sorted(by_name.keys() - set(_ORDER))
    return {name: by_name[name] for name in order}


@cache
def tables() -> dict[str, Table]:
    found = {table.name: table for table in CORE_TABLES}
    for job in jobs().values():
        found |= {table.name: table for table in job.tables}
    for job in jobs().values():
        for name, columns in job.columns.items():
            found[name] = found[name].with_columns(columns)
    return found


def measures(table: str) -> dict[str, str]:
    """Each measure in `spaces` or `pairs`, and the job that computes it."""
    return {
        name: job.name
        for job in jobs().values()
        for name, column in job.columns.get(table, {}).items()
        if column.is_measure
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
