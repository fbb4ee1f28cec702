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


class Balanced(NamedTuple):
    """`rows[:, None] * kernel * columns` has rows and columns that each sum to 1."""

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
    """Scale the rows and columns of exp(logits), which is square. `kernel` is space to work in.

    The columns' scalings are worked out on the host: a card would spend its time on launches.
    """
    xp = namespace(logits)
    iterations = 0
    while True:
        _shift(logits, xp.asarray(potential), kernel)
        xp.exp(kernel, out=kernel)
        drift, mixer, least = np.zeros_like(potential), Anderson(potential, 8), math.inf
        while np.abs(drift).max() <= _LARGEST_DRIFT:
            columns = xp.asarray(scalings := np.exp(drift))
            rows, sums = _scale_rows(kernel, columns)
            error = float(np.abs(sums * scalings - 1).mean())
            iterations += 1
            if error <= tolerance or iterations >= budget:
                return Balanced(rows, kernel, columns, potential + drift, error, iterations)
            plain = -np.log(sums)
            # Mixing helps once the iteration is nearly linear, and must not leave that range.
            if error > min(2 * least, 0.3):
                mixer.forget()
            least = min(1.05 * least, error)
            leap = mixer.propose(plain, plain - drift) - plain
            drift = plain + leap / max(1.0, float(np.abs(leap).max()))
        potential = potential + drift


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
    rows, sums = np.empty_like(columns), np.zeros_like(columns)
    for i in range(len(kernel)):
        total = kernel.dtype.type(0)
        for j in range(len(columns)):
            total += kernel[i, j] * columns[j]
        rows[i] = scaling = kernel.dtype.type(1) / total
        for j in range(len(columns)):
            sums[j] += scaling * kernel[i, j]
    return rows, sums


def exact_coupling(balanced: Balanced) -> Tensor:
    """The nearby coupling whose sums are exactly 1 / n (Altschuler, Weed and Rigollet, 2017)."""
    xp = namespace(balanced.kernel)
    coupling = balanced.kernel * balanced.rows[:, None].astype(xp.float64)
    coupling *= balanced.columns
    coupling /= xp.maximum(coupling.sum(axis=1, keepdims=True), 1)
    coupling /= xp.maximum(coupling.sum(axis=0), 1)
    rows, columns = xp.maximum(1 - coupling.sum(axis=1), 0), xp.maximum(1 - coupling.sum(axis=0), 0)
    coupling += xp.outer(rows, columns / max(float(columns.sum()), 1e-300))
    coupling /= len(coupling)
    return coupling
