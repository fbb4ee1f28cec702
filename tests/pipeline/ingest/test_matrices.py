from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import squareform

from embedgeom.ingest.opening import read_triplets

DISTANCES = np.array([[0, 1, 2, 3], [1, 0, 4, 5], [2, 4, 0, 6], [3, 5, 6, 0]], float)
FRAME = pd.DataFrame(DISTANCES, list("abcd"), list("abcd"))
NUMBERED = pd.DataFrame(DISTANCES, [7, 3, 9, 5], [7, 3, 9, 5])
LOWER = np.tri(4, k=-1, dtype=bool)
PAIRS = "a,b,1\na,c,2\nd,a,3\nb,c,4\nb,d,5\nc,d,6\n"


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        (FRAME.to_csv(), "abcd"),
        (FRAME[list("cadb")].to_csv(), "abcd"),
        (FRAME.to_csv(index=False), "abcd"),
        (FRAME.rename(columns=str.upper).to_csv(), "abcd"),
        (FRAME.assign(item=FRAME.index, note="seen").to_csv(index=False), "abcd"),
        (FRAME.reset_index(names="item").assign(label="x").to_csv(), "abcd"),
        (FRAME.to_csv(header=False), "abcd"),
        (FRAME.to_csv(sep=";", decimal=","), "abcd"),
        (FRAME.where(LOWER).to_csv(), "abcd"),
        (FRAME.where(LOWER.T).to_csv(), "abcd"),
        (FRAME.reset_index(names="item").to_csv(), "abcd"),
        (",a,b,c,d\na,0\nb,1,0\nc,2,4,0\nd,3,5,6,0\n", "abcd"),
        (NUMBERED[[3, 5, 7, 9]].to_csv(), "7395"),
        ("item_a,item_b,distance\n" + PAIRS, "abcd"),
        ("item_a,item_b,value\n" + PAIRS + "b,a,1\na,a,0\n", "abcd"),
        (pd.DataFrame(DISTANCES).to_csv(), None),
        (pd.DataFrame(DISTANCES).to_csv(index=False), None),
        (FRAME.to_csv(index=False, header=False), None),
        ("0\n1,0\n2,4,0\n3,5,6,0\n", None),
        ("1\n2\n3\n4\n5\n6\n", None),
    ],
)
def test_forms_of_a_matrix_file(load, write, text, ids):
    opened = load(write(text), kind="distance")
    assert_array_equal(opened.values, DISTANCES)
    assert opened.ids == (ids and list(ids))


@pytest.mark.parametrize(
    "source", [DISTANCES, np.triu(DISTANCES), np.tril(DISTANCES), squareform(DISTANCES), FRAME]
)
def test_forms_in_memory_are_completed_and_left_unchanged(load, source):
    before = source.copy()
    assert_array_equal(load(source, kind="distance").values, DISTANCES)
    assert_array_equal(source, before)


@pytest.mark.parametrize(
    ("similarities", "settings", "expected"),
    [
        (10 - DISTANCES, {}, DISTANCES),
        (squareform(1 - squareform(DISTANCES) / 10), {}, DISTANCES / 10),
        (7 - squareform(DISTANCES), {"max_similarity": 7}, DISTANCES),
    ],
)
def test_similarity_is_taken_from_the_top(load, similarities, settings, expected):
    opened = load(similarities, kind="similarity", **settings)
    assert opened.source.kind == "distance"
    assert_allclose(opened.values, expected)


@pytest.mark.parametrize(
    ("source", "settings", "cause"),
    [
        (10 - DISTANCES, {"kind": "distance"}, 'kind = "similarity"'),
        (10 - DISTANCES, {}, 'kind = "similarity"'),
        (DISTANCES, {}, 'kind = "distance"'),
        (FRAME[list("cadb")], {}, 'kind = "distance"'),
        (DISTANCES, {"kind": "similarity"}, "Set max_similarity"),
        (DISTANCES, {"kind": "similarity", "max_similarity": 5}, "Raise max_similarity"),
        (-FRAME, {"kind": "distance"}, "negative distances, and no positive one"),
        (FRAME + LOWER, {"kind": "distance"}, "not symmetric: 'b' to 'a'"),
        (FRAME.mask(FRAME == 5), {"kind": "distance"}, "1 of its 6 pairs, such as 'b' and 'd'"),
        (FRAME.replace(5, np.inf), {"kind": "distance"}, "infinite"),
        (FRAME.rename(columns={"b": "x"}), {"kind": "distance"}, "rows for b but columns for x"),
        (DISTANCES[:3], {"kind": "distance"}, "3 rows and 4 columns"),
        (np.ones(7), {"kind": "distance"}, "7 values"),
        (np.broadcast_to(0.0, (20_001, 20_001)), {"kind": "distance"}, "may have 20,000"),
    ],
)
def test_bad_matrices(refusal, source, settings, cause):
    assert cause in refusal(source, **settings)


def test_a_square_matrix_may_be_declared_vectors(load):
    assert load(DISTANCES, kind="vectors").source.kind == "vectors"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("item_a,item_b,similarity\n" + PAIRS, 'kind = "similarity"'),
        ("item_a,item_b,distance\n" + PAIRS + "a,b,9\n", "'a', 'b' comes again"),
        (FRAME.where(LOWER).to_csv(index=False, header=False), "lack its diagonal"),
    ],
)
def test_bad_matrix_files(refusal, write, text, cause):
    assert cause in refusal(write(text), kind="distance")


@pytest.mark.parametrize("name", ["similarity_2d.csv", "pairs_2d.csv", "similarity_2d.npy"])
def test_real_similarities_in_three_forms(load, data, name):
    folder = data / "facesim3d"
    opened = load(folder / name, kind="similarity", items=folder / "labels.csv")
    assert opened.ids == [f"Head{number}" for number in range(1, 101)]
    assert opened.labels == ["female"] * 50 + ["male"] * 50
    assert_allclose(opened.values, 1 - np.load(folder / "similarity_2d.npy"), atol=1e-15)


def test_real_matlab_structs(load, refusal, data):
    folder = data / "kriegeskorte92"
    assert "Models/0/RDM" in refusal(folder / "92_modelRDMs.mat", kind="distance")
    opened = load(folder / "92_modelRDMs.mat", kind="distance", key="Models/0/RDM")
    assert_array_equal(opened.values, np.load(folder / "model_animacy.npy"))
    subject = load(folder / "92_brainRDMs.mat", kind="distance", key="RDMs/3/1/RDM")
    assert_allclose(subject.values, np.load(folder / "human_it_subjects.npy")[3, 1], atol=1e-6)


@pytest.mark.parametrize("header", ["item_a,item_b,item_c,odd\n", "x,y,z,picked\n", ""])
def test_triplets_become_distances(load, write, header):
    trials = "".join(f"{a},{b},{c},{c}\n" for a, b, c in combinations("abcd", 3))
    opened = load(write(header + trials), kind="triplets")
    assert opened.ids == list("abcd")
    assert squareform(opened.values).tolist() == [0, 0.5, 1, 0.5, 1, 1]


def test_the_odd_one_comes_last(write):
    ids, trials = read_triplets(write("item_a,item_b,item_c,odd\n007,7,NA,007\nNA,007,7,007\n"))
    assert ids.to_pylist() == ["007", "7", "NA"]
    assert trials.tolist() == [[1, 2, 0], [2, 1, 0]]


@pytest.mark.parametrize(
    ("row", "cause"),
    [("a,b,c,2", "not its position"), ("a,a,c,c", "one item twice"), ("a,b,c,", "has no id")],
)
def test_bad_trials_are_named_by_line(refusal, write, row, cause):
    message = refusal(write(f"item_a,item_b,item_c,odd\na,b,c,a\n{row}\n"), kind="triplets")
    assert cause in message
    assert "line 3" in message


def test_real_sparse_triplets_point_to_align(refusal, data):
    path = data / "things" / "triplets.csv"
    ids, trials = read_triplets(path)
    assert (len(ids), trials.shape) == (1503, (20_000, 3))
    assert "embedgeom align" in refusal(path, kind="triplets")
    assert "header" in refusal(path.with_name("triplets_original.tsv"), kind="triplets")
