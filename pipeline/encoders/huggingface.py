"""Hugging Face models: which weights, found without importing torch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from numpy.typing import NDArray

from embedgeom.encoders.encoder import Encoder, hash_files
from embedgeom.encoders.extras import require
from embedgeom.schemas.encoding import Encoding, Media
from embedgeom.schemas.errors import InputError


class HuggingFace(Encoder):
    """`hf:MODEL`: a model on the Hub, or a folder that `save_pretrained` wrote."""

    takes: ClassVar[tuple[Media, ...]] = ("image", "audio", "text")
    options: ClassVar[tuple[str, ...]] = ("revision", "layer", "pooling", "trust_remote_code")

    def __init__(self, encoding: Encoding, media: Media) -> None:
        super().__init__(encoding, media)
        require("transformers", f"The encoder {encoding.encoder!r}")
        if encoding.pooling == "model" and encoding.layer is not None:
            raise InputError(
                'pooling = "model" is the output of the whole model, so it has no `layer`. '
                "Remove one of them, or pool by mean, max, cls or last."
            )
        self.checkpoint = self.checkpoint_name()
        self.commit: str | None = None
        folder = Path(self.checkpoint).expanduser()
        if not folder.is_dir():
            self.commit = _resolve_commit(self.checkpoint, encoding.revision)
        elif encoding.revision is None:
            self.checkpoint = str(folder.absolute())
        else:
            raise InputError(f"{folder} is a folder, which has no revisions. Remove `revision`.")

    def checkpoint_name(self) -> str:
        return str(self.encoding.encoder).removeprefix("hf:")

    def weights(self) -> dict[str, Any]:
        if self.commit is not None:
            return {"checkpoint": self.checkpoint, "revision": self.commit}
        folder = Path(self.checkpoint)
        files = sorted(path for path in folder.iterdir() if path.is_file())
        return {"checkpoint": folder.name, "revision": hash_files(files)}

    def load(self, device: str) -> dict[str, Any]:
        from embedgeom.encoders.transformer import Transformer

        self.model = Transformer(self.checkpoint, self.commit, self.encoding, self.media, device)
        self.on_gpu = self.model.device.type != "cpu"
        return {"pooling": self.model.pooling, "preprocessing": self.model.inputs.describe()}

    def prepare(self, sample: Any) -> Any:
        return self.model.inputs.prepare(sample)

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


def _resolve_commit(model: str, revision: Any) -> str:
    """The commit that `revision` names now, so that every worker loads the same weights."""
    from huggingface_hub import hf_hub_download

    try:
        config = hf_hub_download(model, "config.json", revision=revision)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{model} (revision {revision or 'main'}) is neither a folder nor a model that "
            f"Hugging Face serves here. Check the name, the revision and your access. "
            f"{str(error).splitlines()[0]}"
        ) from None
    return Path(config).parent.name  # The cache keeps files in snapshots/COMMIT/.
