"""The candidates of `meetings` on a GPU. Every row's list stays there until all have been held."""

from collections.abc import Iterator

import numpy as np

from embedgeom.jobs.kernels.arrays import namespace, to_host
from embedgeom.jobs.kernels.search import cuda as cuda
from embedgeom.jobs.kernels.types import Floats, Ints, Tensor

# An entry is a key and then a row, so entries sort by score. An empty one is infinite, and row -1.
_KEY = 2**32
_EMPTY = int(np.float32(np.inf).view(np.int32)) * _KEY + _KEY - 1


def gpu_candidates(
    values: Tensor, asked: list[tuple[Ints, Ints]], rows: Ints, k: int, scale: float, memory: int
) -> Iterator[tuple[Ints, Ints, Floats]]:
    """Batches of `rows`, with their candidates and bounds. `asked` says who looks among whom."""
    xp, fewest = namespace(values), k + k // 2 + 8
    panel = _one_panel(values, scale, memory)
    most = cuda.empty_candidates(xp, 0, fewest).most
    # The last entry is the nearest that was left out, so its key is the bound.
    entries = xp.full((len(values), most + 1), _EMPTY, np.int64)
    list_bytes = cuda.list_bytes(fewest) + most * (most + 80)
    for asking, others in asked:
        numbers = xp.asarray(others)
        offered = _take(panel, numbers)
        itself = np.where(np.isin(asking, others), np.searchsorted(others, asking), -1)
        for part in _parts(len(asking), memory // (2 * (4 * len(others) + list_bytes))):
            lines = xp.asarray(asking[part])
            kept, found = entries[lines], cuda.empty_candidates(xp, len(lines), fewest)
            found.bounds[:] = _keys(kept[:, -1])
            cuda.scan(_take(panel, lines), xp.asarray(itself[part], np.int32), offered, 0, found)
            entries[lines] = _merged(kept, found, numbers)
    for part in _parts(len(rows), min(2**16, memory // (2 * list_bytes))):
        lines = xp.asarray(rows[part])
        kept, found = entries[lines], cuda.empty_candidates(xp, len(lines), fewest)
        found.rows[:, :most], found.bounds[:] = _rows(kept[:, :-1]), _keys(kept[:, -1])
        found.counts[:] = (_rows(kept[:, :-1]) >= 0).sum(axis=1)
        yield rows[part], *cuda.unpack(_take(panel, lines), found, scale)


def _one_panel(values: Tensor, scale: float, memory: int) -> cuda.GpuPanel:
    """Scores can be compared between meetings only if a row is always rounded alike."""
    xp = namespace(values)
    centre = to_host(values[:: len(values) // 256 + 1]).mean(axis=0, dtype=np.float64)
    parts = _parts(len(values), memory // (64 * (values.shape[1] + 8)))
    panels = [cuda.make_panel(values[p], xp.asarray(centre), scale, np.float16) for p in parts]
    return cuda.GpuPanel(*map(xp.concatenate, zip(*panels, strict=True)))


def _merged(kept: Tensor, found: cuda.GpuCandidates, numbers: Tensor) -> Tensor:
    xp, most = namespace(kept), found.most
    is_new = xp.arange(most) < found.counts[:, None]
    rows = numbers[xp.where(is_new, found.rows[:, :most], 0)]
    is_new &= ~(rows[:, :, None] == _rows(kept[:, None, :-1])).any(axis=2)
    new = xp.where(is_new, found.keys[:, :most].astype(np.int64) * _KEY + rows, _EMPTY)
    merged = xp.sort(xp.concatenate([kept[:, :-1], new], axis=1), axis=1)[:, : most + 1]
    merged[:, -1] = xp.minimum(merged[:, -1], found.bounds.astype(np.int64) * _KEY)
    return merged


def _keys(entries: Tensor) -> Tensor:
    return (entries // _KEY).astype(np.int32)


def _rows(entries: Tensor) -> Tensor:
    return entries.astype(np.int32)


def _take(panel: cuda.GpuPanel, lines: Tensor) -> cuda.GpuPanel:
    return cuda.GpuPanel(*(each[lines] for each in panel))


def _parts(count: int, size: int) -> list[slice]:
    return [slice(start, start + max(size, 1)) for start in range(0, count, max(size, 1))]
