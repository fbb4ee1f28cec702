"""Names, options, missing extras and plug-ins."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from pydantic import ValidationError

from embedgeom.schemas.encoding import Encoding
from embedgeom.schemas.errors import InputError
from support.encoders import embedded

PLUGIN = """
import numpy as np
from embedgeom.encoders.encoder import Encoder

class MeanColour(Encoder):
    takes = ("image",)
    options = ("encoder_options",)

    def encode(self, batch):
        gain = self.encoding.encoder_options.get("gain", 1)
        return [gain * np.mean(batch, axis=(1, 2))]

class Unlisted(MeanColour):
    def encode(self, batch):
        return super().encode(batch)[0][0]
"""


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    record = tmp_path / "site" / "colours-1.0.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text("Name: colours\nVersion: 1.0\n")
    (record / "entry_points.txt").write_text(
        "[embedgeom.encoders]\n"
        "colour = colours:MeanColour\nunlisted = colours:Unlisted\nmodule = colours\n"
    )
    (record.parent / "colours.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(record.parent)


@pytest.mark.usefixtures("plugin")
def test_another_package_adds_an_encoder(photos, to):
    space = embedded(photos, to, encoder="colour", encoder_options={"gain": 2})
    expected = [2 * np.mean(Image.open(photos / name), axis=(0, 1)) for name in space.ids]
    np.testing.assert_allclose(space.vectors, expected, rtol=1e-6)


@pytest.mark.usefixtures("plugin")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Name an encoder"),
        ({"encoder": "dino2"}, "Did you mean 'dinov2'"),
        ({"encoder": "color"}, "Did you mean 'colour'"),
        ({"encoder": "facebook/dinov2-small"}, "Did you mean 'hf:facebook/dinov2-small'"),
        ({"encoder": "models/vgg.onnx"}, "Did you mean 'onnx:models/vgg.onnx'"),
        ({"encoder": "pixels", "layer": 0}, "has no `layer`"),
        ({"encoder": "pixels", "media": "audio"}, "takes image, not audio"),
        ({"encoder": "module"}, "not a subclass"),
        ({"encoder": "unlisted"}, "must return a list of 1"),
    ],
)
def test_mistakes(photos, to, options, message):
    with pytest.raises(InputError, match=message):
        embedded(photos, to, **options)


@pytest.mark.parametrize(
    ("encoder", "package", "extra"),
    [
        ("dinov2", "transformers", "transformers"),
        ("hf:a/b", "torch", "transformers"),
        ("onnx:a.onnx", "onnxruntime", "onnx"),
        ("arcface", "onnxruntime", "onnx"),
    ],
)
def test_a_missing_extra_gives_the_command(photos, to, monkeypatch, encoder, package, extra):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(InputError, match=rf'needs .*{package}.*pip install "\.\[{extra}\]"'):
        embedded(photos, to, encoder=encoder)


def test_importing_needs_no_extra():
    code = (
        "import sys, embedgeom.encoders.embed, embedgeom.encoders.align;"
        "print(sorted({'torch', 'transformers', 'onnxruntime'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.parametrize("layer", [[], [1, 1]])
def test_a_list_of_layers_names_each_once(layer):
    with pytest.raises(ValidationError, match="each value once"):
        Encoding(layer=layer)


@pytest.mark.usefixtures("plugin")
def test_an_upgraded_plugin_embeds_everything_again(photos, tmp_path, to, monkeypatch, draw):
    before = embedded(photos, to, encoder="colour")
    (tmp_path / "site/colours-1.0.dist-info/METADATA").write_text("Name: colours\nVersion: 1.1\n")
    monkeypatch.setattr("colours.MeanColour.encode", lambda _, batch: [-np.mean(batch, (1, 2))])
    draw(photos / "di" / "new.png", 100)
    after = embedded(photos, to, encoder="colour")
    np.testing.assert_array_equal(after.vectors[:12], -before.vectors)
    assert (after.provenance["package"], after.provenance["package_version"]) == ("colours", "1.1")
