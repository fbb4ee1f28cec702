"""`embed` against a hand-batched transformers loop, on the same files and cores.

    python benchmarks/embedding.py ../shared/data/orl_faces/images facebook/dinov2-small
    python benchmarks/embedding.py ../shared/data/fsdd/recordings facebook/wav2vec2-base-960h

Both times run from the files to saved vectors. They include loading the model, but not imports.
"""

import argparse
import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import soundfile
import torch
from dask.system import CPU_COUNT
from PIL import Image
from scipy.signal import resample_poly
from transformers import AutoFeatureExtractor, AutoImageProcessor, AutoModel

from embedgeom.encoders.embed import embed
from embedgeom.encoders.samples import media_of
from embedgeom.ingest.stored import read_space
from embedgeom.schemas.encoding import Encoding


@torch.inference_mode()
def by_hand(files: list[Path], name: str, batch_size: int, to: Path) -> np.ndarray:
    """The usual loop: files in order, audio padded to the batch's longest, torch on every core."""
    torch.set_num_threads(CPU_COUNT)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = AutoModel.from_pretrained(name).to(device)
    is_audio = media_of(files[0].name) == "audio"
    processor = (AutoFeatureExtractor if is_audio else AutoImageProcessor).from_pretrained(name)
    vectors = []
    for start in range(0, len(files), batch_size):
        batch = files[start : start + batch_size]
        if is_audio:
            rate = processor.sampling_rate
            sounds = [resample_poly(sound, rate, own) for sound, own in map(soundfile.read, batch)]
            inputs = processor(sounds, sampling_rate=rate, padding=True, return_tensors="pt")
            vectors.append(model(**inputs.to(device)).last_hidden_state.mean(dim=1))
        else:
            images = [Image.open(file).convert("RGB") for file in batch]
            inputs = processor(images, return_tensors="pt").to(device)
            vectors.append(getattr(model, "get_image_features", model)(**inputs).pooler_output)
    np.save(to, result := torch.cat(vectors).flatten(1).cpu().numpy())
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="of images, or of mono recordings")
    parser.add_argument("model", help="a Hugging Face model")
    parser.add_argument("--files", type=int, help="use only the first so many")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    found = (path for path in args.folder.rglob("*") if media_of(path.name) in ("image", "audio"))
    originals = sorted(found)[: args.files]
    encoding = Encoding(encoder=f"hf:{args.model}", batch_size=args.batch_size)
    seconds: dict[str, list[float]] = {"transformers loop": [], "embed": [], "embed, unchanged": []}

    def timed(name, function, *arguments):
        start = time.perf_counter()
        result = function(*arguments)
        seconds[name].append(time.perf_counter() - start)
        return result

    with TemporaryDirectory() as scratch:
        folder, saved = Path(scratch, "files"), Path(scratch, "vectors.npy")
        folder.mkdir()
        files = [folder / f"{number:08}{path.suffix}" for number, path in enumerate(originals)]
        for original, copy in zip(originals, files, strict=True):
            shutil.copy(original, copy)
        by_hand(files[:1], args.model, 1, saved)  # Downloads, and imports the model's code.
        for repeat in range(args.repeats):
            to = f"{scratch}/{repeat}.zarr"
            theirs = timed("transformers loop", by_hand, files, args.model, args.batch_size, saved)
            timed("embed", embed, str(folder), encoding, to)
            timed("embed, unchanged", embed, str(folder), encoding, to)
        ours = read_space(to).rows.read(0, len(files))

    print(f"{args.model}, {len(files)} files, {CPU_COUNT} cores, best of {args.repeats}")
    for name, times in seconds.items():
        print(f"{name:20}{min(times):8.2f} s{len(files) / min(times):10.1f} items/s")
    # Images agree. For audio the difference is what padding does to the loop's vectors.
    print(f"largest difference  {np.abs(ours - theirs).max():8.1e}")


if __name__ == "__main__":
    main()
