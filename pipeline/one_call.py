"""Running one job on arrays in memory: the same steps as in a study, with nothing written."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from embedgeom import cluster
from embedgeom.engine import Engine
from embedgeom.ingest import open_source
from embedgeom.jobs import registry
from embedgeom.jobs.job import Outcome
from embedgeom.jobs.spaces import Pair, Space
from embedgeom.jobs.steps import NotApplicable, Step
from embedgeom.pairing import Matcher
from embedgeom.prepare import make_space, scan
from embedgeom.schemas.errors import InputError
from embedgeom.schemas.records import Array
from embedgeom.schemas.space import SpaceSpec
from embedgeom.schemas.study import Study
from embedgeom.step_graph import Graph
from embedgeom.store import MemoryStore
from embedgeom.study import load_study, variants
from embedgeom.worker import Failure, ShardContext, Skipped

if TYPE_CHECKING:
    import pandas as pd


class MeasureWarning(UserWarning):
    """What a study would put in its `notes`."""


@dataclass(frozen=True)
class Measurement:
    """What a job found. Its cells of `spaces` or `pairs` read as attributes: `result.id_mle`."""

    values: Mapping[str, Any]
    tables: Mapping[str, "pd.DataFrame"]
    """Its rows of other tables, such as `points`. They read as attributes too."""

    def __getattr__(self, name: str) -> Any:
        for found in (self.__dict__.get("values", {}), self.__dict__.get("tables", {})):
            if name in found:
                return found[name]
        raise AttributeError(f"{name!r} is not among {[*self.__dict__.get('values', ())]}")

    def __repr__(self) -> str:
        cells = [
            f"{name}={value:.6g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in self.values.items()
        ]
        tables = [f"{name}=<{len(table)} rows>" for name, table in self.tables.items()]
        return f"Measurement({', '.join(cells + tables)})"


@dataclass(frozen=True)
class Session:
    engine: Engine
    spaces: Sequence[Space] = ()
    match: str = "auto"

    @property
    def pair(self) -> Pair:
        def cut() -> tuple[Space, Space]:
            match = Matcher(self.match)(*self.spaces)
            for note in match.notes:
                warnings.warn(note.message, MeasureWarning, stacklevel=1)
            return match.a, match.b

        return Pair(self.spaces[0], self.spaces[1], cut)

    def compute(self, make_step: Callable[[], Step]) -> Any:
        """A step's result. Where a study would leave a null and a note, this raises."""
        graph = Graph()
        try:
            graph.add(root := make_step())
        except NotApplicable as reason:
            raise InputError(reason.note.message) from None
        graph.check_memory(graph.nodes, self.engine.workers.resources.memory)
        result = self.engine.run(graph)[root.key]
        if isinstance(result, Skipped):
            raise InputError(result.note.message)
        if isinstance(result, Failure):
            raise RuntimeError(f"{result.message}\n\n{result.trace}")
        return result

    def read(self, array: Array) -> NDArray[Any]:
        return ShardContext(self.engine.store, self.engine.workers.resources, "").read(array)


@contextmanager
def session(job: str, sources: Mapping[str, Any], options: Mapping[str, Any]) -> Iterator[Session]:
    """Spaces from these sources. `options` mixes the job's settings with spaces' and studies'.

    An option for a space, such as `kind`, may be a tuple with one value for each source.
    """
    settings = dict(options)
    hardware = cluster.Hardware(settings.pop("device", "cpu"), memory=settings.pop("memory", None))
    spaces = [{"name": name, "source": source} for name, source in sources.items()]
    if (labels := settings.pop("labels", None)) is not None:
        import pandas as pd

        settings["items"] = pd.DataFrame({"label": np.asarray(labels)})
    for key in SpaceSpec.model_fields.keys() & settings.keys():
        value = settings.pop(key)
        values = value if isinstance(value, tuple) else (value,) * len(spaces)
        for space, each in zip(spaces, values, strict=True):
            space.update({} if each is None else {key: each})
    general = {k: settings.pop(k) for k in {*Study.model_fields, *registry.jobs()} & {*settings}}
    study = load_study({}, {"space": spaces, **general, job: settings})
    variant = variants(study)[0]
    opened = [open_source(spec) for spec in study.space]
    with bare_session(hardware, study.chunk_rows) as bare:
        scans = scan(opened, bare.engine.workers.executor, hashed=False)
        made = [
            make_space(spec, source, found, variant.config)
            for spec, source, found in zip(study.space, opened, scans, strict=True)
        ]
        yield Session(bare.engine, made, study.match)


@contextmanager
def bare_session(
    hardware: cluster.Hardware | None = None, chunk_rows: int | None = None
) -> Iterator[Session]:
    with cluster.start(hardware or cluster.Hardware("cpu")) as workers:
        yield Session(Engine(MemoryStore(), workers, chunk_rows))


def measure(name: str, sources: Mapping[str, Any], options: Mapping[str, Any]) -> Measurement:
    """Run the job `name` on one source, or on a pair."""
    job = registry.jobs()[name]
    plan: Any = job.space if len(sources) == 1 else job.pair
    with session(name, sources, options) as active:
        subject = active.spaces[0] if len(sources) == 1 else active.pair
        outcome: Outcome = active.compute(lambda: plan(subject))
        tables = _tables(active, outcome)
    for note in outcome.notes:
        warnings.warn(note.message, MeasureWarning, stacklevel=3)
    values = {key: v.item() if hasattr(v, "item") else v for key, v in outcome.values.items()}
    return Measurement(values, tables)


def _tables(active: Session, outcome: Outcome) -> dict[str, "pd.DataFrame"]:
    import pandas as pd

    tables = {name: pd.DataFrame(list(rows)) for name, rows in outcome.rows.items()}
    space = active.spaces[0]
    items = space.numbers if space.ids is None else space.ids.to_numpy(zero_copy_only=False)
    if outcome.points:
        columns = {name: active.read(array) for name, array in outcome.points.items()}
        tables["points"] = pd.DataFrame({"item": items, **columns}, space.numbers).sort_index()
    if outcome.edges:
        columns = {name: active.read(array) for name, array in outcome.edges.items()}
        ends = {end: items[columns[end]] for end in columns.keys() & {"source", "target"}}
        tables["edges"] = pd.DataFrame(columns | ends)
    return tables
