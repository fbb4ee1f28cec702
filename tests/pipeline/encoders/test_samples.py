"""Decoding, seen through the baselines."""

import numpy as np
import pytest
import soundfile
from PIL import ExifTags, Image
from scipy.spatial.distance import pdist, squareform

from embedgeom.encoders.embed import embed
from embedgeom.encoders.samples import UnusableSampleError, decode
from embedgeom.schemas.encoding import Encoding
from support.encoders import embedded


def tone(hertz, rate, seconds=0.5):
    return 0.25 * np.sin(2 * np.pi * hertz * np.arange(int(rate * seconds)) / rate)


def test_rotated_and_deep_images_equal_the_plain_one(tmp_path, to):
    pixels = np.random.default_rng(0).integers(256, size=(16, 24), dtype=np.uint8)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(pixels).save(tmp_path / "plain.png")
    Image.fromarray(np.rot90(pixels)).save(tmp_path / "rotated.png", exif=exif)
    Image.fromarray(pixels.astype(np.uint16) * 257).save(tmp_path / "sixteen_bits.png")
    Image.fromarray(pixels).convert("RGBA").save(tmp_path / "with_alpha.png")
    plain, *others = embedded(tmp_path, to, encoder="pixels").vectors
    np.testing.assert_array_equal(others, [plain] * 3)


def test_audio_is_mixed_and_resampled(tmp_path):
    low, high = tone(440, 44_100), tone(1000, 44_100)
    soundfile.write(tmp_path / "stereo.flac", np.stack([low, high], axis=1), 44_100)
    content = (tmp_path / "stereo.flac").read_bytes()
    sound = decode(content, "audio", Encoding(max_seconds=0.25)).resampled(16_000)
    expected = (tone(440, 16_000, 0.25) + tone(1000, 16_000, 0.25)) / 2
    np.testing.assert_allclose(sound[50:-50], expected[50:-50], atol=1e-3)


def test_logmel_peaks_in_the_band_of_a_tone(tmp_path, to):
    soundfile.write(tmp_path / "a.wav", tone(1000, 8000), 8000)
    soundfile.write(tmp_path / "b.wav", tone(1000, 48_000), 48_000)
    vectors = embedded(tmp_path, to, encoder="logmel").vectors
    # 1,000 Hz is 1,000 mel, and the 40 peaks stand 2,840 / 41 mel apart.
    assert vectors[:, :40].argmax(axis=1).tolist() == [round(1000 / (2840 / 41)) - 1] * 2


def test_unusable_audio_is_skipped(noises, to):
    soundfile.write(noises / "empty.wav", [], 16_000)
    (noises / "other.m4a").write_bytes(b"\0\0\0\x20ftypM4A " + bytes(100))
    soundfile.write(noises / "nan.wav", [0, np.nan], 16_000, "FLOAT")
    empty, nan, other = embed(str(noises), Encoding(encoder="logmel", max_skipped=1), to).skipped
    assert "empty" in empty.reason
    assert "NaN" in nan.reason
    assert "Convert it to WAV" in other.reason


def test_text():
    assert decode("\ufeffZoë\n".encode(), "text", Encoding()) == "Zoë"
    with pytest.raises(UnusableSampleError, match="save it as UTF-8"):
        decode("Zoë".encode("latin-1"), "text", Encoding())


@pytest.mark.parametrize(
    ("source", "encoder"), [("orl_faces/images", "pixels"), ("fsdd/labels.csv", "logmel")]
)
def test_baselines_tell_real_people_apart(data, to, source, encoder):
    space = embedded(data / source, to, encoder=encoder)
    distances = squareform(pdist(space.vectors)) + np.diag(np.full(len(space.ids), np.inf))
    labels = np.array(space.labels)
    assert (labels[distances.argmin(axis=1)] == labels).mean() > 0.9


@pytest.mark.parametrize("gains", [(1, -1), (-0.8, 1), (1, -1, 0.5, -0.5)])
def test_channels_that_cancel_give_their_sound(tmp_path, gains):
    sound = tone(440, 16_000)
    soundfile.write(tmp_path / "a.wav", np.outer(sound, gains), 16_000, "FLOAT")
    found = decode((tmp_path / "a.wav").read_bytes(), "audio", Encoding()).samples
    np.testing.assert_allclose(found, sound, atol=1e-6)
