import numpy as np
import pandas as pd
import pytest

import embedgeom
from support.labels import assert_close, uneven, verified
from support.vectors import ignore_notes

pytestmark = ignore_notes

X, LABELS = uneven(120, rate=0.2)
IDS = np.array([f"id{label}/{199 - row}.wav" for row, label in enumerate(LABELS)])
ITEMS = pd.DataFrame({"item": IDS, "half": np.arange(120) // 60})
A, B = np.random.default_rng(1).integers(120, size=(2, 1500))
SAME = LABELS[A] == LABELS[B]
DISTANCES = np.linalg.norm(X[A] - X[B], axis=1)
TRIALS = pd.DataFrame({"item_a": IDS[A], "item_b": IDS[B], "same": SAME})


def lines(form, words=("0", "1"), names=IDS):
    rows = zip(names[A], names[B], SAME.tolist(), strict=True)
    return "".join(form.format(a=a, b=b, same=words[same]) + "\n" for a, b, same in rows)


def scored(path, text=None, x=X, **options):
    if text is not None:
        path.write_text(text)
    return embedgeom.verification(
        x, trials=path, **{"items": ITEMS, "normalize": "none", **options}
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("trials.csv", TRIALS.to_csv(index=False)),
        ("wide.tsv", "Same\tnote\tItem B\tItem A\n" + lines("{same}\tx\t{b}\t{a}")),
        ("veri_test.txt", lines("{same} {a} {b}")),
        ("trials", lines("{a} {b} {same}", ("nontarget", "target"))),
    ],
    ids=["csv", "other columns", "voxceleb", "kaldi"],
)
def test_each_form_scores_exactly_its_trials_without_labels(tmp_path, name, text):
    found = scored(tmp_path / name, text)
    assert_close(found, verified(DISTANCES, SAME))
    assert (found.n_genuine, found.n_impostor) == (SAME.sum(), (~SAME).sum())
    assert 0 < found.verification_eer_se < found.verification_eer


def test_items_with_no_ids_go_by_row(tmp_path):
    found = scored(tmp_path / "t.txt", lines("{same} {a} {b}", names=np.arange(120)), items=[])
    assert_close(found, verified(DISTANCES, SAME))


def test_a_group_has_the_trials_between_its_own_items(tmp_path):
    TRIALS.to_parquet(tmp_path / "trials.parquet")
    found = scored(tmp_path / "trials.parquet", by="half")
    own, second = (A >= 60) & (B >= 60), found.groups.iloc[1]
    assert second.eer == pytest.approx(verified(DISTANCES[own], SAME[own])["verification_eer"])
    assert second.far == (DISTANCES[own & ~SAME] <= found.verification_threshold).mean()


def test_the_trials_of_a_dropped_row_are_counted_and_left_out(tmp_path):
    x, kept = X.copy(), (A != 7) & (B != 7)
    x[7] = np.nan
    with pytest.warns(embedgeom.MeasureWarning, match=f"Left out {(~kept).sum()} trials"):
        found = scored(tmp_path / "t.txt", lines("{same} {a} {b}"), x, on_invalid="drop")
    assert_close(found, verified(DISTANCES[kept], SAME[kept]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lines("{same} {a} {b}") + f"1 {IDS[0]} absent.wav\n", "1 items .* lacks: absent.wav"),
        (lines("{same} {a} {b}") + f"maybe {IDS[0]} {IDS[1]}\n", "line 1501.* is not a trial"),
        (lines("{same} {a} {b}") + f"1 {IDS[0]}\n", "line 1501.* is not a trial"),
        (lines("1 {a} {b}"), "no impostor trials"),
        (lines("{a} {b}"), "not a list of trials"),
        ("1 0 1\n0 1 0\n", "first or the last column"),
        (lines("{same} x/{a} x/{b}"), "Its own are id"),
        ("", "empty"),
        (None, "t.txt"),
    ],
    ids=range(9),
)
def test_a_faulty_list_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(embedgeom.InputError, match=message):
        scored(tmp_path / "t.txt", text)


def test_a_study_finds_the_list_beside_it_and_follows_its_changes(tmp_path):
    np.save(tmp_path / "x.npy", X)
    ITEMS.to_csv(tmp_path / "items.csv", index=False)
    (tmp_path / "study.toml").write_text(
        'jobs = ["verification"]\nverification.trials = "trials.csv"\npairs = []\n'
        '[[space]]\nname = "listed"\nsource = "x.npy"\nitems = "items.csv"\n'
        '[[space]]\nname = "other"\nsource = "x.npy"\n'
    )
    for size in (1500, 700):
        TRIALS[:size].to_csv(tmp_path / "trials.csv", index=False)
        results = embedgeom.run(tmp_path / "study.toml")
        assert results.table("spaces").n_genuine[0] == SAME[:size].sum()
    assert "trials_elsewhere" in results.table("notes").query("space_a == 'other'").code.tolist()
