"""Who is who: nothing that could identify a row is thrown away, and position comes last."""

import json

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.io import savemat

import embedgeom
from embedgeom import InputError
from support.vectors import clustered, ignore_notes

X, CLASSES = clustered(6, 10, 8)
N = len(X)
WORDS = np.array([f"w{row * 37 % 101}" for row in range(N)], object)
LABELS = np.array([f"c{code}" for code in CLASSES], object)
ORDER = np.random.default_rng(1).permutation(N)
WIDE = pd.DataFrame(X).add_prefix("d")

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def gap(source, labels=None, **settings):
    return embedgeom.compactness(source, labels, **settings).compactness_gap


@pytest.fixture(scope="module")
def true_gap():
    return pytest.approx(gap(X, LABELS))


@pytest.mark.parametrize("ending", ["csv", "parquet"])
@pytest.mark.parametrize("as_index", [False, True], ids=["column", "index"])
@pytest.mark.parametrize("name", ["word", "file_name", "image_path"])
def test_one_table_in_two_orders_is_joined(name, as_index, ending):
    table = WIDE.assign(**{name: WORDS})
    table = table.set_index(name) if as_index else table
    for stem, rows in (("a", table), ("b", table.iloc[ORDER])):
        getattr(rows, f"to_{ending}")(f"{stem}.{ending}", index=as_index)
    assert embedgeom.cka(f"a.{ending}", f"b.{ending}") == pytest.approx(1)


def test_frames_in_memory_are_joined_on_their_index():
    table = WIDE.set_axis(WORDS)
    assert embedgeom.cka(table, table.iloc[ORDER]) == pytest.approx(1)
    with pytest.raises(InputError, match="'y' has item ids and 'x' has none"):
        embedgeom.cka(WIDE, WIDE.iloc[ORDER])


@pytest.mark.parametrize("names", [["person", "take"], [None, None]])
def test_an_index_of_several_levels_is_one_id(names):
    table = WIDE.set_axis(pd.MultiIndex.from_product([range(6), range(10)], names=names))
    table.iloc[ORDER].to_parquet("x.parquet")
    assert [embedgeom.cka(table, other) for other in ("x.parquet", X)] == pytest.approx([1, 1])


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (WIDE.assign(person=LABELS, take=list("abcdefghij") * 6), None),
        (WIDE.set_axis(pd.Index(CLASSES, name="person")), None),
        (WIDE.assign(word=[*WORDS[1:], WORDS[1]]), None),
        (WIDE.assign(word=WORDS), WIDE.assign(word=[*WORDS[:2], *("x" * n for n in range(1, 59))])),
        (WIDE.assign(image=WORDS + ".jpg"), WIDE.assign(audio="data/" + WORDS + ".wav")),
        (WIDE.assign(speaker=LABELS), WIDE.assign(person=LABELS)),
        (WIDE.assign(label=LABELS), WIDE.assign(person=LABELS)),
    ],
    ids=["two columns", "index", "repeat", "few shared", "endings", "two names", "a label"],
)
def test_a_column_that_shows_another_order_stops_pairing_by_row(a, b):
    b = (a if b is None else b).iloc[ORDER]
    b = b if b.index.name else b.reset_index(drop=True)
    with pytest.raises(InputError, match="not in one order"):
        embedgeom.cka(a, b)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"word": WORDS}, {}),
        ({"text": ["x" * n for n in range(1, 61)]}, {"text": ["y" * n for n in ORDER + 1]}),
        ({"image": WORDS + ".jpg"}, {"audio": "data/" + WORDS + ".wav"}),
        ({"left": LABELS, "right": LABELS[ORDER]}, {"left": LABELS, "right": LABELS[ORDER]}),
    ],
    ids=["one side", "translations", "endings", "groupings"],
)
def test_rows_in_one_order_still_pair(ours, theirs):
    assert embedgeom.cka(WIDE.assign(**ours), WIDE.assign(**theirs)) == pytest.approx(1)


def test_labels_whose_index_contradicts_their_position_are_refused(true_gap):
    table, labels = WIDE.set_axis(WORDS), pd.Series(LABELS, WORDS)
    assert gap(table, labels) == true_gap
    assert gap(table, items=labels.iloc[ORDER].to_frame("label")) == true_gap
    with pytest.raises(InputError, match="index of labels"):
        gap(table, labels.iloc[ORDER])


@pytest.mark.parametrize("ids", [WORDS, ORDER * 7 + 100], ids=["text", "numbers"])
@pytest.mark.parametrize("name", ["utt", "node_id"])
def test_a_shuffled_items_file_is_joined(true_gap, name, ids):
    pd.DataFrame({"utt": ids, "emb": list(X)}).to_parquet("x.parquet")
    pd.DataFrame({name: ids, "label": LABELS}).iloc[ORDER].to_csv("items.csv", index=False)
    assert gap("x.parquet", items="items.csv") == true_gap


def test_shuffled_row_numbers_are_not_attached_by_position():
    pd.DataFrame({"node_id": range(N), "label": LABELS}).iloc[ORDER].to_csv("i.csv", index=False)
    with pytest.raises(InputError, match="'node_id' holds the numbers 0 to 59 out of order"):
        gap(X, items="i.csv")


def test_an_index_that_is_saved_only_as_metadata(load):
    WIDE.set_axis(pd.RangeIndex(N - 1, -1, -1, name="item")).to_parquet("x.parquet")
    assert "item" not in pq.read_schema("x.parquet").names
    assert load("x.parquet").ids == [str(row) for row in range(N - 1, -1, -1)]


def write_anndata(root, text, x):
    """The layout that the anndata package writes. `text` makes an array of strings."""
    obs = root.create_group("obs")
    obs.attrs.update({"_index": "_index", "encoding-type": "dataframe"})
    text(obs, "_index", WORDS)
    column = obs.create_group("cell_type")
    column["codes"] = CLASSES.astype(np.int8)
    text(column, "categories", np.unique(LABELS))
    text(root.create_group("var"), "_index", WORDS[: X.shape[1]])
    root.create_group("obsm")["X_pca"] = X[:, :3]
    if sparse.issparse(x):
        matrix = root.create_group("X")
        matrix.attrs.update({"encoding-type": f"{x.format}_matrix", "shape": list(x.shape)})
        for name in ("data", "indices", "indptr"):
            matrix[name] = getattr(x, name)
    else:
        root["X"] = x


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize("path", ["x.h5ad", "x.zarr"])
def test_anndata(load, refusal, path, form):
    def zarr_text(group, name, values):
        group.create_array(name, shape=values.shape, dtype=str)[:] = values

    if path.endswith("zarr"):
        write_anndata(zarr.open_group(path), zarr_text, form(X))
    else:
        with h5py.File(path, "w") as file:
            write_anndata(file, lambda group, name, values: group.update({name: values}), form(X))
    for key, width in (("X", 8), ("obsm/X_pca", 3)):
        opened = load(path, key=key, label="cell_type")
        assert_allclose(opened.values, X[:, :width])
        assert (opened.ids, opened.labels) == (list(WORDS), list(LABELS))
    assert "obsm/X_pca (60, 3)" in refusal(path)


def test_an_xarray_coordinate_in_a_subgroup(load):
    coordinates = {"utt": WORDS, "label": ("utt", LABELS)}
    xr.Dataset({"emb": (("utt", "dim"), X)}, coordinates).to_zarr("x.zarr", group="model/last")
    for key in (None, "model/last/emb"):
        opened = load("x.zarr", key=key)
        assert (opened.ids, opened.labels) == (list(WORDS), list(LABELS))


def test_hive_folders_are_columns(load):
    WIDE.assign(item=WORDS, label=LABELS).to_parquet("x", partition_cols=["label"])
    opened = load("x")
    assert dict(zip(opened.ids, opened.labels, strict=True)) == dict(
        zip(WORDS, LABELS, strict=True)
    )


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (10**10 + 10.0**10 * np.arange(N), 10**10 + 10**10 * np.arange(N)),
        (np.arange(N) + 5.0, [f"{row + 5:04}" for row in range(N)]),
        ("dir\\" + WORDS, "./dir/" + WORDS),
        ("e\N{COMBINING ACUTE ACCENT}" + WORDS, "\N{LATIN SMALL LETTER E WITH ACUTE}" + WORDS),
    ],
    ids=["doubles", "padded", "paths", "accents"],
)
def test_one_id_spelt_two_ways_joins(ours, theirs, recwarn):
    savemat("a.mat", {"x": X, "ids": ours})
    WIDE.assign(item=theirs).iloc[ORDER].to_csv("b.csv", index=False)
    assert embedgeom.cka("a.mat", "b.csv") == pytest.approx(1)
    assert not recwarn  # A note would say that only some are shared.


def test_two_sets_that_each_number_their_items_are_refused():
    faces = WIDE.assign(item=range(N), label=LABELS)
    voices = faces.iloc[ORDER].assign(item=range(N)).reset_index(drop=True)
    with pytest.raises(InputError, match='match = "label"'):
        embedgeom.cka(faces, voices)
    assert embedgeom.cka(faces, voices, match="label") == pytest.approx(1)
    assert embedgeom.cka(faces, voices, match="item") < 0.5


def test_two_columns_that_pair_rows_differently_need_id():
    a = WIDE.assign(word=WORDS, file="f" + WORDS)
    b = WIDE.assign(word=WORDS, file="f" + WORDS[ORDER])
    with pytest.raises(InputError, match='Set id = "COLUMN"'):
        embedgeom.cka(a, b)
    assert embedgeom.cka(a, b, id="word") == pytest.approx(1)
    assert embedgeom.cka(a, b, id="file") < 0.5


def test_files_without_ids_are_paired_by_row_with_a_warning():
    np.save("x.npy", X)
    with pytest.warns(embedgeom.MeasureWarning, match="matched by position"):
        assert embedgeom.cka("x.npy", X) == pytest.approx(1)


@pytest.mark.parametrize("mark", ["NA", "nan", "None", -1])
def test_marks_for_no_label_are_not_a_class(load, mark):
    labels = [mark if row % 2 else code for row, code in enumerate(CLASSES)]
    pd.DataFrame({"label": labels}).to_csv("items.csv", index=False)
    assert gap(X, items="items.csv") == pytest.approx(gap(X[::2], CLASSES[::2]))
    assert load(X, items="items.csv", unlabelled=[]).labels == list(map(str, labels))


def test_minus_one_beside_one_is_a_class_unless_hugging_face_says_not(load):
    table = pa.table({"emb": list(X), "label": [-1, 1] * (N // 2)})
    pq.write_table(table, "x.parquet")
    assert set(load("x.parquet").labels) == {"-1", "1"}
    described = json.dumps({"info": {"features": {"label": {"_type": "ClassLabel"}}}})
    pq.write_table(table.replace_schema_metadata({"huggingface": described}), "x.parquet")
    assert set(load("x.parquet").labels) == {None, "1"}


@pytest.mark.parametrize("slip", ["C0", "c0."])
def test_a_slip_in_a_label_is_named(slip):
    labels = [slip, *LABELS[1:]]
    with pytest.raises(InputError, match=rf"'{slip}' \(count 1\) and 'c0'"):
        gap(X, labels)
    assert np.isfinite(gap(X, labels, unlabelled=[]))


@ignore_notes
def test_long_ids_are_refused_and_long_captions_are_not_ids(refusal):
    long = WORDS + "x" * 10_000
    assert "an id may have 1,000" in refusal(WIDE.assign(item=long))
    table = WIDE.assign(text=long)
    assert embedgeom.dimension(table).points["item"].tolist() == list(range(N))
    shuffled = table.iloc[ORDER].reset_index(drop=True)
    assert embedgeom.cka(table, shuffled) == pytest.approx(1)
