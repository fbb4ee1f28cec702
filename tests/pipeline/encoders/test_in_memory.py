"""`embedgeom.embed`: names, modules and functions, on files and on objects."""

import copy
import gc
import os

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import embedgeom
from embedgeom import InputError, embed
from support.encoders import needs

torch = needs("torch")
nn = torch.nn

pytestmark = pytest.mark.filterwarnings("error::embedgeom.MeasureWarning")

X = np.random.default_rng(0).normal(size=(40, 6))
WORDS = [f"{'a' * (number % 7)} {'e' * number}x" for number in range(12)]


def letters(texts):
    return [[text.count(letter) for letter in "aex"] for text in texts]


def mean_colour(images):
    return [np.mean(image, axis=(0, 1)) for image in images]


def assert_same(space, expected):
    expected = expected.detach() if torch.is_tensor(expected) else expected
    np.testing.assert_allclose(space.vectors[:], expected, atol=1e-5)


@pytest.fixture
def network():
    torch.manual_seed(0)
    stages = (
        nn.Linear(6, 5),
        nn.ReLU(inplace=True),
        nn.BatchNorm1d(5),
        nn.Dropout(),
        nn.Linear(5, 3),
    )
    return nn.Sequential(*stages)


def test_a_name_gives_a_source_that_lasts_as_long_as_its_vectors(photos, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    space = embed(photos, "pixels", preprocess={"size": 4})
    assert space.items.label.tolist() == ["ann"] * 5 + ["bob"] * 4 + ["cy"] * 3
    assert embedgeom.cka(space, embed(photos, "pixels", preprocess={"size": 4})) == pytest.approx(1)
    vectors = embedgeom.read_space(space).vectors
    del space
    gc.collect()
    assert vectors[:].shape == (12, 48)
    del vectors
    gc.collect()
    assert not list(scratch.iterdir())


def test_every_form_of_a_source_gives_the_same_rows_in_its_own_order(photos, monkeypatch):
    monkeypatch.chdir(photos)
    names = sorted(path.relative_to(photos) for path in photos.rglob("*.png"))[::-1]
    images = [Image.open(name) for name in names]
    manifest = pd.DataFrame({"path": names}, pd.Index(range(50, 62), name="photo"))
    for source in (images, iter(images), names, list(map(str, names)), manifest, manifest.path):
        assert_same(embed(source, mean_colour), mean_colour(images))
    assert embed(manifest, "pixels").items.columns.tolist() == ["item", "path", "photo"]


def test_a_list_has_ids_only_where_its_places_do_not_serve():
    space = embed(WORDS, letters, labels=[number % 2 for number in range(12)])
    assert space.items.to_dict("list") == {"label": list("01" * 6)}
    assert embedgeom.cka(embed(WORDS, letters), np.array(letters(WORDS))) == pytest.approx(1)
    named = pd.Series(WORDS, [f"w{number}" for number in range(12)])
    assert embedgeom.cka(embed(named, letters), embed(named[::-1], letters)) == pytest.approx(1)
    with pytest.warns(embedgeom.MeasureWarning, match="item 1 of the source: the text is empty"):
        gapped = embed(["a", " ", "e"], letters, max_skipped=0.5)
    assert (gapped.items["item"].tolist(), gapped.skipped[0].item) == (["0", "2"], "1")


def test_a_modules_layers_come_out_and_it_is_left_as_it_was(network):
    before, x = copy.deepcopy(network), torch.from_numpy(X).float()
    spaces = embed(X, network, layer=[0, 1, "2", -1])
    assert network.training
    assert not any(part._forward_hooks for part in network)
    torch.testing.assert_close(network.state_dict(), before.state_dict())
    for layer, depth in [(0, 0), (1, 1), ("2", 3), (-1, 5)]:
        assert_same(spaces[layer], before.eval()[:depth](x))
    assert_same(embed(x, network), before(x))


def test_a_list_of_layers_is_one_source_of_a_run(network):
    spaces = embed(X, network, layer=[1, 5])
    table = embedgeom.run({"net": spaces, "input": X}, jobs=["cka"]).table("spaces")
    assert sorted(table.space) == ["input", "net-layer1", "net-layer5"]
    assert sorted(table.layer.dropna()) == [1, 5]
    (pair,) = embedgeom.run(spaces, jobs=["cka"]).table("pairs").itertuples()
    assert (pair.space_a, pair.space_b) == ("layer1", "layer5")
    assert pair.cka == pytest.approx(embedgeom.cka(spaces[1], spaces[5]))
    for call in (embedgeom.dimension, embedgeom.read_space):
        with pytest.raises(InputError, match=r"Choose one, as in spaces\[1\]"):
            call(spaces)


def test_images_of_several_sizes_through_a_convolution(photos, draw):
    draw(photos / "ann" / "wide.png", 100, size=(40, 9))
    module = nn.Conv2d(3, 4, 3).double()
    space = embed(photos, module, pooling="max")
    pixels = [np.array(Image.open(photos / name)) / 255 for name in space.items["item"]]
    maps = [module(torch.from_numpy(each).permute(2, 0, 1)) for each in pixels]
    assert_same(space, torch.stack([each.amax((1, 2)) for each in maps]))


def test_a_processor_makes_a_modules_input(noises):
    module = nn.Linear(100, 2)
    space = embed(noises, module, processor=lambda sound: torch.tensor(sound.samples[:100]))
    starts = embed(noises, lambda sounds: [sound.samples[:100] for sound in sounds])
    assert_same(space, module(torch.tensor(starts.vectors[:])))
    with pytest.raises(InputError, match="which sampling rate"):
        embed(noises, module)


def test_an_objects_vectors_are_never_reused(to):
    gain = 1

    def scaled(rows):
        return gain * rows

    assert_same(embed(X, scaled, to=to), X)
    gain = 2
    assert os.fspath(embed(X, scaled, to=to)) == to
    assert_same(embedgeom.read_space(to), 2 * X)


@pytest.mark.parametrize(
    ("source", "encoder", "options", "message"),
    [
        (X, lambda rows: rows[0], {}, "must take a batch"),
        (X, lambda rows: None, {}, "must take a batch"),
        (X, lambda rows: rows - rows.mean(axis=0) + 1, {}, "in a batch than alone"),
        (X, lambda rows: rows + np.random.rand(), {}, "two different vectors"),
        ([np.ones(2), np.ones(3)], lambda rows: rows, {}, "the same width"),
        (X, np.tanh, {"layer": 1}, "has no `layer`"),
        (X, np.tanh, {"labels": [1, 2]}, "Give 40"),
        (X, np.tanh, {"batch_sise": 2}, "Did you mean 'batch_size'"),
        (X, np.tanh, {"device": "cuda"}, "no device 'cuda'"),
        (X, "pixels", {}, "holds array, and the encoder takes image"),
        (X, 3, {}, "is no encoder"),
        (X, nn.Identity(), {"layer": 1}, "not a Sequential"),
        (X, nn.Sequential(nn.Tanh()), {"layer": 2}, "Choose from 0 to 1"),
        (X, nn.Sequential(nn.Tanh()), {"layer": "fc"}, "no layer 'fc'. Choose from: 0"),
        (X, nn.Sequential(*[nn.Tanh()] * 2), {"layer": 1}, "runs 2 times"),
        ([], letters, {}, "nothing to embed"),
        (["a", None], letters, {}, "holds None, text"),
        ({"a": "b"}, letters, {}, "A dict cannot be embedded"),
    ],
)
def test_mistakes(source, encoder, options, message):
    with pytest.raises(InputError, match=message):
        embed(source, encoder, **options)
