"""The survey's rows for jobs: as functions, through `run`, and on the command line."""

import shutil
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from common import ROWS_A_LABEL
from scipy.spatial.distance import pdist
from shapes import SHAPES
from survey_rows import Row, launch, no_peers

import embedgeom
from embedgeom.demo import load_views
from embedgeom.jobs import registry

INTERFACES = ("run", "command", "workers")
N_SUBJECTS = 12


def _one(function, **options):
    return lambda x, y, labels: function(x, **options)


def _two(function, **options):
    return lambda x, y, labels: function(x, y, **options)


def _labelled(function):
    return lambda x, y, labels: function(x, labels)


_PAIR_JOBS = (
    *("cka", "gw", "matching", "heat", "rsa", "agreement", "mutual_knn", "procrustes"),
    *("similarity", "compatibility", "drift", "changes"),
)
FUNCTIONS = {
    "neighbors": _one(embedgeom.knn, k=50),
    "neighbors of queries": lambda x, y, labels: embedgeom.knn(x, 50, queries=y[:1000]),
    **{job: _one(getattr(embedgeom, job)) for job in ("dimension", "spectrum", "health")},
    "curvature": _one(embedgeom.curvature),
    "pointwise curvature": _one(embedgeom.curvature, method="pointwise"),
    **{
        job: _labelled(getattr(embedgeom, job))
        for job in ("compactness", "verification", "retrieval")
    },
    "contrasts": lambda x, y, labels: embedgeom.contrasts({"x": x, "y": y}, labels=labels),
    "graph": _one(embedgeom.neighbor_graph),
    "ricci": _one(embedgeom.ollivier_ricci, kind="vectors"),
    "flow": _one(embedgeom.ricci_flow),
    "features": lambda x, y, labels: embedgeom.features(x, items=pd.DataFrame({"f": x[:, 0]})),
    **{job: _two(getattr(embedgeom, job)) for job in _PAIR_JOBS},
    "fit_map": _two(embedgeom.fit_map),
}
# The last two are a flow and little more, so larger inputs would only time that again.
_LARGE_ROWS = {"flow": 6000, "features": None, "agreement": None}
# Jobs with no function, and what a study of one needs beside it.
_STUDIES_ONLY = {
    "uncertainty": {},
    "correlate": {"jobs": ["cka", "correlate"]},
    "stability": {"jobs": ["mutual_knn"], "sweep.mutual_knn.k": [5, 20]},
    "sketch": {},
    "projection": {},
}


class Input(NamedTuple):
    name: str
    make: Callable
    """Gives some spaces of the same items, and then their labels."""
    is_large: bool = False


def simulated(n, width, shape="clustered", spaces=2):
    def make():
        arrays = [SHAPES[shape](n, width, seed) for seed in range(1, spaces + 1)]
        return *arrays, np.arange(n) // ROWS_A_LABEL

    many = f", {spaces} spaces" * (spaces > 2)
    return Input(f"{n:,} x {width:,} {shape}{many}", make, is_large=n * width > 10**6)


def _unit(x):
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def digits(*names):
    """Views of the demo's data, cut to one width, which some jobs need."""

    def make():
        views = [load_views()[name] for name in names]
        width = min(view.shape[1] for view in views)
        scored = [((view - view.mean(0)) / view.std(0))[:, :width] for view in views]
        return *map(_unit, scored), np.arange(2000) // 200

    return Input("digits" + f", {len(names)} spaces" * (len(names) > 2), make)


def faces(folder):
    """FaceNet's embeddings, and the same at four bits."""

    def make():
        x, labels = np.load(folder / "embeddings.npy"), pd.read_csv(folder / "labels.csv").label
        return x, _unit(np.round(x * 7 / np.abs(x).max())), pd.factorize(labels)[0]

    return Input("faces", make)


@cache
def _warm(job):
    """Once in the parent, so that no row's first call has kernels to load."""
    FUNCTIONS[job](*simulated(400, 16).make())


def _peers(job, *arguments, is_full):
    import survey_peers

    found = survey_peers.for_job(job, len(arguments[0]), is_full)
    return {name: partial(peer, *arguments) for name, peer in found.items()}


def function_row(job, given):
    def prepare():
        _warm(job)
        arguments = given.make()
        return partial(FUNCTIONS[job], *arguments), partial(_peers, job, *arguments)

    return Row("Functions", f"{job}, {given.name}", prepare, given.is_large)


def simulated_subjects(n):
    x, y, _ = simulated(n, 16).make()
    rng = np.random.default_rng(0)
    stack = [pdist(x + 0.2 * rng.normal(size=x.shape)) for _ in range(N_SUBJECTS)]
    return np.array(stack), pdist(x), pdist(y)


def real_subjects(folder):
    stack, *models = (
        np.load(folder / f"{name}.npy") for name in ("behaviour_subjects", "human_it", "model_hmax")
    )
    return [each[..., *np.triu_indices(92, 1)] for each in (stack, *models)]


def subjects_row(name, make, is_large=False):
    def ours(stack, a, b):
        ceilings = embedgeom.subjects(stack, stack=True)
        models = {"a": a, "b": b}
        return ceilings, embedgeom.contrasts(models, stack, kind="distance", stack=(True, False))

    def prepare():
        ours(*simulated_subjects(40))
        arguments = make()
        return partial(ours, *arguments), partial(_peers, "subjects", *arguments)

    return Row("Functions", f"subjects and contrasts, {name}", prepare, is_large)


def error_rates_row(n):
    def prepare():
        same = np.arange(n) % 10 == 0
        scores = np.random.default_rng(0).normal(size=n) + 2 * same
        ours = partial(embedgeom.error_rates, scores, same)
        return ours, partial(_peers, "error_rates", scores, same)

    return Row("Functions", f"error_rates, {n:,} trials", prepare, n > 10**5)


def study_row(folder, job, given, interface):
    """From files to a store, tables and a report."""
    settings = {} if job == "every job" else {"jobs": [job], **_STUDIES_ONLY.get(job, {})}
    study, out = folder / "study.toml", folder / "out"

    def write():
        shutil.rmtree(out, ignore_errors=True)
        if job == "subjects":
            arrays, own = simulated_subjects(92), 'kind = "distance"'
        else:
            *arrays, labels = given.make()
            items = {"item": range(len(labels)), "label": labels, "size": arrays[0][:, 0]}
            pd.DataFrame(items).to_csv(folder / "items.csv", index=False)
            own = 'items = "items.csv"'
        lines = [f"{key} = {value}" for key, value in settings.items()]
        for number, array in enumerate(arrays):
            np.save(folder / f"s{number}.npy", array)
            lines += ["[[space]]", f'name = "s{number}"', f'source = "s{number}.npy"', own]
        study.write_text("\n".join(lines))

    def afresh():
        shutil.rmtree(out, ignore_errors=True)
        assert not embedgeom.run(study, out=out).failed

    def prepare():
        write()
        if interface == "run":
            _warm_a_run()
            return afresh, no_peers
        workers = ["--workers", 2] * (interface == "workers")
        return partial(launch, "run", study, "--out", out, *workers), no_peers

    return Row(interface, f"{job}, {given.name}, {interface}", prepare, given.is_large)


@cache
def _warm_a_run():
    x, y, labels = simulated(100, 16).make()
    embedgeom.run({"x": x, "y": y}, items=pd.DataFrame({"label": labels}))


def rows(folder, options):
    def large(n, width, shape="clustered"):
        return simulated(int(n * options.scale), width, shape)._replace(is_large=True)

    jobs = registry.jobs().keys()
    assert jobs <= {*FUNCTIONS, *_STUDIES_ONLY, "subjects"}, "A new job needs a row."
    small, real = simulated(100, 64), digits("fac", "pix")
    on_faces = [faces(options.data / "lfw_facenet")] if options.data else []
    for job in FUNCTIONS:
        yield from (function_row(job, small), function_row(job, real))
        if n := _LARGE_ROWS.get(job, 20_000):
            yield function_row(job, large(n, 256, "manifold" if job == "flow" else "clustered"))
    for job in ("dimension", "curvature", "verification", "retrieval", "health", "compatibility"):
        yield from (function_row(job, given) for given in (*on_faces, large(2000, 768)))
    yield from map(error_rates_row, (10_000, int(2_000_000 * options.scale)))
    for n in (92, max(100, int(1000 * options.scale))):
        yield subjects_row(f"{N_SUBJECTS} x {n:,} items", partial(simulated_subjects, n), n > 92)
    if options.data:
        yield subjects_row("16 people", partial(real_subjects, options.data / "kriegeskorte92"))

    for job in jobs:
        given = digits("fac", "pix", "kar") if job in ("correlate", "stability") else real
        given = given._replace(name=f"{N_SUBJECTS} x 92 items") if job == "subjects" else given
        yield from (study_row(folder, job, given, way) for way in INTERFACES[:2])
    yield study_row(folder, "cka", simulated(100, 64, spaces=50), "run")
    for way in INTERFACES:
        yield from (study_row(folder, "every job", given, way) for given in (small, real))
        yield study_row(folder, "retrieval", large(20_000, 256), way)
        yield study_row(folder, "cka", large(250_000, 64), way)
    if not options.full:
        return
    for job in ("neighbors", "cka", "matching", "procrustes", "compactness", "health", "drift"):
        for size in ((250_000, 8), (250_000, 64), (2000, 4096)):
            yield function_row(job, large(*size))
    for shape in ("noise", "tight", "duplicates", "hubs"):
        for job in ("neighbors", "dimension", "spectrum", "ricci", "verification", "retrieval"):
            yield function_row(job, large(25_000, 128, shape))
    yield from (function_row("neighbors", large(25_000, width)) for width in (8, 4096))
    yield function_row("flow", large(25_000, 256))
