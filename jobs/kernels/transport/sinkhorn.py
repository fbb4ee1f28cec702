"""Entropic transport between uniform masses, warm-started and stable at any epsilon."""

import math
from typing import NamedTuple

import numpy as np

from embedgeom.jobs.kernels.arrays import namespace, on_host, to_host
from embedgeom.jobs.kernels.compiled import vector_kernel
from embedgeom.jobs.kernels.transport.anderson import Anderson
from embedgeom.jobs.kernels.types import Floats, Tensor

# The kernel is rebuilt before the columns' log scalings drift this far.
_LARGEST_DRIFT = 12.0

# Keeps the kernel clear of denormal numbers, which are slow, at no cost in accuracy.
_SMALLEST_LOG = -60.0

_FEWEST_SCALINGS = 30


class Balanced(NamedTuple):
    """`rows[:, None] * kernel * columns` has rows that sum to 1, and columns of equal sums."""

    rows: Tensor
    kernel: Tensor
    columns: Tensor
    potential: Floats
    """The columns' whole log scalings, which start the next call."""
    error: float
    """The mean error of the columns' sums. The rows' are exact."""
    iterations: int


def balance(
    logits: Tensor, kernel: Tensor, potential: Floats, tolerance: float, budget: int
) -> Balanced:
    """Scale the rows and columns of exp(logits). `kernel` is space to work in.

    The columns' scalings are worked out on the host: a GPU would spend its time on launches.
    """
    xp, (n, m) = namespace(logits), logits.shape
    iterations = 0
    while True:
        _shift(logits, xp.asarray(potential), kernel)
        xp.exp(kernel, out=kernel)
        drift, mixer, least = np.zeros_like(potential), Anderson(potential, 8), math.inf
        while np.abs(drift).max() <= _LARGEST_DRIFT:
            columns = xp.asarray(scalings := np.exp(drift))
            rows, sums = _scale_rows(kernel, columns)
            sums *= m / n
            error = float(np.abs(sums * scalings - 1).mean())
            iterations += 1
            if error <= tolerance or iterations >= budget:
                return Balanced(rows, kernel, columns, potential + drift, error, iterations)
            if iterations > max(m, _FEWEST_SCALINGS):  # They have cost as much as Newton's step.
                drift = drift + _newton_step(rows[:, None] * kernel * columns)
                continue
            plain = -np.log(sums)
            # Mixing helps once the iteration is nearly linear, and must not leave that range.
            if error > min(2 * least, 0.3):
                mixer.forget()
            least = min(1.05 * least, error)
            leap = mixer.propose(plain, plain - drift) - plain
            drift = plain + leap / max(1.0, float(np.abs(leap).max()))
        potential = potential + drift


def _newton_step(plan: Tensor) -> Floats:
    """For the columns' log scalings. Scaling alone crawls when a plan is nearly a permutation."""
    shares = to_host(plan).astype(np.float64)
    links = shares.T @ shares
    shortfall = len(shares) / len(links) - shares.sum(axis=0)
    shortfall -= shortfall.mean()
    # The Hessian is a Laplacian, so with this damping no log moves by more than 1.
    damping = np.abs(shortfall).max() + 1e-12
    step = np.linalg.solve(np.diag(links.sum(axis=1) + damping) - links, shortfall)
    return step.astype(plan.dtype)


def _shift(logits: Tensor, potential: Tensor, out: Tensor) -> None:
    """Add the potential, and bring each row's largest value to 0."""
    if on_host(logits):
        _shift_in_one_pass(logits, potential, out)
        return
    xp = namespace(logits)
    xp.add(logits, potential, out=out)
    out -= out.max(axis=1, keepdims=True)
    xp.maximum(out, _SMALLEST_LOG, out=out)


def _scale_rows(kernel: Tensor, columns: Tensor) -> tuple[Tensor, Floats]:
    """The scalings that make the rows sum to 1, and the columns' sums before their own."""
    if on_host(kernel):
        return _scale_rows_in_one_pass(kernel, columns)
    rows = 1 / (kernel @ columns)
    return rows, to_host(rows @ kernel)


@vector_kernel
def _shift_in_one_pass(logits: Floats, potential: Floats, out: Floats) -> None:
    floor = logits.dtype.type(_SMALLEST_LOG)
    peaks = np.empty(64, logits.dtype)
    n = logits.shape[1]
    for i in range(len(logits)):
        # A maximum vectorises only as many separate ones.
        peaks[:] = -np.inf
        for start in range(0, n, len(peaks)):
            values, shifts = logits[i, start : start + 64], potential[start : start + 64]
            for j in range(len(values)):
                value = values[j] + shifts[j]
                peaks[j] = value if value > peaks[j] else peaks[j]
        peak = peaks.max()
        for j in range(n):
            value = logits[i, j] + potential[j] - peak
            out[i, j] = value if value > floor else floor


@vector_kernel
def _scale_rows_in_one_pass(kernel: Floats, columns: Floats) -> tuple[Floats, Floats]:
    rows, sums = np.empty(len(kernel), columns.dtype), np.zeros_like(columns)
    for i in range(len(kernel)):
        total = kernel.dtype.type(0)
        for j in range(len(columns)):
            total += kernel[i, j] * columns[j]
        rows[i] = scaling = kernel.dtype.type(1) / total
        for j in range(len(columns)):
            sums[j] += scaling * kernel[i, j]
    return rows, sums


def exact_coupling(balanced: Balanced) -> Tensor:
    """The nearby coupling whose marginals are uniform (Altschuler, Weed and Rigollet, 2017)."""
    xp = namespace(balanced.kernel)
    coupling = balanced.kernel * balanced.rows[:, None].astype(xp.float64)
    coupling *= balanced.columns
    coupling /= xp.maximum(coupling.sum(axis=1, keepdims=True), 1)
    share = len(coupling) / coupling.shape[1]
    coupling /= xp.maximum(coupling.sum(axis=0) / share, 1)
    rows = xp.maximum(1 - coupling.sum(axis=1), 0)
    columns = xp.maximum(share - coupling.sum(axis=0), 0)
    coupling += xp.outer(rows, columns / max(float(columns.sum()), 1e-300))
    coupling /= len(coupling)
    return coupling
