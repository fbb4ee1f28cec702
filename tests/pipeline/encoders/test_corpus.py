"""Which items a folder or manifest gives, and which of them are chosen."""

import numpy as np
import pandas as pd
import pytest

import embedgeom
from embedgeom.encoders.corpus import read_corpus
from embedgeom.encoders.embed import embed
from embedgeom.encoders.encoder import Encoder
from embedgeom.encoders.registry import BUILT_IN
from embedgeom.encoders.selection import select
from embedgeom.schemas.encoding import Encoding
from embedgeom.schemas.errors import InputError
from support.encoders import Space, embedded

ANY = ("image", "audio", "text")


def chosen(source, seed=0, **options):
    items = select(read_corpus(str(source), ANY), Encoding(**options), seed)
    return {item.id: item.label for item in items}


def test_a_folder_with_clutter_and_links(tmp_path, photos, draw):
    folder = tmp_path / "my [best] photos"
    for name in ["007/a*.JPG", "loose.png", "007/._a.jpg", ".cache/b.png"]:
        draw(folder / name, 0)
    (folder / "README.txt").write_text("notes")
    (folder / "Zoë").symlink_to(photos / "cy" / "video")
    (folder / "007" / "loop").symlink_to(folder)
    linked = {f"Zoë/{number}.png": "Zoë" for number in (9, 10, 11)}
    assert chosen(folder) == {"007/a*.JPG": "007", **linked, "loose.png": None}


def test_images_beside_audio_need_a_choice(photos, noises, tmp_path):
    with pytest.raises(InputError, match='Set media = "image" or "audio"'):
        read_corpus(str(tmp_path), ANY)
    assert len(read_corpus(str(tmp_path), ["audio"]).items) == 5


def test_a_manifest_gives_ids_labels_and_features(data, to):
    manifest = str(data / "fsdd" / "labels.csv")
    embed(manifest, Encoding(encoder="logmel", max_per_label=2), to, label="digit")
    space = Space.at(to)
    assert len(space.ids) == 20
    assert space.labels == [name.split("_")[0] for name in space.ids]
    np.testing.assert_array_equal(space.features["take"], [int(name[-1]) for name in space.ids])


def test_a_manifest_without_ids_uses_its_paths(photos, to):
    manifest = photos / "list.csv"
    absolute = photos / "ann" / "video" / "0.png"
    manifest.write_text(f"Path;LABEL\nbob/video/5.png;NA\n{absolute};\nmissing.png;x\n")
    result = embed(str(manifest), Encoding(encoder="pixels", max_skipped=0.5), to)
    space = Space.at(to)
    assert (space.ids, space.labels) == (["bob/video/5.png", str(absolute)], ["NA", None])
    assert [(each.item, each.reason) for each in result.skipped] == [
        ("missing.png", "No such file or directory")
    ]


@pytest.mark.parametrize(
    ("path", "takes", "media"),
    [("a.wav", ANY, "audio"), ("a.wav", ["text"], "text"), ("a.pdf", ANY, "text")],
)
def test_a_manifest_with_paths_and_texts(tmp_path, path, takes, media):
    (tmp_path / "list.csv").write_text(f"path,text\n{path},Good morning\n")
    assert read_corpus(str(tmp_path / "list.csv"), takes).media == media


@pytest.mark.parametrize(
    ("text", "label", "message"),
    [
        ("picture,label\na.png,x\n", None, "no column `path` or `text`"),
        ("path,label\na.png,x\n,y\n", None, "line 3 has no path"),
        ("path,label\na.png,x\na.png,y\n", None, "'a.png' twice"),
        ("path,speaker\na.png,x\n", "speakr", "Did you mean 'speaker'"),
        ("path\na.doc\n", None, "holds no image or audio or text files"),
    ],
)
def test_bad_manifests(tmp_path, text, label, message):
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(InputError, match=rf"list\.csv.*{message}"):
        read_corpus(str(tmp_path / "list.csv"), ANY, label)


def test_bad_folders(photos):
    with pytest.raises(InputError, match="does not exist"):
        read_corpus(str(photos / "nobody"), ANY)
    with pytest.raises(InputError, match=r"holds no audio files \(\.wav"):
        read_corpus(str(photos), ["audio"])
    with pytest.raises(InputError, match="is a single file"):
        read_corpus(str(photos / "ann" / "video" / "0.png"), ANY)


def test_limits_on_items_a_label(photos):
    sample = chosen(photos, min_per_label=4, max_per_label=2)
    assert list(sample.values()) == ["ann", "ann", "bob", "bob"]
    assert sample.keys() < chosen(photos, max_per_label=3).keys()
    assert any(chosen(photos, seed, min_per_label=4, max_per_label=2) != sample for seed in (1, 2))

    for unchosen in chosen(photos).keys() - sample.keys():
        (photos / unchosen).unlink()
    assert chosen(photos, max_per_label=2) == sample


def test_limits_that_leave_nothing(photos, noises):
    with pytest.raises(InputError, match="Lower `min_per_label` to 5"):
        chosen(photos, min_per_label=6)
    with pytest.raises(InputError, match="no item has a label"):
        chosen(noises, max_per_label=1)


def test_labels_are_mapped_before_the_limits(photos, tmp_path, to):
    (tmp_path / "map.csv").write_text("name,id\nbob,007\ncy,007\nnobody,1\n")
    options = {"label_map": str(tmp_path / "map.csv"), "min_per_label": 6}
    assert embedded(photos, to, encoder="pixels", **options).labels == ["007"] * 7


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ann,1\nbob,2\n", "needs a header line"),
        ("old,new\nann,1\nann,2\n", "maps 'ann' to several"),
        ("old,new\n1,ann\n", r"maps none of the labels \(ann, bob, cy\)"),
    ],
)
def test_bad_label_maps(photos, tmp_path, text, message):
    (tmp_path / "map.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        chosen(photos, label_map=str(tmp_path / "map.csv"))


class Numbers(Encoder):
    takes = ("text",)

    def encode(self, batch):
        return [np.array([text.split() for text in batch], float)]


@pytest.mark.parametrize(("columns", "key"), [(["utt", "text"], "utt"), (["text"], "text_hash")])
def test_shuffled_manifests_are_never_paired_by_their_row_numbers(
    tmp_path, monkeypatch, columns, key
):
    monkeypatch.setitem(BUILT_IN, "numbers", Numbers)
    vectors = np.random.default_rng(0).integers(1, 99, size=(30, 4))
    texts = [" ".join(map(str, row)) for row in vectors]
    table = pd.DataFrame({"utt": [f"u{row}" for row in range(30)], "text": texts})[columns]
    table.to_csv(tmp_path / "a.csv", index=False)
    table[::-1].to_csv(tmp_path / "b.csv", index=False)
    a, b = (str(tmp_path / f"{name}.zarr") for name in "ab")
    embedded(tmp_path / "b.csv", b, encoder="numbers")
    np.testing.assert_array_equal(
        embedded(tmp_path / "a.csv", a, encoder="numbers").vectors, vectors
    )
    with pytest.raises(InputError, match=f"another by '{key}'. Set id"):
        embedgeom.cka(a, b)
    assert embedgeom.cka(a, b, id=key) == pytest.approx(1)
