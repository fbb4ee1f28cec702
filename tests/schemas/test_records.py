import numpy as np
import pytest

from embedgeom.schemas.records import Array, Part, Record, digest, dumps, loads, stored_paths


def test_an_array_handle_survives_the_store():
    values = np.arange(6, dtype="f4").reshape(3, 2)[::-1]
    array = Array((8, 2), "<f4", (Part(3, values=values), Part(5, path="arrays/x")))
    back = loads(dumps({"array": array, "gap": float("nan")}))
    assert back["array"].shape == (8, 2)
    np.testing.assert_array_equal(back["array"].parts[0].values, values, strict=True)
    assert np.isnan(back["gap"])
    assert list(stored_paths(back)) == ["arrays/x"]


def test_a_key_depends_on_content_and_not_on_layout():
    values = np.arange(6.0).reshape(2, 3)
    assert digest({"a": 1, "b": values}) == digest({"b": np.asfortranarray(values), "a": 1})
    others = [values, values.reshape(3, 2), values.astype("f4"), values + 1]
    assert len(set(map(digest, others))) == 4


def test_only_plain_data_is_stored():
    with pytest.raises(TypeError, match="set"):
        dumps({1, 2})


def test_two_modules_cannot_claim_one_record_name():
    with pytest.raises(TypeError, match="already a record type named Part"):
        type("Part", (Record,), {})
