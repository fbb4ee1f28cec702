import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from embedgeom.ingest import limits
from embedgeom.ingest.cells import to_floats
from embedgeom.ingest.formats import text as text_format
from embedgeom.ingest.formats.text import read_text_table

VALUES = [[0.5, 1.25], [-2, 3.5], [4.5, 6]]
CLEAN = "item,label,d0,d1\na,x,0.5,1.25\nb,y,-2,3.5\nc,x,4.5,6\n"
SAME_AS_CLEAN = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "padded": CLEAN.replace(",", " , "),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n") + ",,,\n",
    "title": "Faces, May 2024\n\n" + CLEAN,
    "padded title": "Faces,,,\n" + CLEAN,
    "comment": "# one, two, three, four\n" + CLEAN,
    "capitals": CLEAN.replace("item,label", "Item,LABEL"),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "repeated header": CLEAN.replace("c,x", "item,label,d0,d1\nc,x"),
    "no header": CLEAN.partition("\n")[2],
    "numbered header": CLEAN.replace("d0,d1", "0,1"),
    "index": ",item,label,d0,d1\n0,a,x,0.5,1.25\n1,b,y,-2,3.5\n2,c,x,4.5,6\n",
    "ids as index": CLEAN.removeprefix("item"),
    "row names from R": CLEAN.removeprefix("item,"),
}


@pytest.fixture(autouse=True, params=["as text", "as numbers"])
def parsing(request, monkeypatch):
    """Every case also goes the way of a file whose numbers cannot be parsed straight."""
    if request.param == "as text":
        monkeypatch.setattr(text_format._Text, "split", lambda *arguments: None)


@pytest.mark.parametrize("header", [True, False])
def test_a_wide_regular_file_is_never_read_as_text(load, write, monkeypatch, header):
    values = np.random.default_rng(0).normal(size=(90, 20))
    ids, labels = [f"item, {row}" for row in range(90)], ["1.10", "1.1", None] * 30
    about = {"item": ids, "label": labels} if header else {"item": ids}
    table = pd.concat([pd.DataFrame(about), pd.DataFrame(values).add_prefix("d")], axis=1)
    monkeypatch.undo()
    monkeypatch.setattr(text_format._Text, "whole", None)
    opened = load(write(table.to_csv(index=False, header=header)))
    assert_array_equal(opened.values, values)
    assert (opened.ids, opened.labels) == (ids, labels if header else None)


@pytest.mark.parametrize("variant", SAME_AS_CLEAN)
def test_variants_give_the_clean_result(load, write, variant):
    opened = load(write(SAME_AS_CLEAN[variant]))
    assert (opened.ids, opened.labels) == (["a", "b", "c"], ["x", "y", "x"])
    assert opened.values.tolist() == VALUES


@pytest.mark.parametrize(
    "text",
    [
        "0.5,1.25\n-2,3.5\n4.5,6\n",
        "0;1\n0,5;1,25\n-2;3,5\n4,5;6\n",
        ",0,1\n0,0.5,1.25\n1,-2,3.5\n2,4.5,6\n",
        "Unnamed: 0,x,y\n0,0.5,1.25\n1,-2,3.5\n2,4.5,6\n",
        "id,x,y,label\n7,0.5,1.25,1\n8,-2,3.5,2\n9,4.5,6,1\n",
        "  0.5   1.25\n -2     3.5\n  4.5   6\n",
    ],
)
def test_ids_labels_and_indexes_are_never_dimensions(load, write, text):
    assert load(write(text)).values.tolist() == VALUES


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,0.5,1.5\n2,0.1,2.5\n3,0.2,3.5\n", "column 1 (no header) holds whole numbers"),
        ("d0,d1,speaker\n0.5,1.5,4\n0.1,2.5,4\n", "column 'speaker'"),
        ("0,1,2\n5,3,8\n2,9,4\n", "may be a header or a row"),
        ("x;y\n1,234;2,500\n3,100;4\n", "decimal comma or a thousands separator"),
        ("x;y\n0,5;1.200\n2,25;3.400\n", "has a point, where other cells have decimal commas"),
        (CLEAN.replace("3.5", "oops"), "line 3, column 'd1': 'oops' is not a number"),
        (CLEAN.replace("3.5", "3,5"), "line 3: '5' is in a column that has no name"),
        (CLEAN.replace("c,x", "a,x"), "'a' twice, at line 2 and line 4"),
        (CLEAN.replace("b,y", ",y"), "line 3 has no id"),
        (CLEAN.replace("a,x", "Zoë,x").encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN + "Total,,3,10.75\n", "line 5 is the total"),
        ("x;y\n0,5;1 280,5\n0,1;2 100,5\n", "'1 280,5' is not a number"),
        ("d0,d1\n0.5,3 kg\n0.1,4 kg\n", "'3 kg' is not a number"),
        (CLEAN.replace("a,x", "a,Zoe\u0308").replace("c,x", "c,Zo\xeb"), "look the same"),
        ("\n\n", "is empty"),
        ("item,d0,d1\n", "no rows"),
        ("source,target\n1,2\n", 'kind = "graph"'),
    ],
)
def test_what_is_ambiguous_or_broken_is_named(refusal, write, text, cause):
    assert cause in refusal(write(text))


def test_key_and_label_settle_a_stray_column(load, write):
    path = write("d0,d1,speaker\n0.5,1.5,4\n0.1,2.5,4\n")
    assert load(path, label="speaker").labels == ["4", "4"]
    assert load(path, key="d*").values.shape == (2, 2)
    assert load(path, key="*").values.shape == (2, 3)


def test_a_text_file_past_the_limit_is_refused(refusal, write, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LOADED_BYTES", 10)
    assert "Save it as .npy" in refusal(write(CLEAN))


def test_text_tables_and_their_numbers(write):
    table = read_text_table(write("Results\nspace;eer\n007;0,25\nNA;\nb;NA\n"))
    assert table["space"].tolist() == ["007", "NA", "b"]
    assert_array_equal(to_floats(table["eer"], "outcomes"), [0.25, np.nan, np.nan])


def test_ids_are_kept_as_typed_and_empty_labels_are_null(load, write):
    ids = ["007", "7", "NA", "null", "1e3", "Zoë"]
    rows = [f"{name},{label}" for name, label in zip(ids, ["NA", "", *"1111"], strict=True)]
    opened = load(np.ones((6, 2)), items=write("\n".join(["item,label", *rows])))
    assert (opened.ids, opened.labels) == (ids, [None, None, "1", "1", "1", "1"])


def test_a_blank_line_in_a_file_of_labels_is_no_label(load, write):
    path = write("label\nbig cat\n\nsmall dog\n")
    assert load([1, 2, 3], items=path).labels == ["big cat", None, "small dog"]


def test_items_are_joined_on_ids(load, write):
    ages = write("item,age,note\nc,3,old\nz,9,\nb,,\na,1,new\n", "ages.csv")
    groups = pd.DataFrame({"group": [2, 1, 3]}, index=pd.Index(["b", "a", "c"], name="item"))
    opened = load(write(CLEAN), items=[ages, groups], label="group")
    assert opened.labels == ["1", "2", "3"]
    assert list(opened.features) == ["age"]
    assert_array_equal(opened.features["age"], [1, np.nan, 3])


def test_items_that_do_not_fit(refusal, write):
    short = write("item,label\na,x\nb,y\n", "short.csv")
    assert "has 2 rows" in refusal([1, 2, 3], items=short)
    assert "has 3 items" in refusal([1, 2, 3], items=short)
    assert "1 of the 3 items" in refusal(write(CLEAN), items=short)
    assert "Did you mean 'label'?" in refusal([1, 2], items=short, label="lable")
    assert "header" in refusal([1, 2, 3], items=write("a,x\nb,y\nc,x\n", "bare.csv"))
    assert "does not exist" in refusal([1, 2], items=short.with_name("gone.csv"))
