"""Spaces that version 0.2 embedded, with their parts. It wrote all that is in `version_0_2`."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from embedgeom.encoders.embed import embed
from embedgeom.schemas.encoding import Encoding
from support.encoders import Space, embedded

OPTIONS = {
    "images": {"encoder": "pixels", "preprocess": {"size": 4}},
    "sounds": {"encoder": "logmel"},
}


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(Path(__file__).parent / "version_0_2", tmp_path / "project")


@pytest.mark.parametrize(
    ("name", "changed"),
    [("images", ["alpha.png", "twelve_bits.png"]), ("sounds", ["inverted.wav"])],
)
def test_old_vectors_serve_where_they_are_still_right(project, to, name, changed):
    source, url = str(project / name), str(project / f"{name}.zarr")
    old, fresh = Space.at(url), embedded(source, to, **OPTIONS[name])
    is_same = np.isclose(old.vectors, fresh.vectors, atol=1e-3).all(axis=1)
    assert np.array(old.ids)[~is_same].tolist() == changed
    result = embed(source, Encoding(**OPTIONS[name]), url)
    assert (result.n_embedded, result.n_reused) == (len(changed), 2)
    np.testing.assert_allclose(Space.at(url).vectors, fresh.vectors, atol=1e-3)
    assert not list(project.glob(f"{name}.zarr.parts/*.npz"))


def test_old_parts_of_other_settings_or_cut_short_are_deleted(project):
    for part in project.glob("sounds.zarr.parts/*.npz"):
        part.write_bytes(part.read_bytes()[:-100])
    for name, encoder in [("images", "pixels"), ("sounds", "logmel")]:
        result = embed(str(project / name), Encoding(encoder=encoder), f"{project}/{name}.zarr")
        assert result.n_reused == 0
    assert not list(project.rglob("*.npz"))
