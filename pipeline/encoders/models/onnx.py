"""Image models in ONNX files."""

import mmap
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from embedgeom.encoders.encoder import Encoder, ModelSize, hash_files
from embedgeom.encoders.extras import require
from embedgeom.encoders.images import to_tensor, with_defaults
from embedgeom.schemas.encoding import Encoding, Media, Preprocess
from embedgeom.schemas.errors import InputError, suggestion

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


class Onnx(Encoder):
    """`onnx:FILE`: one output of a model with one image input, flattened."""

    takes = ("image",)
    options: ClassVar[tuple[str, ...]] = ("output", "preprocess")
    libraries = ("onnxruntime", "onnxruntime-gpu")
    defaults = Preprocess()

    def __init__(self, encoding: Encoding, media: Media) -> None:
        super().__init__(encoding, media)
        require("onnx", f"The encoder {encoding.encoder!r}")
        self.file = Path(self.file_name()).expanduser().absolute()
        if not self.file.is_file():
            raise InputError(f"{self.file}: no such ONNX file. Give the path of a local file.")

    def file_name(self) -> str:
        return str(self.encoding.encoder).removeprefix("onnx:")

    def _files(self) -> list[Path]:
        folder = self.file.parent
        beside = (path for path in folder.iterdir() if path.name.startswith(self.file.name))
        named = (folder / name for name in _external_data(self.file))
        return sorted(filter(os.path.isfile, {*beside, *named}))

    def weights(self) -> dict[str, Any]:
        return {"checkpoint": self.file.name, "revision": hash_files(self._files())}

    def size(self, samples: Sequence[Any]) -> ModelSize:
        return ModelSize(512, parameters=sum(map(os.path.getsize, self._files())) / 4)

    def load(self, device: str) -> dict[str, Any]:
        self.session = _open_session(self.file, device)
        self.on_gpu = CUDA in self.session.get_providers()
        if device == "gpu" and not self.on_gpu:
            raise InputError("onnxruntime finds no GPU. Install onnxruntime-gpu, or use the CPU.")
        inputs = self.session.get_inputs()
        if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].type != "tensor(float)":
            found = ", ".join(f"{each.name} {each.type} {each.shape}" for each in inputs)
            raise InputError(f"{self.file} takes {found}. Export it with one float image input.")
        self.input = inputs[0]
        self.output = self._choose_output()
        self.how = self._preprocessing()
        return {"output": self.output, "preprocessing": self.how.model_dump()}

    def _choose_output(self) -> str:
        names: list[str] = [output.name for output in self.session.get_outputs()]
        wanted = self.encoding.output
        if wanted is None and len(names) > 1:
            raise InputError(f"{self.file} has several outputs. Set `output` to one of {names}.")
        if wanted is not None and wanted not in names:
            raise InputError(
                f"{self.file} has no output {wanted!r}. {suggestion(wanted, names)} "
                "To read an inner tensor, cut the model there with onnx.utils.extract_model."
            )
        return wanted or names[0]

    def _preprocessing(self) -> Preprocess:
        how = with_defaults(self.encoding.preprocess, self.defaults)
        declared = self.input.shape[1:]
        if how.size is None:
            size = tuple(declared[1:] if how.layout == "nchw" else declared[:2])
            if not all(isinstance(side, int) for side in size):
                raise InputError(f"{self.file} takes images of any size. Set `preprocess.size`.")
            how = how.model_copy(update={"size": size})
        made = to_tensor(Image.new("RGB", (1, 1)), how).shape
        if any(isinstance(a, int) and a != b for a, b in zip(declared, made, strict=True)):
            raise InputError(
                f"{self.file} takes images of shape {declared}, but `preprocess` makes "
                f"{list(made)}. Change its size, channels or layout."
            )
        return how

    def prepare(self, sample: Image.Image) -> NDArray[np.float32]:
        return to_tensor(sample, self.how)

    def encode(self, batch: Sequence[Any]) -> list[NDArray[Any]]:
        # Many exports fix the batch size; a short batch is filled up with repeats.
        size = self.input.shape[0] if isinstance(self.input.shape[0], int) else len(batch)
        vectors = []
        for start in range(0, len(batch), size):
            images = np.resize(batch[start : start + size], (size, *batch[0].shape))
            (values,) = self.session.run([self.output], {self.input.name: images})
            vectors.append(values.reshape(size, -1))
        return [np.concatenate(vectors)[: len(batch)]]


class ArcFace(Onnx):
    """InsightFace's recognition models, which mean nothing on faces that are not aligned."""

    options = ("checkpoint", *Onnx.options)
    defaults = Preprocess(size=112, scale=1, mean=127.5, std=127.5)

    def file_name(self) -> str:
        if self.encoding.checkpoint is None:
            raise InputError(
                "arcface needs its weights. Get an InsightFace recognition model, such as "
                "glintr100.onnx from the antelopev2 pack, and set `checkpoint` to that file."
            )
        return self.encoding.checkpoint

    def prepare(self, sample: Image.Image) -> NDArray[np.float32]:
        if sample.size != (112, 112):
            raise InputError(
                f"arcface needs aligned 112 x 112 face crops, not {sample.width} x "
                f"{sample.height}. Resizing is not enough: detect five landmarks and warp each "
                "face with insightface.utils.face_align.norm_crop(image, face.kps, 112)."
            )
        return super().prepare(sample)


def _external_data(file: Path) -> set[str]:
    """The files that hold a large model's tensors. onnxruntime has no call that lists them."""
    if not file.stat().st_size:
        return set()
    names = set()
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as graph:
        # In protobuf, each is the key "location", then the value's length in 7-bit digits.
        for entry in re.finditer(rb"\n\x08location\x12([\x80-\xff]?[\x00-\x7f])", graph):
            length = sum(digit % 128 << 7 * place for place, digit in enumerate(entry[1]))
            names.add(graph[entry.end() : entry.end() + length].decode(errors="replace"))
    return names


def _open_session(file: Path, device: str) -> Any:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1  # The executor runs one task a core.
    use_gpu = device != "cpu" and CUDA in onnxruntime.get_available_providers()
    try:
        return onnxruntime.InferenceSession(file, settings, [CUDA, CPU] if use_gpu else [CPU])
    except Exception as error:  # onnxruntime's errors share no other base class.
        raise InputError(f"{file} is not an ONNX model that can run here: {error}") from None
