"""Downloaded models on real files, against the model called directly on one item at a time."""

import numpy as np
import pandas as pd
import pytest
import soundfile
from PIL import Image
from scipy.signal import resample_poly

import embedgeom
from support.encoders import downloadable, embedded, needs

torch = needs("torch")
transformers = needs("transformers")

pytestmark = pytest.mark.usefixtures("full_batches")

LONG = "The cat sleeps by the fire. " * 30 + "Interest rates rose again. " * 120
TEXTS = ["A cat sleeps.", "Yes", "Zoë, who was late, ran for the last train home.", LONG]


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def some_files(folder, step, tmp_path):
    """A manifest of every `step`-th file of a data set, and those files in order of id."""
    table = pd.read_csv(folder / "labels.csv")[::step].sort_values("item")
    table["path"] = [folder / path for path in table.path]
    table.to_csv(tmp_path / f"{folder.name}.csv", index=False)
    return tmp_path / f"{folder.name}.csv", list(table.path)


def assert_same(space, expected):
    np.testing.assert_allclose(space.vectors, torch.cat(expected), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("encoder", "name", "method"),
    [
        ("hf:facebook/dinov2-small", "facebook/dinov2-small", "forward"),
        ("siglip", "google/siglip-base-patch16-224", "get_image_features"),
    ],
)
def test_faces(data, tmp_path, to, encoder, name, method):
    model = transformers.AutoModel.from_pretrained(downloadable(name))
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    manifest, files = some_files(data / "orl_faces", 150, tmp_path)
    inputs = [processor(Image.open(file).convert("RGB"), return_tensors="pt") for file in files]
    space = embedded(manifest, to, encoder=encoder)
    assert_same(space, [getattr(model, method)(**each).pooler_output for each in inputs])
    assert len(space.provenance["revision"]) == 40
    assert space.provenance["preprocessing"]["image_mean"] == list(processor.image_mean)


def test_voices(data, tmp_path, to):
    name = downloadable("facebook/wav2vec2-base-960h")
    model = transformers.AutoModel.from_pretrained(name)
    processor = transformers.AutoFeatureExtractor.from_pretrained(name)
    manifest, files = some_files(data / "fsdd", 70, tmp_path)
    sounds = [resample_poly(soundfile.read(file, dtype="float32")[0], 2, 1) for file in files]
    inputs = [processor(sound, sampling_rate=16_000, return_tensors="pt") for sound in sounds]
    space = embedded(manifest, to, encoder="wav2vec2", checkpoint=name)
    assert_same(space, [model(**each).last_hidden_state.mean(dim=1) for each in inputs])


def test_sentences(tmp_path, to):
    name = downloadable("sentence-transformers/all-MiniLM-L6-v2")
    model = needs("sentence_transformers").SentenceTransformer(name, device="cpu")
    pd.DataFrame({"text": TEXTS, "label": list("abab")}).to_csv(tmp_path / "t.csv", index=False)
    space = embedded(tmp_path / "t.csv", to, encoder=f"hf:{name}")
    assert_same(space, [model.encode([text], convert_to_tensor=True) for text in TEXTS])
    assert (space.ids, space.labels) == (list("0123"), list("abab"))


def test_siglip_pads_texts_as_in_its_training(tmp_path, to):
    needs("sentencepiece")
    name = downloadable("google/siglip-base-patch16-224")
    model = transformers.AutoModel.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    pd.DataFrame({"text": TEXTS[:2]}).to_csv(tmp_path / "t.csv", index=False)
    inputs = [tokenizer(text, padding="max_length", return_tensors="pt") for text in TEXTS[:2]]
    space = embedded(tmp_path / "t.csv", to, encoder="siglip")
    assert_same(space, [model.get_text_features(**each).pooler_output for each in inputs])


STUDY = """
jobs = ["cka"]
space = [
    {{ name = "dino", dataset = "faces", source = "orl_faces.csv", encoder = "hf:{}" }},
    {{ name = "siglip", dataset = "faces", source = "orl_faces.csv", encoder = "hf:{}" }},
    {{ name = "w2v", dataset = "voices", source = "fsdd.csv", encoder = "hf:{}", layer = [2, 12] }},
    {{ name = "mini", dataset = "texts", source = "texts.csv", encoder = "hf:{}", layer = [0, 6] }},
]
"""


def test_a_study_embeds_and_compares_in_one_call(data, tmp_path):
    models = [
        "facebook/dinov2-small",
        "google/siglip-base-patch16-224",
        "facebook/wav2vec2-base-960h",
        "sentence-transformers/all-MiniLM-L6-v2",
    ]
    some_files(data / "orl_faces", 80, tmp_path)
    some_files(data / "fsdd", 60, tmp_path)
    pd.DataFrame({"text": [*TEXTS, "No"]}).to_csv(tmp_path / "texts.csv", index=False)
    (tmp_path / "study.toml").write_text(STUDY.format(*map(downloadable, models)))
    pairs = embedgeom.run(tmp_path / "study.toml").table("pairs").sort_values("dataset")
    assert pairs.space_b.tolist() == ["siglip", "mini-layer6", "w2v-layer12"]
    assert pairs.n_units.tolist() == [5, 5, 5]
    assert pairs.cka.between(0.3, 0.999).all()
