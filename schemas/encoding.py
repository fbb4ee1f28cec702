"""How a folder or manifest of images, audio or text becomes vectors."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from embedgeom.schemas.space import Model

Media = Literal["image", "audio", "text", "array"]
Pooling = Literal["model", "mean", "max", "cls", "last"]


class Preprocess(Model):
    """How an image becomes a tensor: resize, crop, then (pixel * scale - mean) / std."""

    size: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None
    """The side, or height and width. The default is what the ONNX file declares."""
    fit: Literal["stretch", "crop"] = "stretch"
    """`crop` keeps the aspect ratio and cuts out the centre."""
    channels: Literal["rgb", "bgr", "gray"] = "rgb"
    """The order of the colours, which `mean` and `std` follow too."""
    layout: Literal["nchw", "nhwc"] = "nchw"
    """`nhwc` puts the colours last, as models exported from Keras expect."""
    scale: PositiveFloat = 1 / 255
    """Multiplies the pixels, which run from 0 to 255."""
    mean: float | tuple[float, float, float] = 0.0
    """Subtracted after scaling."""
    std: PositiveFloat | tuple[PositiveFloat, PositiveFloat, PositiveFloat] = 1.0
    """Divides last."""

    @model_validator(mode="after")
    def _grey_has_one_channel(self) -> Self:
        per_colour = isinstance(self.mean, tuple) or isinstance(self.std, tuple)
        if self.channels == "gray" and per_colour:
            raise ValueError('with channels = "gray", give one number each for mean and std')
        return self


class Encoding(Model):
    """An encoder and its options."""

    encoder: str | None = None
    """Embed the source, a folder or manifest, with this: a name, `hf:MODEL` or `onnx:FILE`."""
    checkpoint: str | None = None
    """Other weights for a named encoder: a Hugging Face model, a folder or an ONNX file."""
    revision: str | tuple[str, ...] | None = None
    """The model's branch, tag or commit. A list makes one space each, tagged `revision`."""
    layer: int | str | tuple[int | str, ...] | None = None
    """A hidden state: 0 is the input, -1 the last. A list makes one space each, tagged `layer`."""
    pooling: Pooling | None = None
    """How tokens become one vector. `model` is the model's own pooled output."""
    prompt: str | None = None
    """Text to put before each text, such as `"query: "`. `""` turns off a model's default one."""
    prompt_name: str | None = None
    """One of the prompts that a sentence-transformers model was saved with."""
    max_tokens: PositiveInt | None = None
    """Cut texts at this many tokens. The default is the model's own length."""
    media: Media | None = None
    """Which files to embed, when a folder holds several kinds that the encoder could take."""
    label_map: str | None = None
    """A CSV file of two columns, old label and new. It is applied before the limits below."""
    min_per_label: PositiveInt | None = None
    """Leave out labels with fewer items than this."""
    max_per_label: PositiveInt | None = None
    """Sample at most this many items a label: the same ones for every encoder."""
    max_seconds: PositiveFloat | None = None
    """Embed only the start of longer recordings."""
    max_skipped: float = Field(default=0.05, ge=0, le=1)
    """Refuse the source if more than this share of its items cannot be embedded."""
    output: str | None = None
    """The tensor of an ONNX model to read. The default is its only output."""
    preprocess: Preprocess | None = None
    """Image preprocessing for `onnx:` and `pixels`."""
    trust_remote_code: bool = False
    """Allow a Hugging Face model to run its own Python code."""
    batch_size: PositiveInt = 32
    """Items in one forward pass. It changes speed and memory, never which vectors are reused."""
    encoder_options: dict[str, Any] = Field(default_factory=dict)
    """Settings of an encoder from another package."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for name, values in (("layer", self.layer), ("revision", self.revision)):
            if isinstance(values, tuple) and not 0 < len(values) == len(set(values)):
                raise ValueError(f"{name} must list at least one value, and each value once")
        if self.prompt is not None and self.prompt_name is not None:
            raise ValueError("give prompt or prompt_name, but not both")
        return self

    @property
    def wants_own_vector(self) -> bool:
        """Whether the model's makers, and not `layer` or `pooling`, decide what its vector is."""
        return self.layer is None and self.pooling in (None, "model")
