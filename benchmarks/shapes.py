"""Seeded embeddings of the shapes that the benchmarks use."""

import numpy as np


def _spread(rng, n, width, decay):
    """Gaussian rows whose variances fall off as a power of their rank."""
    scales = np.arange(1, width + 1, dtype=np.float32) ** -decay
    return rng.standard_normal((n, width), np.float32) * (scales / np.linalg.norm(scales))


def _rotate(rng, rows):
    return rows @ np.linalg.qr(rng.standard_normal((rows.shape[1],) * 2))[0].astype(np.float32)


def _unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def clustered(n, width, seed=0, rows_a_label=20, noise=1.0):
    """Like an encoder's: anisotropic clusters in a cone, which partly agree across seeds."""
    rng, n_labels = np.random.default_rng(seed), -(-n // rows_a_label)
    centres = _spread(rng, n_labels, width, 0.6)
    shared = _spread(np.random.default_rng(99), n_labels, min(width, 32), 0.6)
    centres[:, : shared.shape[1]] += shared * np.float32(0.2 + 0.15 * (seed % 5))
    rows = _unit(centres)[np.arange(n) // rows_a_label] + noise * _spread(rng, n, width, 0.6)
    return _unit(_rotate(rng, rows) + _unit(rng.standard_normal((1, width), np.float32)))


def manifold(n, width, seed=0):
    """A curved 12-dimensional sheet with a little noise, in no order and with no clusters."""
    rng = np.random.default_rng(seed)
    latent = np.random.default_rng(99).standard_normal((n, 12), np.float32)
    latent += 0.2 * (1 + seed % 5) * rng.standard_normal((n, 12), np.float32)
    rows = np.tanh(latent @ rng.standard_normal((12, width), np.float32) / 3)
    return _unit(rows + 0.05 * rng.standard_normal((n, width), np.float32))


def noise(n, width, seed=0):
    return _unit(np.random.default_rng(seed).standard_normal((n, width), np.float32))


def tight(n, width, seed=0):
    return clustered(n, width, seed, rows_a_label=max(20, n // 25), noise=0.01)


def duplicates(n, width, seed=0):
    """Half of the rows repeat another."""
    rows = clustered(n, width, seed)
    rows[n // 2 :] = rows[np.random.default_rng(seed).integers(n // 2, size=n - n // 2)]
    return rows


def hubs(n, width, seed=0):
    """A few rows near the middle of the cone are close to all the others."""
    rng = np.random.default_rng(seed)
    offsets = noise(n, width, seed) * rng.uniform(0.3, 1, (n, 1)).astype(np.float32)
    return _unit(offsets + noise(1, width, seed + 1))


SHAPES = {shape.__name__: shape for shape in (clustered, manifold, noise, tight, duplicates, hubs)}


def blanks(n, width, seed=0, groups=1):
    """Half of the rows are identical, as blank images are, or copies of a few rows."""
    rows = clustered(n, width, seed)
    copies = np.random.default_rng(0).permutation(n)[: n // 2]
    rows[copies] = rows[copies[np.arange(len(copies)) % groups]]
    return rows


def blanks_in_5_groups(n, width, seed=0):
    return blanks(n, width, seed, groups=5)


def near_blanks(n, width, seed=0):
    """The copies differ by rounding, as when they were embedded in different batches."""
    return blanks(n, width, seed) + np.float32(1e-6) * noise(n, width, seed)


def central_blanks(n, width, seed=0):
    """The copies lie in the middle of the cone, so many other rows list them too."""
    rows = clustered(n, width, seed)
    rows[np.random.default_rng(0).permutation(n)[: n // 2]] = _unit(rows.mean(0, keepdims=True))
    return rows


def one_hub(n, width, seed=0):
    """A single row in the middle of the cone is nearly every other row's neighbour."""
    middle = noise(1, width, seed + 1)
    return _unit(np.vstack([middle, middle + noise(n - 1, width, seed)]))
