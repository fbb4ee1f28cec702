"""How many pairs could cluster bounds spare an exact search? A count, not a timing.

Rows are grouped by k-means. A row may skip a group if its distance to the group's centre, less the
group's radius, exceeds its own 50th neighbour's distance. Knowing that distance in advance, as
here, is the best case.
"""

import numpy as np
from scipy.spatial.distance import cdist
from shapes import SHAPES
from sklearn.cluster import KMeans

import embedgeom

for name, shape in SHAPES.items():
    shares = []
    for width in (8, 128):
        x = shape(25_000, width)
        reach = embedgeom.knn(x, 50)[0][:, -1]
        groups = KMeans(128, n_init=1, max_iter=10, random_state=0).fit(x)
        to_centres = cdist(x, groups.cluster_centers_)
        radii = np.zeros(128)
        np.maximum.at(radii, groups.labels_, to_centres[np.arange(len(x)), groups.labels_])
        skipped = (to_centres - radii > reach[:, None]) @ np.bincount(groups.labels_, minlength=128)
        shares.append(f"{skipped.mean() / len(x):.1%} at width {width}")
    print(f"{name}: {', '.join(shares)}")
