"""The planner: asks every job for its steps, for every space, pair and variant. Runs nothing."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, NamedTuple

from embedgeom.ingest.identity.pairs import pair_lines
from embedgeom.jobs import registry
from embedgeom.jobs.job import Findings, Job, Row
from embedgeom.jobs.spaces import Dataset, Pair, Space
from embedgeom.jobs.steps import NotApplicable, Note, Step
from embedgeom.planning.measurements import read_setting_files
from embedgeom.planning.pairing import choose_pairs
from embedgeom.planning.prepare import Input, make_space
from embedgeom.planning.shared_units import Matcher, Member
from embedgeom.planning.step_graph import StepGraph
from embedgeom.planning.trials import read_trials
from embedgeom.schemas.study import Study
from embedgeom.schemas.tables import DEFAULT_VARIANT
from embedgeom.study.loading import Variant, variants


class Subject(NamedTuple):
    """What a job is asked about: one space, a pair or, with no spaces, a dataset or the study."""

    dataset: str | None
    spaces: tuple[str, ...]
    variant: str

    @property
    def keys(self) -> dict[str, Any]:
        names = ("space",) if len(self.spaces) == 1 else ("space_a", "space_b")
        spaces = dict(zip(names, self.spaces, strict=False))
        return {"dataset": self.dataset, **spaces, "variant": self.variant}


class Target(NamedTuple):
    job: str
    subject: Subject
    step: Step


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

    def ask(self, job: str, subject: Subject, make_step: Callable[[], Step | None]) -> None:
        try:
            root = make_step()
        except NotApplicable as reason:
            self.notes.append((job, subject, reason.note))
            return
        if root is None:
            return
        self.targets.append(Target(job, subject, root))
        for step in self.graph.add(root, f"{subject.dataset} {subject.variant}"):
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
        made = []
        for a, b in pairs:
            names = (spaces[a].name, spaces[b].name)
            subject = Subject(study.space[a].dataset, names, variant.name)
            members = (Member(spaces[at], inputs[at].source) for at in (a, b))
            made.append(_plan_pair(plan, subject, next(members), next(members), matcher))
        _plan_datasets(plan, variant.name, spaces, made)
    # A rehearsal on rows with no results, so that a bad setting is refused before any work.
    rows = [
        (len(subject.spaces), {**subject.keys, **cells}) for subject, cells in plan.cells.items()
    ]
    Plan(study, plan.jobs, every_variant, files).ask_study_jobs(
        [row for size, row in rows if size == 1], [row for size, row in rows if size == 2]
    )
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


def _ask_unless_too_large(
    plan: Plan, job: Job, subject: Subject, spaces: Sequence[Space], make_step: Callable[[], Step]
) -> None:
    n = min(space.n for space in spaces)
    for size, most, what in (
        (n, job.max_rows, "rows"),
        (min(n, max(space.width or 0 for space in spaces)), job.max_rank, "rows and columns"),
        (plan.n_pairs, job.max_pairs, "pairs"),
    ):
        if plan.study.jobs is None and most is not None and size > most:
            message = f"Above {most:,} {what}, {job.name} runs only when named in `jobs`."
            plan.notes.append((job.name, subject, Note("not_by_default", message)))
            return
    plan.ask(job.name, subject, make_step)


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
        if job.space is not None:
            _ask_unless_too_large(plan, job, subject, [space], partial(job.space, space))


def _plan_pair(
    plan: Plan, subject: Subject, first: Member, second: Member, matcher: Matcher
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
    for job in plan.jobs_in(subject.variant):
        if job.pair is not None:
            _ask_unless_too_large(plan, job, subject, [a, b], partial(job.pair, pair))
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
