"""The encoders that run Hugging Face models. Only `load` imports torch."""

import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from numpy.typing import NDArray

from embedgeom.encoders.encoder import Encoder, ModelSize, listed
from embedgeom.encoders.extras import require
from embedgeom.encoders.models.checkpoint import Checkpoint
from embedgeom.encoders.models.sizes import size_of
from embedgeom.schemas.encoding import Encoding, Media
from embedgeom.schemas.errors import InputError

if TYPE_CHECKING:
    from embedgeom.encoders.models.model_inputs import ModelInputs
    from embedgeom.encoders.models.sentence_model import SentenceModel

TEXT_OPTIONS = ("prompt", "prompt_name", "max_tokens")


class HuggingFace(Encoder):
    """`hf:MODEL`: a model on the Hub, or a folder that `save_pretrained` wrote."""

    takes: ClassVar[tuple[Media, ...]] = ("image", "audio", "text")
    options: ClassVar[tuple[str, ...]] = (
        *("revision", "layer", "pooling", "trust_remote_code"),
        *TEXT_OPTIONS,
    )
    libraries = ("torch", "transformers", "tokenizers", "sentence-transformers", "timm")

    def __init__(self, encoding: Encoding, media: Media) -> None:
        super().__init__(encoding, media)
        require("transformers", f"The encoder {encoding.encoder!r}")
        if encoding.pooling == "model" and encoding.layer is not None:
            raise InputError(
                'pooling = "model" is the output of the whole model, so it has no `layer`. '
                "Remove one of them, or pool by mean, max, cls or last."
            )
        for option in TEXT_OPTIONS if media != "text" else ():
            if getattr(encoding, option) is not None:
                raise InputError(f"`{option}` is for text, and these are {media} files. Remove it.")
        if names := [layer for layer in listed(encoding.layer) if isinstance(layer, str)]:
            raise InputError(f"This model's layers are numbered. Give a number for {names[0]!r}.")
        self.checkpoint, self.is_sentence_model = self.find()
        if self.is_sentence_model:
            require("transformers", self.checkpoint.name, "sentence_transformers")
        elif encoding.prompt_name is not None:
            raise InputError(
                f"{self.checkpoint.name} has no named prompts. Give the text itself, as `prompt`."
            )

    def checkpoint_name(self) -> str:
        return str(self.encoding.encoder).removeprefix("hf:")

    def find(self) -> tuple[Checkpoint, bool]:
        """The model's files, and whether sentence-transformers is to run it."""
        revision, is_trusted = self.encoding.revision, self.encoding.trust_remote_code
        checkpoint = Checkpoint.find(self.checkpoint_name(), revision, is_trusted)
        if checkpoint.read("modules.json") is None:
            return checkpoint, False
        config = checkpoint.read("config_sentence_transformers.json") or {}
        kind = config.get("model_type", "SentenceTransformer")
        is_supported = kind == "SentenceTransformer" and self.media != "audio"
        if self.encoding.wants_own_vector and not is_supported:
            raise InputError(
                f"{checkpoint.name} is a {kind}, whose own vectors of {self.media} cannot be "
                'made here. Make them with its library, or pool its tokens: pooling = "mean".'
            )
        return checkpoint, is_supported and (self.encoding.wants_own_vector or self.media == "text")

    def weights(self) -> dict[str, Any]:
        library = {"library": "sentence-transformers"} if self.is_sentence_model else {}
        return self.checkpoint.identity() | library

    def size(self, samples: Sequence[Any]) -> ModelSize:
        return size_of(self.checkpoint, self.encoding, self.media, samples)

    def network(self, device: str) -> tuple[Any, "ModelInputs", bool]:
        """The model, what makes its inputs, and whether its pooler is trained."""
        from embedgeom.encoders.models.transformer import load_network

        return load_network(self.checkpoint, self.encoding, self.media, device)

    def sentence_model(self, device: str) -> Any:
        from embedgeom.encoders.models.sentence_model import load_sentence_model

        return load_sentence_model(self.checkpoint, device)

    def load(self, device: str) -> dict[str, Any]:
        import torch

        from embedgeom.encoders.models.transformer import Transformer

        # Its tasks set torch to one thread, which must not outlast them.
        weakref.finalize(self, torch.set_num_threads, torch.get_num_threads())
        self.model: Transformer | SentenceModel
        arguments = self.checkpoint.name, self.encoding, self.media
        if not self.is_sentence_model:
            self.model = Transformer(*arguments, *self.network(device))
        else:
            from embedgeom.encoders.models import sentence_model

            self.model = whole = sentence_model.SentenceModel(
                *arguments, self.sentence_model(device)
            )
            if not self.encoding.wants_own_vector:
                self.model = Transformer(*arguments, *whole.first_module())
        self.on_gpu = self.model.device.type != "cpu"
        return self.model.describe()

    def prepare(self, sample: Any) -> Any:
        return self.model.prepare(sample)

    def encode(self, batch: Sequence[Any]) -> list[NDArray[Any]]:
        return self.model.encode(batch)


class Named(HuggingFace):
    """A short name for a model on the Hub."""

    options = ("checkpoint", *HuggingFace.options)
    default_checkpoint: ClassVar[str]

    def checkpoint_name(self) -> str:
        return self.encoding.checkpoint or self.default_checkpoint


class SigLip(Named):
    takes, default_checkpoint = ("image", "text"), "google/siglip-base-patch16-224"


class DinoV2(Named):
    takes, default_checkpoint = ("image",), "facebook/dinov2-base"


class Clip(Named):
    takes, default_checkpoint = ("image", "text"), "openai/clip-vit-base-patch16"


class WavLm(Named):
    takes, default_checkpoint = ("audio",), "microsoft/wavlm-large"


class Hubert(Named):
    takes, default_checkpoint = ("audio",), "facebook/hubert-large-ll60k"


class Wav2Vec2(Named):
    takes, default_checkpoint = ("audio",), "facebook/wav2vec2-large-lv60"
