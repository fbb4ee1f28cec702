"""What the tests of tiny random Hugging Face models share."""

import numpy as np

from support.encoders import needs

TINY = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
WORDS = ["end", "a", "b", "c"]
TEXTS = ["a b c a b", "c", "b a"]


def word_tokenizer(**settings):
    hf, tokenizers = needs("transformers"), needs("tokenizers")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: n for n, w in enumerate(WORDS)}))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return hf.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="end", **settings)


def assert_same(space, expected):
    np.testing.assert_allclose(space.vectors, needs("torch").cat(expected), atol=2e-5)
