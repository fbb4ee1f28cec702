import numpy as np
import pytest

from embedgeom.ingest import open_source
from embedgeom.schemas.errors import InputError
from embedgeom.schemas.space import SpaceSpec


class Opened:
    """A source with its contents as plain Python values."""

    def __init__(self, source, **settings):
        self.source = open_source(SpaceSpec(name="x", source=source, **settings))
        items = self.source.items
        self.values = self.source.rows.read(0, self.source.rows.shape[0])
        self.ids = None if items.ids is None else items.ids.to_pylist()
        self.labels = None if items.labels is None else items.labels.to_pylist()
        self.features = items.features


@pytest.fixture
def load():
    return Opened


@pytest.fixture
def refusal():
    """The message with which a source is refused."""

    def message(source, **settings):
        with pytest.raises(InputError) as raised:
            Opened(source, **settings)
        return str(raised.value)

    return message


@pytest.fixture
def write(tmp_path):
    def write_text(text, name="file.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write_text


@pytest.fixture
def vectors():
    return np.random.default_rng(0).normal(size=(11, 4)).astype(np.float32)
