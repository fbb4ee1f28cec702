import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import embedgeom
from embedgeom import InputError, Study
from embedgeom.planning.pairing import choose_pairs
from support.vectors import unit, views

X, Y = views(40, [4, 6])


def paired(spaces, rule="auto", graphs=()):
    """The pairs of a study whose spaces have these names and settings, as joined names."""
    specs = [{"name": name, "source": None, **fields} for name, fields in spaces]
    names = [name for name, _ in spaces]
    pairs = choose_pairs(Study(space=specs, pairs=rule), [name in graphs for name in names])
    return [names[a] + names[b] for a, b in pairs]


PLAIN = [(name, {}) for name in "abc"]
MODAL = [(name, {"modality": kind}) for name, kind in zip("abcd", "ffvv", strict=True)]
LAYERS = [(name, {"tags": {"layer": n}}) for name, n in zip("abcd", [1, 2, 1, 2], strict=True)]
TWO_DATASETS = [(name, {"dataset": dataset}) for dataset in "xy" for name in "ab"]


@pytest.mark.parametrize(
    ("spaces", "rule", "expected"),
    [
        (PLAIN, "auto", ["ab", "ac", "bc"]),
        (MODAL, "auto", ["ac", "ad", "bc", "bd"]),
        (MODAL[:2], "auto", ["ab"]),
        (MODAL[:3], "all", ["ab", "ac", "bc"]),
        (PLAIN, [["c", "a"], ["a", "c"]], ["ca"]),
        (PLAIN, [], []),
        (PLAIN, {"against": "b"}, ["ab", "bc"]),
        ([*LAYERS, ("e", {}), ("f", {})], {"same": "layer"}, ["ac", "bd"]),
        (TWO_DATASETS, "all", ["ab", "ab"]),
        (TWO_DATASETS, [["b", "a"]], ["ba", "ba"]),
    ],
)
def test_rules(spaces, rule, expected):
    assert paired(spaces, rule) == expected


def test_graphs_pair_only_when_asked():
    assert paired(PLAIN, graphs="c") == ["ab"]
    assert paired(PLAIN, "all", graphs="c") == ["ab", "ac", "bc"]


@pytest.mark.parametrize(
    ("spaces", "rule", "message"),
    [
        (PLAIN, [["a", "z"]], "no space named 'z'"),
        (PLAIN, {"against": "z"}, "no space named 'z'"),
        (LAYERS, {"same": "layers"}, "Did you mean 'layer'"),
        ([("a", {"dataset": "x"}), ("b", {})], [["a", "b"]], "different datasets"),
    ],
)
def test_bad_rules(spaces, rule, message):
    with pytest.raises(InputError, match=message):
        paired(spaces, rule)


def about(items=None, labels=None):
    columns = {"item": items and [f"i{i:02}" for i in items], "label": labels}
    return pd.DataFrame({name: values for name, values in columns.items() if values is not None})


def matched(first, second, y=Y, **study):
    spaces = [
        {"name": name, "source": rows, **({} if items is None else {"items": items})}
        for name, rows, items in (("a", X, first), ("b", y, second))
    ]
    results = embedgeom.run(Study(space=spaces, jobs=["cka"], **study))
    return results.table("pairs").iloc[0], results.table("notes").code.tolist()


LABELS = np.arange(40) % 10


@pytest.mark.parametrize(
    ("first", "second", "match", "expected"),
    [
        (None, None, "auto", ("row", 40)),
        (about(range(40), LABELS), about(range(40), LABELS), "auto", ("item", 40)),
        (about(range(40), LABELS), about(range(40, 80), LABELS), "auto", ("label", 10)),
        (about(range(40), LABELS), about(None, LABELS), "auto", ("label", 10)),
        (about(range(40), LABELS), about(range(40), LABELS), "label", ("label", 10)),
        (about(range(40)), None, "row", ("row", 40)),
    ],
)
def test_the_unit(first, second, match, expected):
    pair, notes = matched(first, second, match=match)
    assert (pair.matched_on, pair.n_units) == expected
    assert not notes


def test_only_shared_items_are_compared_and_few_get_a_note():
    pair, notes = matched(about(range(40)), about(range(49, 9, -1)))
    assert (pair.n_units, notes) == (30, ["low_overlap"])
    assert pair.cka == pytest.approx(embedgeom.cka(X[10:], Y[::-1][:30]))


def test_rows_are_matched_in_file_order_whatever_their_ids():
    pair, _ = matched(about(range(40)), about(range(39, -1, -1)), match="row")
    assert pair.cka == pytest.approx(embedgeom.cka(X, Y))


def test_a_space_may_be_its_own_baseline():
    results = embedgeom.run({"a": X}, jobs=["cka", "dimension"], settings={"pairs": [["a", "a"]]})
    (pair,) = results.arrow("pairs").to_pylist()
    assert (pair["cka"], pair["id_mismatch"]) == pytest.approx((1, 0))


def test_a_dropped_row_shifts_no_others():
    broken = Y.copy()
    broken[3] = np.nan
    pair, _ = matched(None, None, broken, on_invalid="drop")
    assert pair.cka == pytest.approx(embedgeom.cka(np.delete(X, 3, 0), np.delete(Y, 3, 0)))


def test_labels_are_compared_by_their_centroids():
    others = 3 + np.arange(40) // 4
    a, b = (pd.DataFrame(unit(x)).groupby(by).mean() for x, by in ((X, LABELS), (Y, others)))
    pair, _ = matched(about(None, LABELS), about(None, others))
    assert pair.cka == pytest.approx(embedgeom.cka(a.loc[3:9].to_numpy(), b.loc[3:9].to_numpy()))


def test_a_matrix_is_averaged_over_its_labels():
    matrices = [cdist(rows, rows) for rows in (X, Y)]
    means = [each.reshape(4, 10, 4, 10).mean(axis=(0, 2)) * (1 - np.eye(10)) for each in matrices]
    found = embedgeom.mutual_knn(*matrices, k=3, kind="distance", labels=LABELS)
    assert found == embedgeom.mutual_knn(*means, k=3, kind="distance")


@pytest.mark.parametrize(
    ("first", "second", "y", "match", "message"),
    [
        (about(range(40)), about(range(40, 70)), Y[:30], "auto", "share no item.* 40.*i00.* 30"),
        (about(None, LABELS), about(None, LABELS + 10), Y, "auto", "share no label"),
        (None, None, Y[:30], "auto", "40 and 30 rows"),
        (about(range(40)), None, Y, "auto", "'a' has item ids and 'b' has none"),
        (None, None, Y, "item", "needs ids"),
        (about(range(40)), about(range(40)), Y, "label", "needs labels"),
    ],
)
def test_spaces_that_cannot_be_matched(first, second, y, match, message):
    with pytest.raises(InputError, match=message):
        matched(first, second, y, match=match)
