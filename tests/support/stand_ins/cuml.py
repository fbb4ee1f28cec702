"""A stand-in for cuML's inverted file, with the arguments of release 26.10. It is exact."""

import sys
from types import ModuleType

import cupy
import numpy as np
from scipy.spatial.distance import cdist


class NearestNeighbors:
    def __init__(self, *, algorithm, algo_params, output_type):
        assert (algorithm, output_type) == ("ivfflat", "cupy")
        assert 1 <= algo_params["nprobe"] <= algo_params["nlist"]

    def fit(self, rows):
        self._rows = rows.get()
        return self

    def kneighbors(self, queries, n_neighbors, return_distance):
        assert n_neighbors <= len(self._rows)
        assert not return_distance
        return cupy.asarray(np.argsort(cdist(queries, self._rows), axis=1)[:, :n_neighbors])


sys.modules["cuml.neighbors"] = ModuleType("cuml.neighbors")
sys.modules["cuml.neighbors"].NearestNeighbors = NearestNeighbors
