import inspect
import pickle
from importlib.metadata import version

import numpy as np
import pandas as pd
import pytest

import embedgeom
from support.vectors import cells, ignore_notes, views

pytestmark = ignore_notes
X, Y = views(60, [4, 6])


def test_a_function_gives_what_a_study_does_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pair = cells({"x": X, "y": Y}, "pairs", jobs=["matching", "cka"])
    assert embedgeom.matching(X, Y).values.items() <= pair.items()
    assert embedgeom.cka(X, Y) == pair["cka"]
    assert not list(tmp_path.iterdir())


def test_points_come_back_in_the_order_of_the_rows():
    ids = [f"i{row}" for row in range(60)]
    found = embedgeom.dimension(X, items=pd.DataFrame({"item": ids})).points
    assert found.item.tolist() == ids
    np.testing.assert_allclose(found.id_mle, embedgeom.dimension(X).points.id_mle)


def test_labels_add_to_items():
    items = pd.DataFrame({"item": [f"i{row}" for row in range(60)]})
    options = {"labels": np.arange(60) % 5}
    by_both = embedgeom.cka(X, Y, items=items, **options)
    assert by_both == pytest.approx(embedgeom.cka(X, Y))
    assert embedgeom.cka(X, Y, items=items, match="label", **options) == pytest.approx(
        embedgeom.cka(X, Y, **options)
    )


def test_each_source_may_have_its_own_labels():
    labels = np.arange(60) % 5
    found = embedgeom.cka(X, Y[::-1], labels=(labels, labels[::-1]))
    assert found == pytest.approx(embedgeom.cka(X, Y, labels=labels))


def test_a_measurement_can_be_printed_and_sent_to_another_process():
    found = embedgeom.dimension(X)
    assert f"id_mle={found.id_mle:.6g}" in repr(found)
    assert pickle.loads(pickle.dumps(found)).id_mle == found.id_mle
    with pytest.raises(AttributeError, match=r"id_twonn.*points"):
        _ = found.id


def test_the_callers_array_is_not_changed():
    rows = X.copy()
    rows.flags.writeable = False
    for normalize in ("l2", "zscore", "none"):
        embedgeom.compactness(rows, np.arange(60) % 5, normalize=normalize)
    np.testing.assert_array_equal(rows, X)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kk": 3}, "Did you mean 'k'"),
        ({"k": 0}, "k = 0"),
        ({"normalise": "none"}, "Did you mean 'normalize'"),
        ({"normalize": ("l2", "none", "l2")}, "3 values for 2"),
        ({"out": "results"}, "embedgeom.run"),
        ({"sweep": {"seed": [1]}}, "embedgeom.run"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(embedgeom.InputError, match=message):
        embedgeom.mutual_knn(X, Y, **options)


def test_the_signature_and_help_show_each_keyword_with_its_default():
    parameters = inspect.signature(embedgeom.ricci_flow).parameters
    defaults = {name: parameters[name].default for name in ("steps", "alpha", "k_max", "device")}
    assert defaults == {"steps": 10, "alpha": 0.5, "k_max": 20, "device": "cpu"}
    assert parameters["steps"].annotation is int
    assert "min_size = 3\n    A smaller community" in embedgeom.ricci_flow.__doc__


@pytest.mark.parametrize("name", ["knn", "mutual_knn", "agreement"])
def test_the_defaults_in_a_signature_are_the_ones_used(name):
    function, sources = getattr(embedgeom, name), [X] if name == "knn" else [X, Y]
    bound = inspect.signature(function).bind(*sources)
    bound.apply_defaults()
    found, expected = function(**bound.arguments), function(*sources)
    np.testing.assert_equal(getattr(found, "values", found), getattr(expected, "values", expected))


def test_every_one_call_function_has_typed_keywords_and_an_example():
    public = [getattr(embedgeom, name) for name in embedgeom.__all__]
    measures = [f for f in public if inspect.isfunction(f) and f.__module__.endswith("measures")]
    assert len(measures) >= 19
    for function in measures:
        assert "seed" in inspect.signature(function).parameters, function
        assert ">>> " in function.__doc__, function


def test_the_version_is_the_installed_one():
    assert embedgeom.__version__ == version("embedgeom")
