"""Sample images of each community, when a dataset's items are image files."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from io import BytesIO
from typing import TYPE_CHECKING

import numpy as np

from embedgeom.report.blocks import Gallery
from embedgeom.report.data import Data, Key
from embedgeom.schemas.encoding import Encoding
from embedgeom.schemas.errors import InputError

if TYPE_CHECKING:
    from embedgeom.encoders.corpus import Content

_COMMUNITIES = 6
_IMAGES = 5
_PIXELS = 56


def galleries(data: Data, keys: Sequence[Key]) -> Iterator[Gallery]:
    # Not `sketch.images`, which is true in the settings of version 0.2 whether asked for or not.
    if not data.manifest.get("report_images"):
        return
    files = {dataset: _files(data, dataset) for dataset in {dataset for dataset, _ in keys}}
    for key in keys:
        if files[key[0]] and (images := _samples(data, key, files[key[0]])):
            title = f"Communities of {data.name(data.spaces[key])}"
            yield Gallery(title, "Random items of the largest communities.", images)


def _files(data: Data, dataset: str) -> Mapping[str, "Content"]:
    """Each item's image, from the first of the dataset's spaces that was embedded from images."""
    for each in data.manifest["inputs"]:
        if each["dataset"] == dataset and each["source"].rstrip("/").endswith(".zarr"):
            from embedgeom.encoders.corpus import read_corpus
            from embedgeom.ingest.stored import read_space

            # The store may be someone else's, and the images may have moved.
            with suppress(InputError):
                made = read_space(each["source"]).provenance
                if made.get("media") == "image":
                    corpus = read_corpus(made["source"], ["image"])
                    return {item.id: item.content for item in corpus.items}
    return {}


def _samples(
    data: Data, key: Key, files: Mapping[str, "Content"]
) -> dict[str, list[tuple[str, str]]]:
    points = data.points(key, ["community"]).drop_null()
    members = points["community"].to_numpy()
    communities, sizes = np.unique(members, return_counts=True)
    rng, samples = np.random.default_rng(0), {}
    for at in np.argsort(-sizes, kind="stable")[:_COMMUNITIES]:
        rows = rng.permutation(np.flatnonzero(members == communities[at]))[:_IMAGES]
        items = [item for item in points["item"].take(rows).to_pylist() if item in files]
        if images := [(item, url) for item in items if (url := _thumbnail(files[item]))]:
            samples[f"{communities[at]}: {sizes[at]:,} items"] = images
    return samples


def _thumbnail(file: "Content") -> str | None:
    from PIL import ImageOps

    from embedgeom.encoders.samples import UnusableSampleError, decode

    try:
        image = decode(file.read(), "image", Encoding())
    except (OSError, UnusableSampleError):
        return None
    ImageOps.fit(image, (_PIXELS, _PIXELS)).save(jpeg := BytesIO(), "JPEG")
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
