"""What could make the exact search cheaper? Counts, not timings.

Cluster bounds: rows are grouped by k-means. A row may skip a group if its distance to the group's
centre, less the group's radius, exceeds its own 50th neighbour's distance. Knowing that distance in
advance, as here, is the best case.

Shorter integers: a row must be measured exactly against every other whose rounded distance, less
both rows' rounding errors, is within that of its 50th neighbour.
"""

import numpy as np
from scipy.spatial.distance import cdist
from shapes import SHAPES
from sklearn.cluster import KMeans

import embedgeom


def skipped_share(x):
    reach = embedgeom.knn(x, 50)[0][:, -1]
    groups = KMeans(128, n_init=1, max_iter=10, random_state=0).fit(x)
    to_centres = cdist(x, groups.cluster_centers_)
    radii = np.zeros(128)
    np.maximum.at(radii, groups.labels_, to_centres[np.arange(len(x)), groups.labels_])
    skipped = (to_centres - radii > reach[:, None]) @ np.bincount(groups.labels_, minlength=128)
    return skipped.mean() / len(x)


def candidates_a_row(x, bits, n_queries=200):
    reach = embedgeom.knn(x, 50)[0][:n_queries, -1:]
    x = x - x.mean(axis=0, dtype=float)
    steps = np.abs(x).max(axis=1, keepdims=True) / (2 ** (bits - 1) - 1)
    rounded = np.rint(x / steps) * steps
    errors = np.linalg.norm(rounded - x, axis=1)
    floors = cdist(rounded[:n_queries], rounded) - errors[:n_queries, None] - errors
    return np.count_nonzero(floors <= reach) / n_queries - 1


for name, shape in SHAPES.items():
    shares = [f"{skipped_share(shape(25_000, width)):.1%} at width {width}" for width in (8, 128)]
    counts = [
        f"{candidates_a_row(shape(25_000, 512), bits):.0f} at {bits} bits" for bits in (16, 8)
    ]
    print(f"{name}: skips {', '.join(shares)}; candidates at width 512: {', '.join(counts)}")
