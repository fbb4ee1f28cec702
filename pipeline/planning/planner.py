"""The planner: asks every job for its steps, for every space, pair and variant. Runs nothing."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

from embedgeom.ingest.identity.pairs import pair_lines
from embedgeom.jobs import registry
from embedgeom.jobs.batches import Call
from embedgeom.jobs.job import Findings, Job, Row
from embedgeom.jobs.spaces import Dataset, Pair, Space
from embedgeom.jobs.steps import NotApplicable, Note, Step, StepKind
from embedgeom.planning.batches import Batch, BatchBuilder
from embedgeom.planning.measurements import read_setting_files
from embedgeom.planning.pairing import choose_pairs
from embedgeom.planning.prepare import Input, make_space
from embedgeom.planning.shared_units import Matcher, Member
from embedgeom.planning.step_graph import StepGraph
from embedgeom.planning.trials import read_trials
from embedgeom.schemas.study import Study
from embedgeom.schemas.tables import DEFAULT_VARIANT
from embedgeom.study.loading import Variant, variants

# `plan` and `run.json` give a batch of more pairs than this a line for each way that they went.
_MOST_PAIRS_LISTED = 1000


class Subject(NamedTuple):
    """What a job is asked about: one space, a pair or, with no spaces, a dataset or the study."""

    dataset: str | None
    spaces: tuple[str, ...]
    variant: str

    @property
    def scope(self) -> str:
        return f"{self.dataset} {self.variant}"

    @property
    def keys(self) -> dict[str, Any]:
        dataset, spaces, variant = self
        if len(spaces) == 2:
            a, b = spaces
            return {"dataset": dataset, "space_a": a, "space_b": b, "variant": variant}
        return {"dataset": dataset, **({"space": spaces[0]} if spaces else {}), "variant": variant}


class Target(NamedTuple):
    job: str
    subject: Subject
    step: Step


@dataclass
class BatchTarget:
    """The pairs that one batched function measures."""

    job: str
    builder: BatchBuilder
    subjects: list[Subject] = field(default_factory=list)
    calls: list[int] = field(default_factory=list)
    """Each subject's position in the batch."""

    @cached_property
    def step(self) -> Batch:
        return self.builder.build()

    def lines(self, states: Sequence[Any]) -> Iterator[tuple[Subject, list[int]]]:
        """The calls to report together, given each one's state. A shared call is listed once."""
        is_long = len(self.calls) > _MOST_PAIRS_LISTED
        firsts: dict[Any, str] = {}
        lines: dict[Any, list[int]] = {}
        for (dataset, spaces, variant), call in zip(self.subjects, self.calls, strict=True):
            if firsts.setdefault((dataset, spaces, call), variant) == variant:
                line = dataset, () if is_long else spaces, variant, states[call]
                lines.setdefault(line, []).append(call)
        return ((Subject(*line[:3]), calls) for line, calls in lines.items())


@dataclass
class Plan:
    study: Study
    jobs: Sequence[Job]
    variants: Sequence[Variant]
    files: Mapping[str, Sequence[Row]]
    """The rows of each table that a setting names."""
    n_pairs: int = 0
    graph: StepGraph = field(default_factory=StepGraph)
    targets: list[Target] = field(default_factory=list)
    batches: dict[tuple[str, StepKind], BatchTarget] = field(default_factory=dict)
    cells: dict[Subject, dict[str, Any]] = field(default_factory=dict)
    """What is known of each row of `spaces` and `pairs` before any job runs."""
    spaces: dict[Subject, Space] = field(default_factory=dict)
    units: dict[Subject, Space] = field(default_factory=dict)
    """Each pair's first space, cut to the units, if a job has asked for them."""
    notes: list[tuple[str, Subject, Note]] = field(default_factory=list)
    steps: dict[tuple[str, Subject], list[str]] = field(default_factory=dict)
    """The keys of each job's steps. Shared work stands under the first variant that needs it."""
    sources: list[str] = field(default_factory=list)
    """A line a space, of how it was read."""
    matches: list[tuple[tuple[str, ...], str]] = field(default_factory=list)
    _listed: set[tuple[str, str | None, tuple[str, ...]]] = field(default_factory=set)

    @property
    def decisions(self) -> list[str]:
        """What was taken as each space's values, ids and labels, and how pairs are matched."""
        return [*self.sources, *pair_lines(self.matches)]

    def jobs_in(self, variant: str) -> list[Job]:
        return [job for job in self.jobs if job.is_swept or variant == DEFAULT_VARIANT]

    def ask(self, job: str, subject: Subject, make_step: Callable[[], Step | Call | None]) -> None:
        try:
            root = make_step()
        except NotApplicable as reason:
            self.notes.append((job, subject, reason.note))
            return
        if isinstance(root, Call):
            self._add_call(job, subject, root)
        elif root is not None:
            self.targets.append(Target(job, subject, root))
            self._list(subject, self.graph.add(root, subject.scope))

    def _add_call(self, job: str, subject: Subject, call: Call) -> None:
        if (target := self.batches.get((job, call.kind))) is None:
            target = self.batches[job, call.kind] = BatchTarget(job, BatchBuilder(call.kind))
        target.subjects.append(subject)
        target.calls.append(target.builder.add(call))
        for value in call.arguments:
            if isinstance(value, Step) and value not in self.graph:
                self._list(subject, self.graph.include(value, subject.scope))

    def _list(self, subject: Subject, steps: Iterable[Step]) -> None:
        for step in steps:
            if (listing := (step.key, subject.dataset, step.spaces)) not in self._listed:
                self._listed.add(listing)
                owner = subject._replace(spaces=step.spaces)
                self.steps.setdefault((step.kind.job, owner), []).append(step.key)

    def ask_study_jobs(self, spaces: Sequence[Row], pairs: Sequence[Row]) -> None:
        """Add the steps that look at finished rows of `spaces` and `pairs`."""
        measures = {name: registry.measures(name) for name in ("spaces", "pairs")}
        default = None
        for variant in self.variants:
            own = (
                [row for row in rows if row["variant"] == variant.name] for rows in (spaces, pairs)
            )
            findings = Findings(next(own), next(own), variant.config, measures, self.files, default)
            default = default or findings
            for job in self.jobs_in(variant.name):
                if job.study is not None:
                    self.ask(
                        job.name, Subject(None, (), variant.name), partial(job.study, findings)
                    )


def make_plan(study: Study, inputs: Sequence[Input]) -> Plan:
    every_variant = variants(study)
    files = read_setting_files([variant.config for variant in every_variant])
    plan = Plan(study, _choose_jobs(study, every_variant), every_variant, files)
    plan.sources = [
        f"{spec.name}: {each.source.summary}"
        for spec, each in zip(study.space, inputs, strict=True)
    ]
    pairs = choose_pairs(study, [each.source.kind == "graph" for each in inputs])
    trials = cache(read_trials)
    plan.n_pairs = len(pairs)
    prepared: dict[tuple[int, str], Space] = {}
    for variant in every_variant:
        spaces = []
        for position, each in enumerate(inputs):
            spec = variant.spec(position)
            if (recipe := (position, spec.normalize)) not in prepared:
                prepared[recipe] = make_space(spec, each.source, each.scan, variant.config, trials)
            tolerance = spec.duplicate_tolerance
            space = replace(prepared[recipe], config=variant.config, duplicate_tolerance=tolerance)
            spaces.append(space)
            subject = Subject(spec.dataset, (spec.name,), variant.name)
            _plan_space(plan, subject, space, {"modality": spec.modality, **spec.tags})
        matcher = Matcher(variant.study.match)
        members = [Member(space, each.source) for space, each in zip(spaces, inputs, strict=True)]
        jobs = [job for job in plan.jobs_in(variant.name) if job.pair is not None]
        made = []
        for a, b in pairs:
            subject = Subject(
                study.space[a].dataset, (spaces[a].name, spaces[b].name), variant.name
            )
            made.append(_plan_pair(plan, jobs, subject, members[a], members[b], matcher))
        _plan_datasets(plan, variant.name, spaces, made)
    for target in plan.batches.values():
        plan.graph.add(target.step)
    if any(job.study is not None for job in plan.jobs):
        # A rehearsal on rows with no results, so that a bad setting is refused before any work.
        spaces_and_pairs = (
            [
                subject.keys | known
                for subject, known in plan.cells.items()
                if len(subject.spaces) == n
            ]
            for n in (1, 2)
        )
        Plan(study, plan.jobs, every_variant, files).ask_study_jobs(*spaces_and_pairs)
    return plan


def _choose_jobs(study: Study, every_variant: Sequence[Variant]) -> list[Job]:
    if study.jobs is None:
        return list(registry.jobs().values())
    owners = registry.measures("spaces") | registry.measures("pairs")
    columns = {
        column
        for job in registry.with_needs(study.jobs)
        for variant in every_variant
        for column in job.reads(variant.config.settings[job.name])
    }
    named = registry.with_needs([*study.jobs, *(owners[name] for name in columns & owners.keys())])
    leaders = {job.name for job in named} | ({"sweep"} if study.sweep else set())
    followers = [job for job in registry.jobs().values() if leaders.intersection(job.follows)]
    return registry.with_needs(job.name for job in [*named, *followers])


def _is_left_out(plan: Plan, job: Job, subject: Subject, *spaces: Space) -> bool:
    """Whether the work is too large to do unasked, which then leaves a note."""
    if plan.study.jobs is not None or not (job.max_rows or job.max_rank or job.max_pairs):
        return False
    n = min(space.n for space in spaces)
    for size, most, what in (
        (n, job.max_rows, "rows"),
        (min(n, max(space.width or 0 for space in spaces)), job.max_rank, "rows and columns"),
        (plan.n_pairs, job.max_pairs, "pairs"),
    ):
        if most is not None and size > most:
            message = f"Above {most:,} {what}, {job.name} runs only when named in `jobs`."
            plan.notes.append((job.name, subject, Note("not_by_default", message)))
            return True
    return False


def _plan_space(plan: Plan, subject: Subject, space: Space, cells: Mapping[str, Any]) -> None:
    plan.spaces[subject] = space
    plan.cells[subject] = {
        **cells,
        "n_items": space.n,
        "n_dropped": space.n_dropped,
        "n_labels": space.labels and len(space.labels.names),
        "n_unlabelled": space.labels and int((space.labels.codes < 0).sum()),
        "width": space.width,
    }
    if space.n_dropped:
        message = f"Left out {space.n_dropped} rows that hold NaN or infinity, or are all zero."
        plan.notes.append(("prepare", subject, Note("rows_dropped", message)))
    for job in plan.jobs_in(subject.variant):
        if job.space is not None and not _is_left_out(plan, job, subject, space):
            plan.ask(job.name, subject, partial(job.space, space))


def _plan_pair(
    plan: Plan,
    jobs: Sequence[Job],
    subject: Subject,
    first: Member,
    second: Member,
    matcher: Matcher,
) -> Pair:
    a, b = first.space, second.space
    cells = plan.cells[subject] = {}

    def cut() -> tuple[Space, Space]:
        match = matcher(first, second)
        plan.units[subject] = match.a
        cells.update(matched_on=match.basis.unit, n_units=match.a.n)
        if subject.variant == DEFAULT_VARIANT:
            plan.matches.append((subject.spaces, f"{match.basis} ({match.a.n:,} units)"))
        plan.notes += [("match", subject, note) for note in match.notes]
        return match.a, match.b

    pair = Pair(a, b, cut)
    for job in jobs:
        if job.pair is not None and not _is_left_out(plan, job, subject, a, b):
            plan.ask(job.name, subject, partial(job.pair, pair))
    return pair


def _plan_datasets(
    plan: Plan, variant: str, spaces: Sequence[Space], pairs: Sequence[Pair]
) -> None:
    dataset_of = {space: spec.dataset for space, spec in zip(spaces, plan.study.space, strict=True)}
    for name in dict.fromkeys(dataset_of.values()):
        dataset = Dataset(
            [space for space in spaces if dataset_of[space] == name],
            [pair for pair in pairs if dataset_of[pair.whole_a] == name],
            [space.name for space in spaces],
            is_named=plan.study.jobs is not None,
        )
        for job in plan.jobs_in(variant):
            if job.dataset is not None:
                plan.ask(job.name, Subject(name, (), variant), partial(job.dataset, dataset))
