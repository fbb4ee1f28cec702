import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import embedgeom
from support.labels import assert_close, verified
from support.vectors import ignore_notes

pytestmark = ignore_notes


def test_the_published_values_of_a_speaker_verifier(data):
    trials = pd.read_csv(data / "speaker_trials" / "trials.csv.gz")
    known = {"eer": 746 / 9600, "auc": 0.9776374, "tar_1e2": 0.75, "tar_1e3": 6331 / 15252}
    for prior, cost in ((0.01, 0.3459306), (0.5, 0.4368605)):
        found = embedgeom.error_rates(trials.score, trials.target, prior=prior, miss_cost=10)
        assert_close(found, known | {"min_dcf": cost}, 5e-8)
    assert found.tar_1e4 is None
    accepted = trials.score >= found.threshold
    assert accepted[trials.target == 0].mean() == pytest.approx(found.eer, abs=2e-4)


@given(st.integers(0, 999), st.integers(2, 3000), st.integers(0, 3), st.floats(-1, 4))
def test_it_agrees_with_scikit_learn_with_and_without_ties(seed, n, digits, gap):
    rng = np.random.default_rng(seed)
    same = np.r_[True, False, rng.random(n - 2) < 0.3]
    scores = np.round(rng.normal(size=n) + gap * same, digits)
    expected = {k.removeprefix("verification_"): v for k, v in verified(-scores, same).items()}
    assert_close(embedgeom.error_rates(scores, same), expected, 1e-9)


def test_infinite_scores_are_the_most_and_least_alike():
    found = embedgeom.error_rates([np.inf, np.inf, 0, -np.inf, -np.inf], [1, 1, 0, 1, 0])
    assert found.auc == pytest.approx(4.5 / 6)


@pytest.mark.parametrize(
    ("scores", "same", "options", "message"),
    [
        ([1, 2, 3], [0, 1], {}, "shape"),
        ([1, np.nan], [0, 1], {}, "no NaN"),
        ([1, 2], ["target", "nontarget"], {}, "true and false"),
        ([1, 2], [1, 2], {}, "true and false"),
        ([1, 2], [1, 1], {}, "some as not"),
        ([], [], {}, "some as not"),
        ([1, 2], [0, 1], {"prior": 1}, "prior"),
    ],
)
def test_bad_input_is_refused(scores, same, options, message):
    with pytest.raises(embedgeom.InputError, match=message):
        embedgeom.error_rates(scores, same, **options)
