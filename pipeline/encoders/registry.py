"""From the name of an encoder to its class."""

from importlib.metadata import entry_points

from embedgeom.encoders.encoder import Encoder
from embedgeom.encoders.models import huggingface
from embedgeom.encoders.models.baselines import LogMel, Pixels
from embedgeom.encoders.models.onnx import ArcFace, Onnx
from embedgeom.schemas.encoding import Encoding
from embedgeom.schemas.errors import InputError, suggestion

ENTRY_POINT_GROUP = "embedgeom.encoders"

BUILT_IN: dict[str, type[Encoder]] = {
    "arcface": ArcFace,
    "siglip": huggingface.SigLip,
    "dinov2": huggingface.DinoV2,
    "clip": huggingface.Clip,
    "wavlm": huggingface.WavLm,
    "hubert": huggingface.Hubert,
    "wav2vec2": huggingface.Wav2Vec2,
    "pixels": Pixels,
    "logmel": LogMel,
    "hf:": huggingface.HuggingFace,
    "onnx:": Onnx,
}

SELECTION_OPTIONS = {"label_map", "min_per_label", "max_per_label"}
COMMON_OPTIONS = {
    "encoder",
    "media",
    "max_seconds",
    "max_skipped",
    "batch_size",
    *SELECTION_OPTIONS,
}


def find_encoder(encoding: Encoding, known: type[Encoder] | None = None) -> type[Encoder]:
    """The class that `encoding` names, having checked that it reads every option given."""
    if not encoding.encoder:
        raise InputError(f"Name an encoder. {suggestion('', BUILT_IN)}")
    encoder = known or _by_name(encoding.encoder)
    given = encoding.model_dump(include=set(Encoding.model_fields), exclude_defaults=True)
    if unread := sorted(given.keys() - COMMON_OPTIONS - set(encoder.options)):
        raise InputError(f"The encoder {encoding.encoder!r} has no `{unread[0]}`. Remove it.")
    if encoding.media is not None and encoding.media not in encoder.takes:
        raise InputError(
            f"The encoder {encoding.encoder!r} takes {' or '.join(encoder.takes)}, "
            f"not {encoding.media}. Change `media` or the encoder."
        )
    return encoder


def package_of(name: str) -> dict[str, str]:
    """For a plug-in, what provides it: an upgrade may change its vectors without saying so."""
    head, colon, _ = name.partition(":")
    plugins = () if head + colon in BUILT_IN else entry_points(group=ENTRY_POINT_GROUP, name=head)
    package = next((plugin.dist for plugin in plugins), None)
    return {"package": package.name, "package_version": package.version} if package else {}


def _by_name(name: str) -> type[Encoder]:
    head, colon, _ = name.partition(":")
    if head + colon in BUILT_IN:
        return BUILT_IN[head + colon]
    plugins = entry_points(group=ENTRY_POINT_GROUP)
    if head in plugins.names:
        plugin = plugins[head].load()
        if isinstance(plugin, type) and issubclass(plugin, Encoder):
            return plugin
        raise InputError(
            f"The encoder {head!r} is {plugins[head].value}, which is not a subclass of "
            "embedgeom.encoders.encoder.Encoder. Update the package that provides it."
        )
    if "/" in name or name.endswith(".onnx"):
        hint = f"Did you mean '{'onnx' if name.endswith('.onnx') else 'hf'}:{name}'?"
    else:
        hint = suggestion(name, {*BUILT_IN, *plugins.names})
    raise InputError(f"There is no encoder {name!r}. {hint}")
