"""A reader for .fvecs files, in which each row is its width as int32 and then its float32s."""

import numpy as np

from embedgeom import InputError
from embedgeom.ingest.arrays import as_array
from embedgeom.ingest.contents import Array, Request
from embedgeom.ingest.paths import open_binary


def read_fvecs(request: Request) -> Array:
    with open_binary(request.url) as file:
        content = file.read()
    width = int.from_bytes(content[:4], "little")
    if not width or len(content) % (4 * (width + 1)):
        raise InputError(f"{request.origin} does not hold whole rows. Save it again.")
    rows = np.frombuffer(content, "<f4").reshape(-1, width + 1)
    return as_array(rows[:, 1:], request.origin)
