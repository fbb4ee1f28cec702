"""Architectures and options, on tiny random models."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from PIL import Image

import embedgeom
from embedgeom.encoders.embed import embed
from embedgeom.encoders.models.checkpoint import Checkpoint
from embedgeom.schemas.encoding import Encoding
from embedgeom.schemas.errors import InputError
from support.encoders import Space, embedded, needs
from support.tiny_models import TEXTS, TINY, WORDS, assert_same, word_tokenizer

torch = needs("torch")
hf = needs("transformers")

pytestmark = pytest.mark.usefixtures("full_batches")

VISION = {**TINY, "intermediate_size": 32, "image_size": 16, "patch_size": 8}
SPEECH = {**TINY, "intermediate_size": 32, "conv_dim": (8,) * 7, "num_conv_pos_embedding_groups": 2}
LARGE_STYLE = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}


def image_processor():
    return hf.ViTImageProcessorPil(size={"height": 16, "width": 16})


def images_alone(folder):
    files = sorted(folder.rglob("*.png"), key=str)
    return [image_processor()(Image.open(file), return_tensors="pt") for file in files]


def sounds_alone(folder, processor):
    sounds = [soundfile.read(file, dtype="float32")[0] for file in sorted(folder.glob("?.wav"))]
    return [processor(sound, sampling_rate=16_000, return_tensors="pt") for sound in sounds]


def texts_alone():
    return [torch.tensor([[WORDS.index(word) for word in text.split()]]) for text in TEXTS]


def test_clip_projects_images_and_texts(save, photos, texts, to):
    text = {**TINY, "vocab_size": 4, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
    model = hf.CLIPModel(hf.CLIPConfig(vision_config=VISION, text_config=text, projection_dim=6))
    (texts / "3.txt").write_text("a c " * 50)
    options = {"encoder": "clip", "checkpoint": save(model, image_processor(), word_tokenizer())}
    images = [model.get_image_features(**each).pooler_output for each in images_alone(photos)]
    assert_same(embedded(photos, to, **options), images)
    tokens = [*texts_alone(), torch.tensor([[1, 3] * 50])[:, :77]]
    sentences = [model.get_text_features(each).pooler_output for each in tokens]
    assert_same(embedded(texts, to, **options), sentences)


@pytest.mark.parametrize("style", [{}, LARGE_STYLE], ids=["group norm", "layer norm"])
@pytest.mark.parametrize("encoder", ["wavlm", "hubert", "wav2vec2"])
def test_a_recordings_vector_does_not_depend_on_its_batch(save, noises, to, encoder, style):
    model = hf.AutoModel.from_config(hf.AutoConfig.for_model(encoder, **SPEECH, **style))
    processor = hf.Wav2Vec2FeatureExtractor(return_attention_mask=bool(style))
    soundfile.write(noises / "click.wav", np.ones(399) / 2, 16_000)
    encoding = Encoding(encoder=encoder, checkpoint=save(model, processor), max_skipped=0.2)
    result = embed(str(noises), encoding, to)
    alone = [model(**each).last_hidden_state.mean(1) for each in sounds_alone(noises, processor)]
    assert_same(Space.at(to), alone)
    assert [each.item for each in result.skipped] == ["click.wav"]


def test_whisper_pools_its_encoder_over_the_sound_alone(save, noises, to):
    sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 8}
    halves = {f"{half}_{name}": n for half in ("encoder", "decoder") for name, n in sizes.items()}
    model = hf.WhisperModel(hf.WhisperConfig(d_model=8, **halves))
    processor = hf.WhisperFeatureExtractor()
    soundfile.write(noises / "5.wav", np.random.default_rng(1).uniform(-1, 1, 500_000), 16_000)
    space = embedded(noises, to, encoder=f"hf:{save(model, processor)}")
    states = [model.encoder(**each).last_hidden_state for each in sounds_alone(noises, processor)]
    frames = [10, 29, 2, 29, 18, 1500]
    assert_same(space, [each[:, :n].mean(1) for each, n in zip(states, frames, strict=True)])


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ("mean", lambda states: states.mean(1)),
        ("max", lambda states: states.amax(1)),
        ("cls", lambda states: states[:, 0]),
        ("last", lambda states: states[:, -1]),
    ],
)
def test_pooling_ignores_padding(save, texts, to, pooling, pool):
    model = hf.GPT2Model(hf.GPT2Config(**TINY, vocab_size=4, bos_token_id=0, eos_token_id=0))
    checkpoint = save(model, word_tokenizer(padding_side="left"))
    space = embedded(texts, to, encoder=f"hf:{checkpoint}", pooling=pooling)
    assert_same(space, [pool(model(each).last_hidden_state) for each in texts_alone()])


def test_all_layers_come_from_one_pass(save, photos, to, monkeypatch):
    model = hf.Dinov2Model(hf.Dinov2Config(**VISION))
    encoding = Encoding(encoder="dinov2", checkpoint=save(model, image_processor()), layer=[0, -1])
    states = [model(**x, output_hidden_states=True).hidden_states for x in images_alone(photos)]
    sizes, forward = [], hf.Dinov2Model.forward

    def counted(self, pixel_values, **options):
        sizes.append(len(pixel_values))
        return forward(self, pixel_values, **options)

    monkeypatch.setattr(hf.Dinov2Model, "forward", counted)
    spaces = embed(str(photos), encoding, to).spaces
    assert sizes == [1, 1, 1, 12]  # The trial on loading, and the check that an output repeats.
    assert [url.rpartition("/")[2] for url in spaces] == ["space-layer0.zarr", "space-layer-1.zarr"]
    for url, layer in zip(spaces, encoding.layer, strict=True):
        assert_same(Space.at(url), [each[layer].mean(1) for each in states])


def test_another_layer_leaves_the_stored_ones_untouched(save, photos, tmp_path, to):
    encoder = f"hf:{save(hf.Dinov2Model(hf.Dinov2Config(**VISION)), image_processor())}"
    written = []
    for layers in ([1], [1, 2]):
        assert embed(str(photos), Encoding(encoder=encoder, layer=layers), to).n_embedded == 12
        written.append({path: path.stat().st_mtime_ns for path in tmp_path.glob("*layer1*/**/*")})
    assert written[0] == written[1] != {}


def test_threads_share_one_model(save, photos, to, monkeypatch):
    monkeypatch.undo()  # Back to many small tasks.
    model = hf.Dinov2Model(hf.Dinov2Config(**VISION))
    encoding = Encoding(encoder=f"hf:{save(model, image_processor())}", layer=1, batch_size=1)
    with ThreadPoolExecutor(6) as executor:
        embed(str(photos), encoding, to, executor=executor)
    states = [model(**x, output_hidden_states=True).hidden_states for x in images_alone(photos)]
    assert_same(Space.at(to), [each[1].mean(1) for each in states])


def test_a_convolutional_layer_is_pooled_over_its_positions(save, photos, to):
    model = hf.ResNetModel(hf.ResNetConfig(embedding_size=4, hidden_sizes=[8, 16], depths=[1, 1]))
    space = embedded(photos, to, encoder=f"hf:{save(model, image_processor())}", layer=1)
    states = [model(**x, output_hidden_states=True).hidden_states for x in images_alone(photos)]
    assert_same(space, [each[1].mean(dim=(2, 3)) for each in states])


def test_an_untrained_pooler_is_never_used(save, photos, to):
    model = hf.ViTForImageClassification(hf.ViTConfig(**VISION))
    encoder = f"hf:{save(model, image_processor())}"
    alone = [model.vit(**each).last_hidden_state.mean(1) for each in images_alone(photos)]
    assert_same(embedded(photos, to, encoder=encoder), alone)
    with pytest.raises(InputError, match="no trained pooled output"):
        embedded(photos, to, encoder=encoder, pooling="model")


def test_revisions_are_followed_to_their_commits(save, photos, tmp_path, to, monkeypatch):
    repository = tmp_path / "hub" / "models--lab--net"
    (repository / "refs").mkdir(parents=True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    def publish(branch, commit):
        model = hf.Dinov2Model(hf.Dinov2Config(**VISION))
        shutil.move(save(model, image_processor()), repository / "snapshots" / commit)
        (repository / "refs" / branch).write_text(commit)
        return [model(**each).pooler_output for each in images_alone(photos)]

    encoding = Encoding(encoder="hf:lab/net", revision=["early", "main"])
    early = publish("early", "a" * 40)
    for commit, n_embedded in [("b" * 40, 24), ("c" * 40, 12)]:
        latest = publish("main", commit)
        result = embed(str(photos), encoding, to)
        assert result.n_embedded == n_embedded
        assert_same(Space.at(result.spaces[0]), early)
        assert_same(Space.at(result.spaces[1]), latest)
        assert Space.at(result.spaces[1]).provenance["revision"] == commit
    with pytest.raises(InputError, match=r"lab/net \(revision late\) is neither"):
        embedded(photos, to, encoder="hf:lab/net", revision="late")


def test_remote_code_is_not_run_by_default(tmp_path, photos, to):
    folder, mark = tmp_path / "custom", tmp_path / "ran"
    folder.mkdir()
    classes = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    (folder / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    (folder / "own.py").write_text(f"open({str(mark)!r}, 'w').close()")
    with pytest.raises(InputError, match=r"custom code.*`trust_remote_code`"):
        embedded(photos, to, encoder=f"hf:{folder}")
    assert not mark.exists()


def test_mistakes(save, photos, noises, texts, tmp_path, to):
    encoder = f"hf:{save(hf.Dinov2Model(hf.Dinov2Config(**VISION)), image_processor())}"
    for source, options, message in [
        (photos, {"layer": [1, 3]}, "no layer 3. Choose from 0 to 2"),
        (photos, {"layer": 1, "pooling": "model"}, "so it has no `layer`"),
        (photos, {"revision": "main"}, "has no revisions"),
        (noises, {}, "cannot preprocess audio"),
        (texts, {}, "cannot preprocess text"),
    ]:
        with pytest.raises(InputError, match=message):
            embedded(source, to, encoder=encoder, **options)

    hf.Dinov2Config(**VISION | {"num_hidden_layers": 3}).save_pretrained(tmp_path / "model")
    with pytest.raises(InputError, match="its vectors would be random"):
        embedded(photos, to, encoder=encoder)
    (tmp_path / "model" / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="cannot be loaded"):
        embedded(photos, to, encoder=encoder)


@pytest.mark.parametrize("family", ["WavLM", "Wav2Vec2", "UniSpeechSat"])
def test_a_speaker_model_gives_its_x_vector(save, noises, to, family):
    sizes = {"tdnn_dim": (8,) * 5, "xvector_output_dim": 6, "use_weighted_layer_sum": True}
    config = getattr(hf, f"{family}Config")(**SPEECH, **sizes, initializer_range=0.3)
    model, processor = getattr(hf, f"{family}ForXVector")(config), hf.Wav2Vec2FeatureExtractor()
    soundfile.write(noises / "5.wav", np.random.default_rng(1).uniform(-1, 1, 10**5), 16_000)
    options = {"encoder": f"hf:{save(model, processor)}", "max_skipped": 0.4}
    sounds = sounds_alone(noises, processor)
    space = embedded(noises, to, **options)
    assert space.ids == ["1.wav", "3.wav", "4.wav", "5.wav"]  # The others leave it no frames.
    assert_same(space, [model(**sounds[number]).embeddings for number in (1, 3, 4, 5)])
    tokens = [model.base_model(**each).last_hidden_state.mean(1) for each in sounds]
    assert_same(embedded(noises, to, **options, pooling="mean"), tokens)


def test_one_tower_keeps_its_projection(save, photos, texts, to):
    model = hf.CLIPVisionModelWithProjection(hf.CLIPVisionConfig(**VISION, projection_dim=6))
    encoder = f"hf:{save(model, image_processor())}"
    outputs = [model(**each, output_hidden_states=True) for each in images_alone(photos)]
    assert_same(embedded(photos, to, encoder=encoder), [each.image_embeds for each in outputs])
    first_layer = [each.hidden_states[1].mean(1) for each in outputs]
    assert_same(embedded(photos, to, encoder=encoder, layer=1), first_layer)

    tokens = {"vocab_size": 4, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
    model = hf.CLIPTextModelWithProjection(hf.CLIPTextConfig(**TINY, **tokens, projection_dim=6))
    space = embedded(texts, to, encoder=f"hf:{save(model, word_tokenizer())}")
    assert_same(space, [model(each).text_embeds for each in texts_alone()])


def test_a_model_with_no_tokens_among_its_outputs(save, texts, to):
    model = hf.DPRContextEncoder(hf.DPRConfig(**TINY, vocab_size=4, projection_dim=6))
    space = embedded(texts, to, encoder=f"hf:{save(model, word_tokenizer())}")
    assert_same(space, [model(each).pooler_output for each in texts_alone()])


def test_a_masked_autoencoder_sees_the_whole_image(save, photos, tmp_path, to):
    model = hf.ViTMAEModel(hf.ViTMAEConfig(**VISION))
    encoder = f"hf:{save(model, image_processor())}"
    once, again = (embedded(photos, tmp_path / name, encoder=encoder) for name in "ab")
    np.testing.assert_array_equal(once.vectors, again.vectors)
    model.config.mask_ratio = 0.0
    assert_same(once, [model(**each).last_hidden_state.mean(1) for each in images_alone(photos)])


def test_texts_take_a_prompt_and_are_cut_to_what_the_model_can_read(save, texts, photos, to):
    config = hf.RobertaConfig(**TINY, vocab_size=4, pad_token_id=0, max_position_embeddings=5)
    model = hf.RobertaModel(config)
    encoder = f"hf:{save(model, word_tokenizer())}"
    cut = [model(each[:, :4]).last_hidden_state.mean(1) for each in texts_alone()]
    assert_same(embedded(texts, to, encoder=encoder), cut)
    prompted = [torch.cat([torch.tensor([[3]]), each], 1)[:, :3] for each in texts_alone()]
    space = embedded(texts, to, encoder=encoder, prompt="c ", max_tokens=3)
    assert_same(space, [model(each).last_hidden_state.mean(1) for each in prompted])
    for source, options, message in [
        (texts, {"max_tokens": 5}, "at most 4 tokens"),
        (texts, {"prompt_name": "query"}, "no named prompts"),
        (photos, {"prompt": "a"}, "is for text"),
    ]:
        with pytest.raises(InputError, match=message):
            embedded(source, to, encoder=encoder, **options)


def test_an_encoder_decoder_with_no_limit_of_its_own_reads_its_tokenizers_length(save, texts, to):
    model = hf.T5Model(
        hf.T5Config(vocab_size=4, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    )
    encoder = f"hf:{save(model, word_tokenizer(model_max_length=600))}"
    (texts / "3.txt").write_text("a " * 512 + "c " * 200)
    tokens = [*texts_alone(), torch.tensor([[1] * 512 + [3] * 88])]
    expected = [model.encoder(each).last_hidden_state.mean(1) for each in tokens]
    assert_same(embedded(texts, to, encoder=encoder), expected)


def test_a_file_that_a_mirror_lacks_is_absent_but_a_failed_request_is_an_error(monkeypatch):
    def answer(status):
        def download(*arguments, **options):
            cause = OSError()
            cause.response = SimpleNamespace(status_code=status)
            raise needs("huggingface_hub.errors").LocalEntryNotFoundError("No file.") from cause

        monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
        return Checkpoint("lab/net", "a" * 40, trust_remote_code=False).read("modules.json")

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    assert answer(404) is None
    with pytest.raises(InputError, match="lab/net"):
        answer(503)


def test_a_model_in_memory_equals_its_checkpoint_and_is_left_as_it_was(save, noises, tmp_path):
    checkpoint = save(hf.WavLMForCTC(hf.WavLMConfig(**SPEECH)), hf.Wav2Vec2FeatureExtractor())
    model = hf.WavLMForCTC.from_pretrained(checkpoint).train()
    structure, threads = repr(model), torch.get_num_threads()
    ours, named = (
        embedgeom.embed(noises, each, layer=[1, 2]) for each in (model, f"hf:{checkpoint}")
    )
    for layer in (1, 2):
        np.testing.assert_allclose(ours[layer].vectors[:], named[layer].vectors[:], atol=2e-5)
    assert (repr(model), model.training, torch.get_num_threads()) == (structure, True, threads)


def test_a_model_in_memory_takes_a_processor_and_keeps_its_head_and_precision(photos):
    model = hf.CLIPVisionModelWithProjection(hf.CLIPVisionConfig(**VISION, projection_dim=6))
    expected = torch.cat([model(**each).image_embeds for each in images_alone(photos)]).detach()
    for dtype, tolerance in [(torch.float32, 2e-5), (torch.bfloat16, 0.1)]:
        space = embedgeom.embed(photos, model.to(dtype), processor=image_processor())
        np.testing.assert_allclose(space.vectors[:], expected, atol=tolerance)
    with pytest.raises(InputError, match="as `processor`"):
        embedgeom.embed(photos, model)
