"""A stand-in for cuDF, with only what embedgeom calls, as release 26.10 has it.

Like cuDF's, its columns keep their index after `take`, give text as large strings, and refuse to
turn into NumPy's or Arrow's unasked.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


class Series:
    @classmethod
    def from_arrow(cls, array, is_in_order=True):
        assert isinstance(array, pa.Array)
        series = cls()
        series._values = array.cast(pa.large_string()) if array.type == pa.string() else array
        series._is_in_order = is_in_order
        return series

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a host array is not allowed.")

    __arrow_array__ = __array__

    def to_arrow(self):
        return self._values

    def take(self, indices):
        assert isinstance(indices, np.ndarray)
        return self.from_arrow(self._values.take(indices), is_in_order=False)

    def reset_index(self, *, drop):
        assert drop
        return self.from_arrow(self._values)

    def astype(self, dtype):
        return self.from_arrow(self._values.cast(dtype))

    def __sub__(self, number):
        return self.from_arrow(pc.subtract(self._values, number))

    def __truediv__(self, number):
        return self.from_arrow(pc.divide(self._values, float(number)))

    def std(self, ddof=1):
        return pc.stddev(self._values, ddof=ddof).as_py()


for _name in ("count", "min", "max", "mean"):
    setattr(Series, _name, lambda self, name=_name: getattr(pc, name)(self._values).as_py())


class DataFrame:
    def __init__(self, columns):
        assert all(series._is_in_order for series in columns.values()), "rows would be aligned"
        self._series, self.columns = columns, list(columns)

    def __len__(self):
        return max((len(series._values) for series in self._series.values()), default=0)

    def __getitem__(self, name):
        return self._series[name]
