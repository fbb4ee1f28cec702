"""Checks that each device gives the right numbers, on a small made-up pair of spaces."""

import platform
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from importlib.metadata import distributions
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from embedgeom.api.measures import knn
from embedgeom.api.one_call import MeasureWarning, measure
from embedgeom.execution import cluster, gpus
from embedgeom.execution.cluster import Hardware
from embedgeom.execution.gpus import NoCard
from embedgeom.execution.worker import Resources, ShardContext
from embedgeom.jobs import registry
from embedgeom.jobs.pairs import similarity
from embedgeom.jobs.steps import Device
from embedgeom.storage.store import MemoryStore
from embedgeom.tables import partitions
from embedgeom.tables.partitions import Partition

TOLERANCE = 1e-4

_PACKAGES = ("embedgeom", "numpy", "scipy", "numba", "dask", "distributed", "zarr", "pyarrow")
_OPTIONAL = ("cupy", "dask-cuda", "cudf", "dask-cudf")

# Enough for the sparse eigensolver, which smaller graphs do not reach.
_ROWS = 800
_K = 20
_LABELLED = {"labels": np.arange(_ROWS) % 9}

Values = NDArray[np.float64]


@dataclass(frozen=True)
class Check:
    """A job, the columns to compare, and the settings that reach one of its kernels."""

    job: str
    columns: tuple[str, ...]
    n_spaces: int
    settings: Mapping[str, Any]
    needs_one_width: bool = False

    def __call__(self, **options: Any) -> Values:
        x, y = _spaces()
        y = x + y[:, : x.shape[1]] / 4 + 0.1 if self.needs_one_width else y
        sources = dict(zip("xy"[: self.n_spaces], (x, y), strict=False))
        found = measure(self.job, sources, {**self.settings, **options}).values
        return np.array([found[name] for name in self.columns], float)


def _neighbors(**options: Any) -> Values:
    return np.hstack(knn(_spaces()[0], _K, **options))


def _queries(**options: Any) -> Values:
    x = _spaces()[0]
    return np.hstack(knn(x[100:], _K, queries=x[:100], **options))


def _approximate(**options: Any) -> Values:
    x = np.random.default_rng(0).normal(size=(3 * _ROWS, 6))
    return np.hstack(knn(x, _K, method="approximate", probes=2, **options))


def _tables(device: Device, **options: Any) -> Values:
    """Some edges, through the device's DataFrames and back, and their summary."""
    values = {"source": np.arange(9) // 2, "target": np.arange(9), "ricci": _spaces()[0][:9, 0]}
    values["ricci"][4] = np.nan
    context = ShardContext(MemoryStore(), Resources(2**30, 1, 1, device), "")
    stored = {name: context.write(column) for name, column in values.items()}
    schema, names = registry.tables()["edges"].schema(), pa.array(list("876543210"))
    edges = Partition("edges", schema, {"space": "x"}, slice(0, 9), stored, {}, names)
    frame = partitions.build(context, edges)
    table = partitions.to_arrow(frame, schema)
    cells = [table[name].cast(pa.float64()).fill_null(-1) for name in values]
    return np.hstack([*cells, partitions.summarise(frame, schema)["ricci"]])


CHECKS: dict[str, Callable[..., Values]] = {
    "neighbors": _neighbors,
    "curvature": Check("curvature", ("mean_curvature", "scalar_curvature", "curvature_m"), 1, {}),
    "pointwise": Check(
        "curvature",
        ("mean_curvature", "curvature_fit"),
        1,
        {"method": "pointwise", "k": _K, "m": 3},
    ),
    "queries": _queries,
    "approximate": _approximate,
    "compactness": Check("compactness", ("intra", "inter"), 1, _LABELLED),
    "verification": Check("verification", ("verification_eer", "min_dcf"), 1, _LABELLED),
    "retrieval": Check("retrieval", ("rank1", "mean_ap"), 1, _LABELLED),
    "spectrum": Check("spectrum", ("spectral",), 2, {"count": 8}),
    "ricci": Check("ricci", ("ricci_mean",), 1, {}),
    "cka": Check("cka", ("cka", "cka_debiased"), 2, {}),
    "procrustes": Check("procrustes", ("procrustes",), 2, {}),
    "gw": Check("gw", ("gw",), 2, {"max_units": 150, "samples": 1, "epsilon": 0.1}),
    "gw, tables": Check("gw", ("gw",), 2, {"max_units": 100, "samples": 1, "cost": "own"}),
    "similarity": Check("similarity", tuple(similarity.COLUMNS), 2, {"max_units": 200}),
    "matching": Check("matching", ("eer", "auc"), 2, {"repeats": 2}),
    "heat": Check("heat", ("heat",), 2, {}),
    "heat, probed": Check("heat", ("heat",), 2, {"exact_units": 0, "probes": 4}),
    "health": Check("health", ("effective_rank", "participation_ratio", "mean_cosine"), 1, {}),
    "drift": Check("drift", ("mean_shift", "frechet", "mmd"), 2, {"permutations": 9}, True),
    "compatibility": Check("compatibility", ("cross_rank1", "mapped_cosine"), 2, {}, True),
    "least squares": Check("compatibility", ("mapped_cosine", "mapped_rank1"), 2, {}),
    "tables": _tables,
}


@dataclass(frozen=True)
class Examination:
    """What one device did."""

    title: str
    versions: Mapping[str, str]
    differences: Mapping[str, float | str]
    """For each check, the largest relative difference from the expected values, or an error."""

    @property
    def faults(self) -> list[str]:
        return [
            name
            for name, difference in self.differences.items()
            if isinstance(difference, str) or not difference <= TOLERANCE
        ]


def examine(hardware: Hardware, n_workers: int, say: cluster.Say) -> Iterator[Examination]:
    """This process's CPU and card or, if there are worker processes, each of theirs."""
    with ExitStack() as stack:
        if hardware.scheduler is not None:
            from embedgeom.execution import dask_workers

            client = stack.enter_context(cluster.remote_client(hardware))
            dask_workers.wait_for(client, n_workers, say)
            hardware = replace(hardware, scheduler=None, client=client)
        workers = stack.enter_context(cluster.start(hardware, say))
        expected = _expected()
        yield _examine("this process", "cpu", expected)
        pool = workers.cards.all() or workers
        device, client = pool.resources.device, pool.client
        if client is not None:
            futures = [
                client.submit(_examine, each, device, expected, workers=[each], pure=False)
                for each in sorted(client.nthreads())
            ]
            yield from (future.result() for future in futures)
        elif device == "gpu":
            yield _examine("this process", "gpu", expected)


def versions() -> dict[str, str]:
    installed = {each.name.lower().replace("_", "-"): each.version for each in distributions()}
    names = [*_PACKAGES, *sorted(name for name in installed if name.startswith(_OPTIONAL))]
    return {"python": platform.python_version()} | {n: installed.get(n, "?") for n in names}


def _spaces() -> tuple[Values, Values]:
    """Two noisy views of one curved sheet."""
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(_ROWS, 3))
    x, y = (np.tanh(latent @ rng.normal(size=(3, width)) / 2) for width in (12, 20))
    return x + 0.02 * rng.normal(size=x.shape), y + 0.2 * rng.normal(size=y.shape)


def _expected() -> dict[str, Values]:
    """Neighbours by brute force, and the rest from this process's CPU in whole blocks."""
    distances = cdist(*[_spaces()[0]] * 2)
    order = np.argsort(distances, axis=1)[:, 1 : _K + 1]
    nearest = np.hstack([np.take_along_axis(distances, order, axis=1), order])
    return {name: nearest if name == "neighbors" else _run(name, device="cpu") for name in CHECKS}


def _run(name: str, **options: Any) -> Values:
    with warnings.catch_warnings(action="ignore", category=MeasureWarning):
        return CHECKS[name](**options)


def _examine(place: str, device: Device, expected: Mapping[str, Values]) -> Examination:
    try:
        title = f"{place}, {gpus.first() if device == 'gpu' else 'CPU'}"
    except NoCard as reason:
        return Examination(f"{place}, no GPU", versions(), {"card": str(reason)})
    differences: dict[str, float | str] = {}
    for name, wanted in expected.items():
        try:
            found = _run(name, device=device, chunk_rows=_ROWS // 3)
            differences[name] = float(
                np.max(np.abs(found - wanted) / np.maximum(np.abs(wanted), 1e-6))
            )
        except Exception as error:  # Whatever it is, the other checks still have something to say.
            differences[name] = f"{error}".partition("\n")[0] or type(error).__name__
    return Examination(title, versions(), differences)
