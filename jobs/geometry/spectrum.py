"""The low spectrum of the neighbour graph's Laplacian, and its divergence across a pair."""

from typing import Any, Literal

import numpy as np
from pydantic import Field

from embedgeom.jobs import duplicates
from embedgeom.jobs.batches import Call, batched
from embedgeom.jobs.duplicates import Distinct
from embedgeom.jobs.geometry import shared_eigensolver as shared
from embedgeom.jobs.geometry.shared_eigensolver import StoredLaplacian
from embedgeom.jobs.job import Job, Outcome, Settings, check_k, lowered_k
from embedgeom.jobs.kernels.linalg.laplacian import gaussian_weights, laplacian, listed_weights
from embedgeom.jobs.kernels.linalg.sparse_products import STRIPS
from embedgeom.jobs.kernels.linalg.spectrum import (
    Spectrum,
    block_width,
    is_iterated,
    smallest_eigenvalues,
)
from embedgeom.jobs.spaces import Pair, Prepared, Space, once_a_space
from embedgeom.jobs.steps import (
    Context,
    Layout,
    NotApplicable,
    Note,
    Rounds,
    Step,
    single_shard,
    split,
    step,
)
from embedgeom.schemas.tables import SPACE, VARIANT, Table, count, flag, measure, number

Form = Literal["unnormalized", "normalized"]
Weights = Literal["gaussian", "binary"]


class SpectrumSettings(Settings):
    k: int = Field(20, ge=1)
    """Neighbours that each point is joined to."""
    count: int = Field(50, ge=1)
    """Eigenvalues to keep, after the first zero."""
    laplacian: Form = "unnormalized"
    """`unnormalized` is D - W."""
    weights: Weights = "gaussian"
    """`gaussian` is exp(-d^2 / 2 sigma^2), with sigma the median distance to a neighbour."""


@once_a_space
def of(space: Space) -> Step:
    settings = space.config[SpectrumSettings]
    space.require("vectors", "distance", "graph", rows=3)
    k = 0 if space.kind == "graph" else check_k(space, settings)
    source = space.rows if space.kind == "graph" else duplicates.distinct(space, k)
    solved = _solve(
        source, k, settings.count, settings.laplacian, settings.weights, space.config.seed
    )
    width = min(block_width(settings.count), space.n)
    held = width if space.n < shared.FEWEST_ROWS else STRIPS[-1]
    memory = space.n * (40 * k + shared.VALUE_BYTES * held)
    return solved.costing(memory=memory, flops=7e4 * space.n * width)


def _of_pair(pair: Pair) -> Call:
    return _diverge(of(pair.whole_a), of(pair.whole_b))


@step("spectrum", version=1, dense=True)
def _solve(
    layout: Layout,
    source: Distinct | Prepared,
    k: int,
    count: int,
    form: Form,
    weights: Weights,
    seed: int,
) -> Rounds[Outcome]:
    notes: list[Note] = []
    if isinstance(source, Distinct):
        source.require(3)
        k, notes = lowered_k(k, source.n)
    strip = shared.strip_width(layout, source.n, block_width(count))
    begun = yield from single_shard(
        _begin, source, k, count, form, weights, seed, notes, bool(strip)
    )
    if isinstance(begun, Outcome):
        return begun
    assert strip is not None
    found = yield from shared.smallest_eigenvalues(layout, begun, count + 1, seed, strip)
    return _outcome(found, begun.n_components, notes)


def _begin(
    context: Context,
    source: Distinct | Prepared,
    k: int,
    count: int,
    form: Form,
    weights: Weights,
    seed: int,
    notes: list[Note],
    is_shared: bool,
) -> Outcome | StoredLaplacian:
    """Build the Laplacian, and solve it unless other shards will."""
    if isinstance(source, Distinct):
        listed = _neighbor_weights(context, source, k, weights)
    else:
        listed = _edge_weights(context, source, weights)
    graph = laplacian(listed, normalized=form == "normalized")
    del listed
    if is_shared and is_iterated(graph, count + 1):
        return StoredLaplacian.write(context, graph)
    found = smallest_eigenvalues(graph, count + 1, seed, context.xp, context.map)
    return _outcome(found, graph.n_components, notes)


def _outcome(found: Spectrum, n_components: int, notes: list[Note]) -> Outcome:
    (values, converged), notes = found, [*notes]
    if n_components > 1:
        message = f"The graph has {n_components} components, so its spectral gap is 0."
        notes.append(Note("disconnected", message))
    if not converged:
        notes.append(Note("not_converged", "The eigensolver gave up: these are upper bounds."))
    return Outcome(
        {
            "spectral_gap": values[1],
            "n_components": n_components,
            "spectrum_converged": converged,
        },
        rows={"spectra": [{"rank": i, "eigenvalue": v} for i, v in enumerate(values[1:], 1)]},
        notes=notes,
    )


def _neighbor_weights(context: Context, distinct: Distinct, k: int, weights: Weights) -> Any:
    blocks = [distinct.neighbors.read(context, rows, k) for rows in split(distinct.n, 2**16)]
    lengths, indices = (np.concatenate(columns) for columns in zip(*blocks, strict=True))
    del blocks
    return listed_weights(
        indices, gaussian_weights(lengths) if weights == "gaussian" else np.ones(lengths.shape)
    )


def _edge_weights(context: Context, graph: Prepared, weights: Weights) -> Any:
    from scipy.sparse import csr_array

    edges = context.read(graph.values)
    ends, lengths = edges[:, :2].astype(np.int32), edges[:, 2]
    is_plain = weights == "binary" or (lengths == 1).all()
    values = np.ones(len(edges)) if is_plain else gaussian_weights(lengths)
    return csr_array((values, tuple(ends.T)), (graph.n, graph.n))


@batched("spectrum", version=1)
def _diverge(context: Context, a: Outcome, b: Outcome) -> Outcome:
    spectra = [[row["eigenvalue"] for row in each.rows["spectra"]] for each in (a, b)]
    shared = min(map(len, spectra))
    first, second = (np.array(values[:shared]) for values in spectra)
    if not (first.any() and second.any()):
        message = (
            "One spectrum is all zeros, as its graph has so many components. Raise spectrum.k."
        )
        raise NotApplicable("zero_spectrum", message)
    notes = []
    if shared < max(map(len, spectra)):
        notes.append(Note("short_spectrum", f"Only the first {shared} eigenvalues are compared."))
    return Outcome({"spectral": float(np.linalg.norm(first - second))}, notes=notes)


JOB = Job(
    "spectrum",
    "How well connected each space is, and how two spaces' spectra differ.",
    SpectrumSettings,
    columns={
        "spaces": {
            "spectral_gap": measure("The Laplacian's second eigenvalue."),
            "n_components": count("Connected components of the neighbour graph."),
            "spectrum_converged": flag("Whether the eigensolver reached its tolerance."),
        },
        "pairs": {"spectral": measure("The Euclidean distance between the two spectra.")},
    },
    tables=[
        Table(
            "spectra",
            "The smallest eigenvalues of each space's Laplacian.",
            {**SPACE, **VARIANT, "rank": count("From 1: the first zero is left out.")},
            {"eigenvalue": number("The eigenvalue.")},
        )
    ],
    space=of,
    pair=_of_pair,
)
