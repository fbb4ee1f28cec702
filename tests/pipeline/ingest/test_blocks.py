"""What a worker is sent of a source, and what the run says that it left out."""

import pickle

import numpy as np
import pandas as pd
import pytest

from embedgeom.execution.inputs import read_inputs
from embedgeom.execution.pool import threads
from embedgeom.execution.worker import Resources
from embedgeom.ingest import open_source
from embedgeom.ingest.source import only
from embedgeom.schemas.space import SpaceSpec
from embedgeom.storage.store import MemoryStore
from embedgeom.study.loading import load_study

VALUES = np.random.default_rng(0).normal(size=(60, 4))


@pytest.mark.parametrize("files", [list(VALUES), np.split(VALUES, 20)], ids=["rows", "parts"])
def test_a_block_of_a_folder_names_only_its_own_files(files, tmp_path):
    for at, values in enumerate(files):
        np.save(tmp_path / f"{at:03}.npy", values)
    rows = open_source(SpaceSpec(name="x", source=str(tmp_path))).rows
    for start, stop in ((0, 1), (3, 6), (10, 17), (55, 60)):
        sent = pickle.dumps(only(rows, start, stop))
        np.testing.assert_array_equal(pickle.loads(sent).read(start, stop), VALUES[start:stop])
        assert b"012.npy" not in sent or start == 10


@pytest.mark.parametrize(("job", "unused"), [("verification", "room"), ("cka", "site, room")])
def test_a_column_that_a_setting_uses_is_not_called_left_out(job, unused):
    items = pd.DataFrame({"label": ["a", "b"] * 30, "site": "north", "room": "attic"})
    space = {"name": "x", "source": VALUES, "items": items}
    study = load_study({}, {"space": [space], "jobs": [job], "verification": {"by": "site"}})
    with threads(Resources(2**30, 1, 1)) as pool:
        (read,) = read_inputs(study, MemoryStore(), pool)
    assert read.source.summary.endswith(f"left out {unused}")
