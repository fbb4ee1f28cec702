import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import pdist, squareform

import embedgeom
from embedgeom.jobs.inference.explained import GRAPH_MEASURES
from support.subjects import correlate, simulate

pytestmark = pytest.mark.filterwarnings("ignore:With . subjects")

STACK, MODELS = simulate()
RAW = {"normalize": "none"}
SMALL_GRAPHS = {"k_min": 4, "k_max": 7}


@pytest.mark.parametrize("method", ["pearson", "spearman", "tau_a"])
def test_values_and_ceilings_follow_their_definitions(method):
    stack = np.round(STACK, 1)
    found = embedgeom.subjects(stack, MODELS["half"], method=method, **RAW)
    pooled = (stats.zscore if method == "pearson" else stats.rankdata)(stack, axis=1)
    expected = pd.DataFrame(
        {
            "value": correlate(own, pdist(MODELS["half"]), method),
            "ceiling_low": correlate(own, pooled.sum(axis=0) - own, method),
            "ceiling_high": correlate(own, pooled.sum(axis=0), method),
        }
        for own in pooled
    )
    pd.testing.assert_frame_equal(found.subjects[[*expected]], expected, rtol=1e-9)
    means = [found.rsa_subjects, found.ceiling_low, found.ceiling_high]
    assert means == pytest.approx(expected.mean().tolist())
    assert (found.n_subjects, found.explained.sampling_se[0]) == (6, 0)
    assert found.rsa_subjects_p < 0.001 < found.rsa_subjects_se


@pytest.mark.parametrize(
    ("method", "ceilings", "animacy", "monkey"),
    [
        ("spearman", (0.3723133, 0.6657209), 0.3862197, 0.2963244),
        ("tau_a", (0.2539439, 0.4766544), 0.2230281, 0.2008640),
    ],
)
def test_human_it(data, method, ceilings, animacy, monkey):
    folder = data / "kriegeskorte92"
    stack = np.load(folder / "human_it_subjects.npy").astype(float).mean(axis=1)
    for name, expected in (("model_animacy", animacy), ("monkey_it", monkey)):
        found = embedgeom.subjects(stack, folder / f"{name}.npy", kind="distance", method=method)
        values = found.ceiling_low, found.ceiling_high, found.rsa_subjects
        assert values == pytest.approx((*ceilings, expected), abs=2e-7)


def test_a_matlab_struct_of_sessions(data):
    found = embedgeom.subjects(data / "kriegeskorte92/92_brainRDMs.mat", key="RDMs/*/RDM")
    values = found.n_subjects, found.ceiling_low, found.ceiling_high
    assert values == pytest.approx((8, 0.3279510, 0.5249782), abs=2e-7)


@pytest.mark.parametrize(
    ("area", "expected"),
    [("evc", (0.0180011, 0.2609298, 0.0098435)), ("it", (0.0064141, 0.2560757, 0.0646738))],
)
def test_algonauts(data, area, expected):
    sources = (data / "algonauts78" / f"{n}.npy" for n in (f"{area}_subjects", "model_rn50_layer4"))
    found = embedgeom.subjects(*sources, kind="distance")
    values = found.ceiling_low, found.ceiling_high, found.rsa_subjects
    assert values == pytest.approx(expected, abs=2e-7)


@pytest.mark.parametrize("lengths", ["unit", "distance"])
def test_graph_measures_are_those_of_their_own_jobs(lengths):
    stack, graphs = STACK[:3], {**SMALL_GRAPHS, "lengths": lengths}
    found = embedgeom.subjects(
        stack, MODELS["all"], graph_measures=GRAPH_MEASURES, half_samples=5, **graphs, **RAW
    )
    first = found.subjects[found.subjects.subject == "0"].set_index("measure")
    others = (stack[1:] / stack[1:].mean(axis=1, keepdims=True)).sum(axis=0)
    for column, other in (("value", pdist(MODELS["all"])), ("ceiling_low", others)):
        pair, options = (stack[0], other), {"kind": "distance", **graphs}
        expected = {
            **embedgeom.rsa(*pair, method="spearman", **options).values,
            **embedgeom.heat(*pair, **options).values,
            **embedgeom.agreement(*pair, steps=1, **options).values,
        }
        for name in GRAPH_MEASURES:
            assert first[column][name] == pytest.approx(expected[name], rel=1e-6)


def test_heat_is_tested_against_what_shuffles_give():
    options = {"graph_measures": ["heat"], "half_samples": 8, **SMALL_GRAPHS, **RAW}
    rng = np.random.default_rng(0)
    true, *shuffled = (
        embedgeom.subjects(STACK[:3], model, **options).explained.iloc[1]
        for model in (MODELS["all"], *(rng.permutation(MODELS["all"]) for _ in range(4)))
    )
    assert np.mean([each.value for each in shuffled]) == pytest.approx(true.chance, rel=0.03)
    assert true.p < 0.01 < min(each.p for each in shuffled)


def test_negative_values_count_as_they_are_but_make_no_graph():
    with pytest.warns(embedgeom.MeasureWarning, match="There is no heat"):
        found = embedgeom.subjects(STACK - 2, MODELS["all"], graph_measures=["heat"])
    assert found.values == pytest.approx(embedgeom.subjects(STACK, MODELS["all"]).values)


def test_a_constant_subject_leaves_a_reason():
    with pytest.warns(embedgeom.MeasureWarning, match="values are equal"):
        found = embedgeom.subjects(np.vstack([STACK, np.ones(780)]), MODELS["all"])
    assert np.isnan([found.rsa_subjects, found.rsa_subjects_p]).all()
    assert found.subjects.value.isna().tolist() == [False] * 6 + [True]


def test_a_graph_measure_that_has_no_error_says_why():
    options = {"graph_measures": ["node_curvature_r"], "half_samples": 5, **SMALL_GRAPHS, **RAW}
    two_cliques = np.eye(2)[np.arange(40) % 2]
    with pytest.warns(embedgeom.MeasureWarning, match="node_curvature_r has no error"):
        found = embedgeom.subjects(STACK[:5], two_cliques, **options)
    assert found.explained.se.isna().tolist() == [False, True]


def test_subjects_as_vectors_are_each_normalised_alone():
    rng = np.random.default_rng(0)
    voxels = [MODELS["all"] @ rng.normal(size=(4, width)) * width for width in (5, 9, 7)]
    found = embedgeom.subjects(voxels, MODELS["half"], kind="vectors")
    expected = embedgeom.subjects([pdist(each, "cosine") for each in voxels], MODELS["half"])
    assert found.values == pytest.approx(expected.values)


def test_a_sample_says_how_far_it_may_lie_from_the_whole():
    stack, models = simulate(400, 3)
    whole = embedgeom.subjects(stack, models["half"], **RAW)
    with pytest.warns(embedgeom.MeasureWarning, match="sample of 100 of the 400"):
        runs = [
            embedgeom.subjects(stack, models["half"], max_units=100, seed=seed, **RAW)
            for seed in range(12)
        ]
    samples = pd.DataFrame({**run.explained.iloc[0], **run.values} for run in runs)
    assert set(samples.n_units) == {100}
    for name, error in (("rsa_subjects", "sampling_se"), ("ceiling_low", "ceiling_sampling_se")):
        misses = (samples[name] - whole.values[name]) / samples[error]
        assert 0.5 < np.sqrt(np.mean(misses**2)) < 1.6
    assert whole.ceiling_sampling_se == whole.explained.sampling_se[0] == 0


def test_copies_of_an_item_add_no_certainty_once_they_are_labelled():
    labels = np.arange(120) // 3
    stack = np.array([squareform(each)[labels][:, labels] for each in STACK])
    once = embedgeom.subjects(STACK, MODELS["half"], **RAW).rsa_subjects_se
    alone, labelled = (
        embedgeom.subjects(stack, MODELS["half"][labels], **more, **RAW).rsa_subjects_se
        for more in ({}, {"labels": labels})
    )
    assert alone < 0.75 * once
    assert labelled == pytest.approx(once, rel=0.15)


def test_each_subject_is_cut_to_the_pairs_units():
    ids = [f"id{at}" for at in range(40)]
    model = pd.DataFrame(MODELS["half"], pd.Index(ids, name="item"))[:9:-1].add_prefix("d")
    with pytest.warns(embedgeom.MeasureWarning, match="Only 30 items are shared"):
        found = embedgeom.subjects(STACK, model, items=(pd.DataFrame({"item": ids}), None), **RAW)
    cut = np.array([squareform(each)[10:, 10:] for each in STACK])
    expected = embedgeom.subjects(cut, MODELS["half"][10:], **RAW)
    pd.testing.assert_frame_equal(found.explained, expected.explained)
    assert found.ceiling_low == pytest.approx(embedgeom.subjects(STACK).ceiling_low)
