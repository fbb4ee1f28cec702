import numpy as np
import pytest
import soundfile
from PIL import Image

from support.encoders import needs
from support.tiny_models import TEXTS


@pytest.fixture
def draw():
    """Writes an image that no other seed gives."""

    def write(path, seed, size=(24, 16)):
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(seed).integers(256, size=(*size[::-1], 3), dtype=np.uint8)
        Image.fromarray(pixels).save(path)

    return write


@pytest.fixture
def photos(tmp_path, draw):
    """Twelve images as person/video/frame: five of ann, four of bob and three of cy."""
    people = ["ann"] * 5 + ["bob"] * 4 + ["cy"] * 3
    for number, person in enumerate(people):
        draw(tmp_path / "photos" / person / "video" / f"{number}.png", number)
    return tmp_path / "photos"


@pytest.fixture
def noises(tmp_path):
    """Five recordings at 16 kHz, of four lengths."""
    folder = tmp_path / "noises"
    folder.mkdir()
    rng = np.random.default_rng(0)
    for number, length in enumerate([3000, 9000, 401, 9000, 5555]):
        soundfile.write(folder / f"{number}.wav", rng.uniform(-0.5, 0.5, length), 16_000)
    return folder


@pytest.fixture
def to(tmp_path):
    return str(tmp_path / "space.zarr")


@pytest.fixture
def full_batches(monkeypatch):
    """A few items would otherwise be spread over the cores, one to a batch."""
    monkeypatch.setattr("embedgeom.encoders.embed._tasks", lambda values, most: [values])


@pytest.fixture
def save(tmp_path):
    """Saves a model with its processors, as a checkpoint."""

    def write(model, *processors):
        for each in (model, *processors):
            each.save_pretrained(tmp_path / "model")
        model.eval().requires_grad_(False)
        return str(tmp_path / "model")

    needs("torch").manual_seed(0)
    return write


@pytest.fixture
def texts(tmp_path):
    (tmp_path / "texts").mkdir()
    for number, text in enumerate(TEXTS):
        (tmp_path / "texts" / f"{number}.txt").write_text(text)
    return tmp_path / "texts"
