"""Reuse, resuming, skipping and executors, on encoders that need no weights."""

import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pytest
from distributed import Client
from PIL import Image

import embedgeom
from embedgeom.encoders.embed import embed, expand
from embedgeom.encoders.models.baselines import Pixels
from embedgeom.ingest.source import Items
from embedgeom.ingest.stored import write_space
from embedgeom.schemas.encoding import Encoding
from embedgeom.schemas.errors import InputError
from embedgeom.schemas.space import SpaceSpec
from support.encoders import Space, embedded

PIXELS = Encoding(encoder="pixels", preprocess={"size": (16, 24)})
LENIENT = PIXELS.model_copy(update={"max_skipped": 1})


def counts(result):
    return result.n_embedded, result.n_reused


def assert_is_current(url, folder):
    space = Space.at(url)
    assert space.ids == sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*.png"))
    expected = [np.transpose(Image.open(folder / name), (2, 0, 1)).ravel() for name in space.ids]
    np.testing.assert_allclose(space.vectors * 255, expected, atol=1e-3)


@pytest.fixture
def loads(monkeypatch):
    calls = []
    load = Pixels.load
    monkeypatch.setattr(Pixels, "load", lambda *args: calls.append(args) or load(*args))
    return calls


def test_a_folder_becomes_a_space_with_one_model_load(photos, to, loads):
    steps = []
    result = embed(str(photos), PIXELS, to, progress=lambda *step: steps.append(step))
    assert (result.spaces, result.skipped, counts(result), len(loads)) == ((to,), (), (12, 0), 1)
    assert (steps[0], steps[-1]) == ((0, 12), (12, 12))
    assert_is_current(to, photos)
    space = Space.at(to)
    assert space.labels == ["ann"] * 5 + ["bob"] * 4 + ["cy"] * 3
    assert (space.provenance["folder"], space.provenance["media"]) == (str(photos), "image")
    assert space.provenance["preprocessing"]["size"] == [16, 24]


def test_an_unchanged_rerun_loads_and_writes_nothing(photos, to, loads):
    (photos / "ann" / "broken.jpg").write_bytes(b"no image")
    first = embed(str(photos), LENIENT, to)
    written = {path: path.stat().st_mtime_ns for path in photos.parent.glob("space*/**/*")}
    again = embed(str(photos), LENIENT.model_copy(update={"batch_size": 3, "max_skipped": 0.3}), to)
    assert (counts(again), again.skipped, len(loads)) == ((0, 12), first.skipped, 1)
    assert {path: path.stat().st_mtime_ns for path in photos.parent.glob("space*/**/*")} == written


def test_only_new_content_is_embedded(photos, to, draw):
    embed(str(photos), PIXELS, to)
    draw(photos / "abe" / "new.png", 100)
    draw(photos / "bob" / "video" / "5.png", 101)
    (photos / "ann" / "video" / "0.png").unlink()
    (photos / "cy").rename(photos / "di")
    shutil.copy(photos / "ann" / "video" / "1.png", photos / "ann" / "twin.png")
    assert counts(embed(str(photos), PIXELS, to)) == (2, 11)
    assert_is_current(to, photos)


def test_a_changed_option_embeds_again_and_leaves_no_old_parts(photos, to):
    embed(str(photos), PIXELS, to)
    old = set(Path(f"{to}.parts").glob("*-*"))
    assert counts(embed(str(photos), Encoding(encoder="pixels"), to)) == (12, 0)
    assert Space.at(to).vectors.shape == (12, 3 * 32 * 32)
    assert old.isdisjoint(Path(f"{to}.parts").iterdir())


KILLED_AT_THE_SIXTH_BATCH = """
import itertools, os, sys
from concurrent.futures import ThreadPoolExecutor
from embedgeom.encoders import embed
from embedgeom.encoders.models import baselines
from embedgeom.schemas.encoding import Encoding

embed.BATCHES_A_TASK = 1
# The first two calls check that the output repeats.
calls, encode = itertools.count(), baselines.Pixels.encode
baselines.Pixels.encode = lambda *args: os._exit(9) if next(calls) == 7 else encode(*args)
encoding = Encoding(encoder="pixels", preprocess={"size": (16, 24)}, batch_size=1)
embed.embed(sys.argv[1], encoding, sys.argv[2], executor=ThreadPoolExecutor(1))
"""


def test_a_killed_run_resumes(photos, to):
    killed = subprocess.run([sys.executable, "-c", KILLED_AT_THE_SIXTH_BATCH, photos, to])
    assert killed.returncode == 9
    half_written = next(Path(f"{to}.parts").glob("*-*.json.gz"))
    half_written.write_bytes(half_written.read_bytes()[:-100])
    assert counts(embed(str(photos), PIXELS, to)) == (8, 4)
    assert_is_current(to, photos)


def test_a_damaged_space_is_rebuilt_from_its_parts(photos, to):
    embed(str(photos), PIXELS, to)
    next(path for path in Path(to, "vectors", "c").rglob("*") if path.is_file()).unlink()
    assert counts(embed(str(photos), PIXELS, to)) == (0, 12)
    assert_is_current(to, photos)


def test_unreadable_files_are_named_and_the_rest_kept(photos, to):
    whole = (photos / "ann" / "video" / "0.png").read_bytes()
    (photos / "ann" / "cut.png").write_bytes(whole[: len(whole) // 2])
    (photos / "bob" / "empty.jpg").touch()
    (photos / "cy" / "gone.png").symlink_to(photos / "nowhere.png")
    skipped = embed(str(photos), LENIENT, to).skipped
    assert [each.item for each in skipped] == ["ann/cut.png", "bob/empty.jpg", "cy/gone.png"]
    assert str(skipped[1]) == f"Skipped {photos}/bob/empty.jpg: not an image in a known format."
    assert "truncated" in skipped[0].reason
    assert len(Space.at(to).ids) == 12


def test_nothing_readable_is_an_error(tmp_path, to):
    (tmp_path / "a.png").write_bytes(b"no image")
    with pytest.raises(InputError, match=r"None of the 1 items .*a\.png: not an image"):
        embed(str(tmp_path), PIXELS, to)


def test_other_vectors_are_not_overwritten(photos, to):
    write_space(to, [np.eye(2)], Items(pa.array(["a", "b"])), provenance={})
    with pytest.raises(InputError, match="`embed` did not write"):
        embed(str(photos), PIXELS, to)
    assert Space.at(to).ids == ["a", "b"]


def test_dask_worker_processes(photos, to, draw):
    settings = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": None}
    with Client(**settings) as client:
        assert counts(embed(str(photos), PIXELS, to, executor=client.get_executor())) == (12, 0)
        draw(photos / "bob" / "video" / "5.png", 101)
        assert counts(embed(str(photos), PIXELS, to, executor=client.get_executor())) == (1, 11)
    assert_is_current(to, photos)


def test_urls(photos, tmp_path):
    bucket = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").put(str(photos), f"{bucket}/photos", recursive=True)
    for expected in [(12, 0), (0, 12)]:
        assert counts(embed(f"{bucket}/photos", PIXELS, f"{bucket}/space.zarr")) == expected
    assert_is_current(f"{bucket}/space.zarr", photos)


def test_for_a_gpu_other_threads_decode(photos, to, monkeypatch):
    threads = {"prepare": set(), "encode": set()}
    for name, seen in threads.items():

        def watched(*args, seen=seen, method=getattr(Pixels, name)):  # noqa: B008
            seen.add(threading.get_ident())
            return method(*args)

        monkeypatch.setattr(Pixels, name, watched)
    monkeypatch.setattr(Pixels, "on_gpu", True)
    with ThreadPoolExecutor(1) as executor:
        embed(str(photos), PIXELS, to, executor=executor)
    assert threads["prepare"] > threads["encode"]
    assert_is_current(to, photos)


def test_a_studys_space_serves_as_the_encoding(photos, to):
    class StudySpace(SpaceSpec, Encoding):
        pass

    plain = embedded(photos, to, encoder="pixels")
    renamed = StudySpace(name="a", source=str(photos), encoder="pixels", normalize="none")
    assert counts(embed(str(photos), renamed, to)) == (0, 12)
    assert Space.at(to).provenance == plain.provenance


def test_lists_expand_into_tagged_spaces():
    assert expand(Encoding(layer=3, revision="main")) == [("", {})]
    assert expand(Encoding(layer=[0, 12], revision=["refs/pr/1"])) == [
        ("-refs%2Fpr%2F1-layer0", {"revision": "refs/pr/1", "layer": 0}),
        ("-refs%2Fpr%2F1-layer12", {"revision": "refs/pr/1", "layer": 12}),
    ]


def test_many_unreadable_files_are_counted_and_refused(tmp_path, to, draw):
    for number in range(19):
        draw(tmp_path / "photos" / f"{number}.png", number)
    (tmp_path / "photos" / "bad-0.jpg").touch()
    assert len(embed(str(tmp_path / "photos"), PIXELS, to).skipped) == 1
    for number in range(57):
        (tmp_path / "photos" / f"bad-{number}.jpg").touch()
    message = r"57 of the 76 items .*57 like .*bad-0\.jpg: not an image.*max_skipped = 0\.75"
    with pytest.raises(InputError, match=message):
        embed(str(tmp_path / "photos"), PIXELS, to)
    space = {"name": "a", "source": str(tmp_path / "photos"), "encoder": "pixels"}
    with pytest.raises(InputError, match=message):
        embedgeom.run(embedgeom.Study(space=[space], jobs=["dimension"]))
    result = embed(str(tmp_path / "photos"), PIXELS.model_copy(update={"max_skipped": 0.75}), to)
    assert (counts(result), Space.at(to).provenance["n_skipped"]) == ((0, 19), 57)
    assert result.warnings[0] == "Skipped 57 items in all."


@pytest.mark.parametrize("stage", ["prepare", "encode"])
def test_an_output_that_does_not_repeat_is_refused(photos, to, monkeypatch, stage):
    method, rng = getattr(Pixels, stage), np.random.default_rng(0)
    monkeypatch.setattr(Pixels, stage, lambda *args: rng.normal(method(*args), 0.01))
    with pytest.raises(InputError, match="two different vectors for one item"):
        embed(str(photos), PIXELS, to)


def test_a_users_files_among_the_parts_stay(photos, to):
    embed(str(photos), PIXELS, to)
    own = [Path(f"{to}.parts", name) for name in ("mine.npz", "mine.json.gz", "more/mine.npz")]
    for path in own:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    embed(str(photos), Encoding(encoder="pixels"), to)
    assert [path.read_text() for path in own] == ["mine"] * 3


def test_a_damaged_part_is_computed_again(photos, to, draw):
    embed(str(photos), PIXELS, to)
    next(Path(f"{to}.parts").glob("*/c/0/0")).write_bytes(b"damaged")
    draw(photos / "abe" / "new.png", 100)
    with pytest.raises(InputError, match=r"damaged\. Run again"):
        embed(str(photos), PIXELS, to)
    assert 0 < embed(str(photos), PIXELS, to).n_embedded < 12
    assert_is_current(to, photos)


@pytest.mark.parametrize(("gain", "n_reused"), [(1, 12), (1.1, 0)])
def test_an_upgraded_library_embeds_again_if_its_vectors_changed(
    photos, to, monkeypatch, loads, gain, n_reused
):
    before = embedded(photos, to, encoder="pixels").vectors
    monkeypatch.setattr("embedgeom.encoders.libraries.version", lambda name: "999")
    monkeypatch.setattr(Pixels, "encode", lambda _, batch: [gain * np.stack(batch)])
    assert embed(str(photos), Encoding(encoder="pixels"), to).n_reused == n_reused
    np.testing.assert_allclose(embedded(photos, to, encoder="pixels").vectors, gain * before)
    assert len(loads) == 2
