from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import io
from scipy.spatial.distance import pdist, squareform

import embedgeom
from embedgeom.ingest import open_source
from embedgeom.schemas.errors import InputError
from embedgeom.schemas.space import SpaceSpec

N = 7
IDS, PEOPLE, NUMBERS = [f"face{at}" for at in range(N)], ["ann", "bo", "cy"], ["0", "1", "2"]
VECTORS = np.random.default_rng(0).normal(size=(3, N, 4))
CONDENSED = np.array([pdist(each) for each in VECTORS])
STACK = np.array([squareform(each) for each in CONDENSED])


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def opened(source, kind="distance", **settings):
    return open_source(SpaceSpec(name="people", source=source, kind=kind, **settings))


def assert_is_stack(source, subjects, ids=None):
    assert list(source.subjects) == subjects
    assert (source.items.ids and source.items.ids.to_pylist()) == ids
    np.testing.assert_allclose([each.rows.read(0, N) for each in source.subjects.values()], STACK)
    np.testing.assert_allclose(source.rows.read(0, N), STACK.mean(axis=0))
    assert "a stack of 3 subjects" in source.summary


def pairs(at):
    a, b = np.array(IDS)[np.array(np.triu_indices(N, 1))]
    return pd.DataFrame({"item_a": a, "item_b": b, "distance": CONDENSED[at]})


def square(at, order=slice(None)):
    return pd.DataFrame(STACK[at], IDS, IDS).iloc[order, order]


def write_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file[name] = values.astype("S") if values.dtype.kind == "U" else values


BUNDLES = {
    "a.npz": lambda path, arrays: np.savez(path, **arrays),
    "a.mat": io.savemat,
    "a.h5": write_hdf5,
}
SHAPES = {"first": STACK, "last": np.moveaxis(STACK, 0, -1), "condensed": CONDENSED}


@pytest.mark.parametrize("shape", SHAPES)
def test_one_array(shape):
    np.save("a.npy", SHAPES[shape])
    zarr.save_array("a.zarr", SHAPES[shape])
    for source in ("a.npy", "a.zarr", SHAPES[shape], SHAPES[shape].tolist()):
        assert_is_stack(opened(source), NUMBERS)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("path", BUNDLES)
def test_a_bundle_names_its_subjects_and_items(path, shape):
    BUNDLES[path](path, {"rdm": SHAPES[shape], "subject": np.array(PEOPLE), "item": np.array(IDS)})
    assert_is_stack(opened(path), PEOPLE, IDS)


@pytest.mark.parametrize("path", BUNDLES)
def test_one_array_a_subject(path):
    arrays = dict(zip(["s_a", "s_b", "s_c"], STACK, strict=True))
    BUNDLES[path](path, {**arrays, "item": np.array(IDS)})
    assert_is_stack(opened(path, key="s_*"), [*arrays], IDS)
    assert_is_stack(opened(path, stack=True), [*arrays], IDS)
    assert not opened(path, key="s_a").subjects


def test_xarray_names_its_subjects_and_items():
    xarray = pytest.importorskip("xarray")
    coordinates = {"subject": PEOPLE, "item": IDS, "other": IDS}
    assert_is_stack(opened(xarray.DataArray(STACK, coordinates)), PEOPLE, IDS)


@pytest.mark.parametrize("make", [pairs, lambda at: square(at).rename_axis("item").reset_index()])
def test_a_long_table(make):
    table = pd.concat([make(at).assign(subject=name) for at, name in enumerate(PEOPLE)])
    table.to_csv("a.csv", index=False)
    table.to_parquet("a.parquet", index=False)
    for source in ("a.csv", "a.parquet", table.reset_index(drop=True)):
        assert_is_stack(opened(source), PEOPLE, IDS)


def test_a_row_a_subject():
    np.savetxt("bare.csv", CONDENSED, delimiter=",")
    assert_is_stack(opened("bare.csv"), NUMBERS)
    pd.DataFrame(CONDENSED, pd.Index(PEOPLE, name="subject")).add_prefix("p").to_csv("named.csv")
    pd.DataFrame({"subject": PEOPLE, "rdm": list(CONDENSED)}).to_parquet("lists.parquet")
    np.savez("each.npz", **dict(zip(PEOPLE, CONDENSED, strict=True)))
    for path in ("named.csv", "lists.parquet", "each.npz"):
        assert_is_stack(opened(path), PEOPLE)


FILES = {
    "{}.npy": (lambda path, at: np.save(path, STACK[at]), None),
    "{}/rdm.npy": (lambda path, at: np.save(path, CONDENSED[at]), None),
    "{}.npz": (lambda path, at: np.savez(path, rdm=STACK[at], item=IDS), IDS),
    "{}.txt": (lambda path, at: np.savetxt(path, STACK[at]), None),
    "{}.csv": (lambda path, at: square(at, np.roll(np.arange(N), at)).to_csv(path), IDS),
    "subject={}/part-0.parquet": (lambda path, at: pairs(at).to_parquet(path), IDS),
}


@pytest.mark.parametrize("pattern", FILES)
def test_one_file_a_subject(pattern):
    write, ids = FILES[pattern]
    for at, name in enumerate(PEOPLE):
        (path := Path("people", pattern.format(name))).parent.mkdir(parents=True, exist_ok=True)
        write(path, at)
    assert_is_stack(opened(f"people/{pattern.format('*')}"), PEOPLE, ids)


def test_the_parts_of_one_table_are_no_stack():
    for at, start in enumerate(range(0, 21, 7)):
        pairs(0)[start : start + 7].to_csv(f"part{at}.csv", index=False)
    source = opened("part*.csv")
    assert not source.subjects
    np.testing.assert_allclose(source.rows.read(0, N), STACK[0])


def test_similarities_and_a_stack_of_one():
    assert_is_stack(opened(9 - STACK, "similarity"), NUMBERS)
    alone = opened(STACK[:1])
    assert not alone.subjects
    np.testing.assert_allclose(alone.rows.read(0, N), STACK[0])


def test_the_group_is_the_mean_of_the_values_as_given():
    signed = CONDENSED - [[2], [0], [0]]
    source = opened(signed)
    assert [source.kind, source.subjects["0"].kind] == ["distance", "dissimilarity"]
    np.testing.assert_allclose(source.rows.read(0, N), squareform(signed.mean(axis=0)))


def test_subjects_as_vectors_of_any_widths():
    parts = [VECTORS[0], VECTORS[1][:, :2], VECTORS[2]]
    for name, values in zip(PEOPLE, parts, strict=True):
        np.save(f"{name}.npy", values)
    for source in ("*.npy", parts):
        found = opened(source, None, stack=True)
        assert [each.rows.shape[1] for each in found.subjects.values()] == [4, 2, 4]
        np.testing.assert_array_equal(found.rows.read(0, N), np.hstack(parts))
    assert len(opened(VECTORS, None, stack=True).subjects) == 3


def test_every_other_job_sees_the_mean():
    options = {"kind": ("distance", "vectors"), "k_max": 3}
    found, expected = (embedgeom.rsa(x, VECTORS[0], **options) for x in (STACK, STACK.mean(axis=0)))
    assert found.values == pytest.approx(expected.values)


def test_faults_name_the_subject():
    gap = STACK.copy()
    gap[1, 2, 3] = gap[1, 3, 2] = np.nan
    with pytest.raises(InputError, match=r"subject 1\) has no value for 1 of"):
        opened(gap)
    with pytest.raises(InputError, match="such as a subject's sessions"):
        opened(np.stack([STACK, STACK], axis=1))
    with pytest.raises(InputError, match="is no stack"):
        opened(STACK[0], stack=True)
    with pytest.raises(InputError, match='For a stack of subjects, set kind = "distance"'):
        opened(STACK, None)
    np.savez("twice.npz", rdm=STACK, subject=["a", "b", "a"])
    with pytest.raises(InputError, match="the subject 'a' twice"):
        opened("twice.npz")
    square(0).to_csv("ann.csv")
    square(1, slice(1, None)).to_csv("bo.csv")
    with pytest.raises(InputError, match=r"subject bo\) has 6 items with ids, but"):
        opened("*.csv")
    square(1).rename(index={"face0": "x"}, columns={"face0": "x"}).to_csv("bo.csv")
    with pytest.raises(InputError, match=r"subject bo\) lacks .*face0"):
        opened("*.csv")
