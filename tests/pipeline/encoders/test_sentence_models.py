"""Models of sentence-transformers, tiny and random, against that library."""

import json
import shutil

import numpy as np
import pytest

import embedgeom
from embedgeom.encoders.embed import assign, embed
from embedgeom.encoders.estimate import estimate
from embedgeom.schemas.encoding import Encoding
from embedgeom.schemas.errors import InputError
from support.encoders import embedded, needs
from support.tiny_models import TEXTS, TINY, assert_same, word_tokenizer

hf = needs("transformers")

pytestmark = pytest.mark.usefixtures("full_batches")


@pytest.fixture
def sentence_model(save, tmp_path):
    """With class-token pooling, a dense layer, a default prompt and a length of its own."""
    library = needs("sentence_transformers")
    modules = needs("sentence_transformers.sentence_transformer.modules")
    config = hf.BertConfig(**TINY, intermediate_size=8, vocab_size=4, max_position_embeddings=9)
    network = save(hf.BertModel(config), word_tokenizer(pad_token="end"))
    stages = [modules.Transformer(network, max_seq_length=4), modules.Pooling(16, "cls")]
    model = library.SentenceTransformer(
        modules=[*stages, modules.Dense(16, 5), modules.Normalize()],
        prompts={"passage": "b ", "query": "c a "},
        default_prompt_name="passage",
    )
    model.save(str(tmp_path / "sentences"), create_model_card=False)
    return model, tmp_path / "sentences"


@pytest.mark.parametrize(
    "options", [{}, {"prompt": "a "}, {"prompt": ""}, {"prompt_name": "query"}, {"max_tokens": 9}]
)
def test_a_sentence_model_equals_its_library(sentence_model, texts, to, options):
    model, folder = sentence_model
    space = embedded(texts, to, encoder=f"hf:{folder}", **options)
    model.max_seq_length = options.get("max_tokens", 4)
    prompt = {name: value for name, value in options.items() if name != "max_tokens"}
    np.testing.assert_allclose(space.vectors, [model.encode(t, **prompt) for t in TEXTS], atol=1e-6)


def test_a_sentence_models_layers_see_its_own_inputs(sentence_model, texts, to):
    model, folder = sentence_model
    tokens = [model.encode(text, output_value="token_embeddings")[None] for text in TEXTS]
    for options in ({"layer": 2}, {"pooling": "mean"}):
        space = embedded(texts, to, encoder=f"hf:{folder}", **options)
        assert_same(space, [each.mean(1) for each in tokens])


def test_weights_in_a_subfolder_count_and_may_move(sentence_model, texts, tmp_path, to):
    model, folder = sentence_model
    embedded(texts, to, encoder=f"hf:{folder}")
    model[2].linear.weight.data *= -1
    model[2].save(str(folder / "2_Dense"))
    space = embedded(texts, to, encoder=f"hf:{folder}")
    np.testing.assert_allclose(space.vectors, model.encode(TEXTS), atol=1e-6)
    moved = shutil.move(folder, tmp_path / "elsewhere" / folder.name)
    assert embed(str(texts), Encoding(encoder=f"hf:{moved}"), to).n_reused == 3


def test_mistakes_with_a_sentence_model(sentence_model, texts, to):
    folder = sentence_model[1]

    def refusal(file=None, changes=None, **options):
        if file:
            (folder / file).write_text(
                json.dumps(json.loads((folder / file).read_text()) | changes)
            )
        with pytest.raises(InputError) as caught:
            embedded(texts, to, encoder=f"hf:{folder}", **options)
        return str(caught.value)

    assert "Did you mean 'query'" in refusal(prompt_name="querry")
    assert "at most 9 tokens" in refusal(max_tokens=10)
    assert "would be random" in refusal("config.json", {"num_hidden_layers": 3})
    sparse = {"model_type": "SparseEncoder"}
    assert "is a SparseEncoder" in refusal("config_sentence_transformers.json", sparse)


def test_a_sentence_model_in_memory(sentence_model):
    model = sentence_model[0]
    space = embedgeom.embed(TEXTS, model, prompt_name="query", max_tokens=3)
    assert model.max_seq_length == 4
    tokens = [model.encode(text, output_value="token_embeddings").mean(0) for text in TEXTS]
    np.testing.assert_allclose(embedgeom.embed(TEXTS, model, layer=2).vectors[:], tokens, atol=2e-5)
    model.max_seq_length = 3
    np.testing.assert_allclose(
        space.vectors[:], model.encode(TEXTS, prompt_name="query"), atol=1e-6
    )


@pytest.mark.parametrize(("layer", "width"), [(None, 5), ([1, 2], 16)])
def test_plan_finds_a_models_width_without_loading_it(sentence_model, texts, to, layer, width):
    (sentence_model[1] / "model.safetensors").unlink()
    encoding = Encoding(encoder=f"hf:{sentence_model[1]}", layer=layer)
    (found,) = estimate(assign(str(texts), encoding, to, 0, None))
    assert [each.rows.shape for each in found.sources] == [(3, width)] * len(layer or [0])
