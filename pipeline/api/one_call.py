"""Running one job on arrays in memory: the same steps as in a study, with nothing written."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from embedgeom.api.keywords import STUDY_KEYWORDS, Call
from embedgeom.execution import cluster
from embedgeom.execution.engine import Engine
from embedgeom.execution.pool import Inline
from embedgeom.execution.worker import Failure, ShardContext, Skipped
from embedgeom.ingest import open_sources
from embedgeom.ingest.formats.memory import is_instance
from embedgeom.ingest.source import Source
from embedgeom.jobs import batches, registry
from embedgeom.jobs.job import Outcome
from embedgeom.jobs.spaces import Pair, Space
from embedgeom.jobs.steps import NotApplicable, Step
from embedgeom.planning.prepare import make_space, scan
from embedgeom.planning.shared_units import Matcher, Member
from embedgeom.planning.step_graph import StepGraph
from embedgeom.schemas.errors import InputError, suggestion
from embedgeom.schemas.records import Array
from embedgeom.schemas.space import SpaceSpec
from embedgeom.schemas.study import Study
from embedgeom.storage.store import MemoryStore
from embedgeom.study.loading import check_single, load_study, variants

if TYPE_CHECKING:
    import pandas as pd

_SPACE_OPTIONS = {"labels", *SpaceSpec.model_fields} - {"source"}

# Fewer values are checked sooner than a thread starts.
_SHARED_VALUES = 2**21


class MeasureWarning(UserWarning):
    """What a study would put in its `notes`."""


@dataclass(frozen=True)
class Measurement:
    """What a job found. Its cells of `spaces` or `pairs` read as attributes: `result.id_mle`."""

    values: Mapping[str, Any]
    tables: Mapping[str, "pd.DataFrame"]
    """Its rows of other tables, such as `points`. They read as attributes too."""
    arrays: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """What has no place in a table, such as `coupling`. So do these."""

    def __getattr__(self, name: str) -> Any:
        # Through __dict__, which is still empty while unpickling.
        found = {key: value for part in self.__dict__.values() for key, value in part.items()}
        if name not in found:
            raise AttributeError(f"{name!r} is not among {list(found)}")
        return found[name]

    def __repr__(self) -> str:
        cells = [
            f"{name}={value:.6g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in self.values.items()
        ]
        tables = [f"{name}=<{len(table)} rows>" for name, table in self.tables.items()]
        arrays = [f"{name}=<{' x '.join(map(str, a.shape))}>" for name, a in self.arrays.items()]
        return f"Measurement({', '.join(cells + tables + arrays)})"


@dataclass(frozen=True)
class Session:
    engine: Engine
    spaces: Sequence[Space] = ()
    sources: Sequence[Source] = ()
    match: str = "auto"

    @cached_property
    def pair(self) -> Pair:
        return self.pair_with(1)

    def pair_with(self, other: int) -> Pair:
        """The first space and another."""

        def cut() -> tuple[Space, Space]:
            match = Matcher(self.match)(*members)
            for note in match.notes:
                warnings.warn(note.message, MeasureWarning, stacklevel=1)
            return match.a, match.b

        members = [Member(self.spaces[at], self.sources[at]) for at in (0, other)]
        return Pair(self.spaces[0], self.spaces[other], cut)

    def compute(self, make_step: Callable[[], Step | batches.Call]) -> Any:
        """A step's result. Where a study would leave a null and a note, this raises."""
        graph = StepGraph()
        try:
            graph.add(root := batches.as_step(make_step()))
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
    unnamed = settings.pop("unnamed_values", None)
    device, memory = (settings.pop(key, getattr(Call(), key)) for key in ("device", "memory"))
    hardware = cluster.Hardware(device, memory=memory, in_process=True)
    check_single(*sources.values())
    study = _study(job, sources, settings)
    variant = variants(study)[0]
    opened = open_sources(study.space, unnamed)
    given = _one_a_source("labels", settings.get("labels"), len(opened))
    for source, labels in zip(opened, given, strict=True):
        _check_index(labels, source)
    with bare_session(hardware, study.chunk_rows) as bare:
        is_small = sum(math.prod(source.rows.shape) for source in opened) < _SHARED_VALUES
        scans = scan(opened, Inline() if is_small else bare.engine.workers.executor, hashed=False)
        made = [
            make_space(spec, source, found, variant.config)
            for spec, source, found in zip(study.space, opened, scans, strict=True)
        ]
        yield Session(bare.engine, made, opened, study.match)


def _study(job: str, sources: Mapping[str, Any], options: Mapping[str, Any]) -> Study:
    """Each option in its place: with a space, with the study, or among the job's settings."""
    spaces = [{"name": name, "source": source} for name, source in sources.items()]
    own: dict[str, Any] = {}
    general: dict[str, Any] = {job: own}
    settings = registry.jobs()[job].settings.model_fields
    for key, value in options.items():
        if key in settings:
            own[key] = value
        elif key in _SPACE_OPTIONS:
            for space, each in zip(spaces, _one_a_source(key, value, len(spaces)), strict=True):
                space.update({} if each is None else {key: each})
        elif key in STUDY_KEYWORDS or (key in registry.jobs() and key != job):
            general[key] = value
        elif key in Study.model_fields:
            raise InputError(f"{key!r} is for a whole study. Use embedgeom.run.")
        else:
            hint = suggestion(key, [*settings, *_SPACE_OPTIONS, *STUDY_KEYWORDS])
            raise InputError(f"{job} has no option {key!r}. {hint}")
    for space in spaces:
        if "labels" in space:
            items = space.get("items", [])
            sheets = items if isinstance(items, list) else [items]
            space["items"] = [*sheets, _label_sheet(space.pop("labels"))]
    return load_study({}, {"space": spaces, **general})


def _one_a_source(key: str, value: Any, n_sources: int) -> tuple[Any, ...]:
    if not isinstance(value, tuple) or not value:
        return (value,) * n_sources
    if key == "labels" and not any(map(np.ndim, value)):
        return (value,) * n_sources
    if len(value) != n_sources:
        raise InputError(f"{key} has {len(value)} values for {n_sources} sources. Give one each.")
    return value


def _check_index(labels: Any, source: Source) -> None:
    """`labels` go by position, which the index of a Series may contradict."""
    if not is_instance(labels, "pandas", "Series") or (ids := source.items.ids) is None:
        return
    own, theirs = [str(name) for name in labels.index], ids.to_pylist()
    if own != theirs and set(own) == set(theirs):
        raise InputError(
            f"The index of labels has the ids of {source.origin} in another order. To join on it, "
            'give items=labels.to_frame("label"). To go by position, give labels.to_numpy().'
        )


def _label_sheet(labels: Any) -> "pd.DataFrame":
    import pandas as pd

    if np.ndim(labels) != 1:
        raise InputError(f"labels has shape {np.shape(labels)}. Give one label a row.")
    # NumPy would turn the NaN among a list's strings into the label "nan".
    return pd.DataFrame({"label": labels if isinstance(labels, list) else np.asarray(labels)})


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
        outcome = replace(outcome, notes=job.notes_of(outcome))
        return measurement(outcome, _tables(active, outcome), stacklevel=4)


def measurement(
    outcome: Outcome, large: Mapping[str, "pd.DataFrame"] | None = None, stacklevel: int = 3
) -> Measurement:
    """An outcome for the user, whose notes become warnings."""
    import pandas as pd

    for note in outcome.notes:
        warnings.warn(note.message, MeasureWarning, stacklevel=stacklevel)
    values = {key: v.item() if hasattr(v, "item") else v for key, v in outcome.values.items()}
    tables = {name: pd.DataFrame(list(rows)) for name, rows in outcome.rows.items()}
    return Measurement(values, {**tables, **(large or {})})


def _tables(active: Session, outcome: Outcome) -> dict[str, "pd.DataFrame"]:
    import pandas as pd

    tables = {}
    space = active.pair.a if outcome.changes else active.spaces[0]
    items = space.numbers if space.ids is None else space.ids.to_numpy(zero_copy_only=False)
    for table, key in (("points", "item"), ("changes", "unit")):
        if arrays := getattr(outcome, table):
            columns = {name: active.read(array) for name, array in arrays.items()}
            tables[table] = pd.DataFrame({key: items, **columns}, space.numbers).sort_index()
    if outcome.edges:
        columns = {name: active.read(array) for name, array in outcome.edges.items()}
        ends = {end: items[columns[end]] for end in columns.keys() & {"source", "target"}}
        tables["edges"] = pd.DataFrame(columns | ends)
    return tables
