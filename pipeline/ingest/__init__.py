"""A user's files in, one `Source` out, through three layers.

`formats` hands over all that a file holds. `identity` decides which columns name and label the
rows, and joins tables on them. `kinds` decides which numbers are the space.
"""

from embedgeom.ingest.opening import open_source, open_sources

__all__ = ["open_source", "open_sources"]
