"""ONNX models, on a random linear layer whose answer NumPy can give."""

import numpy as np
import pytest
from PIL import Image

from embedgeom.encoders.embed import embed
from embedgeom.schemas.encoding import Encoding
from embedgeom.schemas.errors import InputError
from support.encoders import embedded, needs

onnx = needs("onnx")
needs("onnxruntime")


def save_model(path, shape, outputs=("fc7",), seed=0):
    """`fc7` is the flattened input times the matrix that this returns; `prob` is its softmax."""
    helper, real = onnx.helper, onnx.TensorProto.FLOAT
    weights = np.random.default_rng(seed).normal(size=(np.prod(shape[1:]), 5)).astype(np.float32)
    graph = helper.make_graph(
        [
            helper.make_node("Flatten", ["image"], ["flat"]),
            helper.make_node("MatMul", ["flat", "weights"], ["fc7"]),
            helper.make_node("Softmax", ["fc7"], ["prob"]),
        ],
        "linear",
        [helper.make_tensor_value_info("image", real, shape)],
        [helper.make_tensor_value_info(name, real, [shape[0], 5]) for name in outputs],
        [onnx.numpy_helper.from_array(weights, "weights")],
    )
    opset = helper.make_opsetid("", 17)
    onnx.save(helper.make_model(graph, opset_imports=[opset], ir_version=9), path)
    return weights


def pixels_of(folder, ids):
    return np.array([np.asarray(Image.open(folder / name)) for name in ids], float)


@pytest.mark.usefixtures("full_batches")
@pytest.mark.parametrize("batch", ["any", 1, 5])
def test_an_output_with_caffe_preprocessing(photos, tmp_path, to, batch):
    weights = save_model(tmp_path / "vgg.onnx", [batch, 3, 16, 24], ["prob", "fc7"])
    mean = (93.594, 104.7624, 129.1863)
    how = {"channels": "bgr", "scale": 1, "mean": mean}
    space = embedded(photos, to, encoder=f"onnx:{tmp_path}/vgg.onnx", output="fc7", preprocess=how)
    inputs = (pixels_of(photos, space.ids)[..., ::-1] - mean).transpose(0, 3, 1, 2)
    np.testing.assert_allclose(space.vectors, inputs.reshape(12, -1) @ weights, atol=0.01)
    assert space.provenance["preprocessing"]["size"] == [16, 24]


def test_cropping_colours_last_and_new_weights(photos, tmp_path, to):
    how = {"layout": "nhwc", "fit": "crop"}
    for seed in (0, 1):
        weights = save_model(tmp_path / "m.onnx", ["any", 16, 16, 3], seed=seed)
        space = embedded(photos, to, encoder=f"onnx:{tmp_path}/m.onnx", preprocess=how)
        inputs = pixels_of(photos, space.ids)[:, :, 4:20] / 255
        np.testing.assert_allclose(space.vectors, inputs.reshape(12, -1) @ weights, atol=1e-4)


def test_arcface_takes_only_aligned_crops(tmp_path, to, draw):
    weights = save_model(tmp_path / "r100.onnx", ["any", 3, 112, 112])
    options = {"encoder": "arcface", "checkpoint": str(tmp_path / "r100.onnx")}
    draw(tmp_path / "aligned.png", 0, (112, 112))
    space = embedded(tmp_path, to, **options)
    inputs = (pixels_of(tmp_path, space.ids).transpose(0, 3, 1, 2) - 127.5) / 127.5
    np.testing.assert_allclose(space.vectors, inputs.reshape(1, -1) @ weights, atol=0.01)

    draw(tmp_path / "portrait.png", 0, (92, 112))
    with pytest.raises(InputError, match=r"portrait\.png: .*not 92 x 112.*norm_crop"):
        embedded(tmp_path, to, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder": "onnx:two.onnx"}, "Set `output` to one of"),
        ({"encoder": "onnx:two.onnx", "output": "fc6"}, "Did you mean 'fc7'"),
        ({"encoder": "onnx:keras.onnx"}, "Change its size, channels or layout"),
        ({"encoder": "onnx:audio.onnx"}, "one float image input"),
        ({"encoder": "onnx:text.onnx"}, "not an ONNX model"),
        ({"encoder": "onnx:absent.onnx"}, "no such ONNX file"),
        ({"encoder": "arcface"}, "set `checkpoint`"),
    ],
)
def test_mistakes(photos, tmp_path, to, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    save_model("two.onnx", [1, 3, 8, 8], ["prob", "fc7"])
    save_model("keras.onnx", [1, 8, 8, 3])
    save_model("audio.onnx", [1, 400])
    (tmp_path / "text.onnx").write_text("not a model")
    with pytest.raises(InputError, match=message):
        embedded(photos, to, **options)


@pytest.mark.parametrize("location", ["tensors.bin", "data/" + "w" * 150])
def test_weights_in_another_file_count_and_may_move(photos, tmp_path, to, location):
    (folder := tmp_path / "model").joinpath("data").mkdir(parents=True)
    save_model(folder / "m.onnx", ["any", 3, 16, 24])
    model = onnx.load(folder / "m.onnx")
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location=location)
    before = embedded(photos, to, encoder=f"onnx:{folder}/m.onnx")
    (-np.fromfile(folder / location, np.float32)).tofile(folder / location)
    after = embedded(photos, to, encoder=f"onnx:{folder}/m.onnx")
    np.testing.assert_array_equal(after.vectors, -before.vectors)
    moved = folder.rename(tmp_path / "moved")
    assert embed(str(photos), Encoding(encoder=f"onnx:{moved}/m.onnx"), to).n_reused == 12
