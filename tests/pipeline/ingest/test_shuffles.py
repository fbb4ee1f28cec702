"""One space in every format, shuffled, with its ids under any name: the clean result, or none."""

from pathlib import Path

import h5py
import kaldiio
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.io import savemat

import embedgeom
from embedgeom import InputError
from support.vectors import clustered, ignore_notes

X, CLASSES = clustered(4, 6, 5)
N = len(X)
NAMES = ["item", "ID", "word", "utt", "file_name", "node_id", "subject", "Sample No", "x1", "name"]
IDS = {
    "words": [f"w{row * 37 % 101}" for row in range(N)],
    "paths": [f"photos/{row % 5}/{row}.jpg" for row in range(N)],
    "from 0": range(N),
    "from 1": range(1, N + 1),
    "falling": range(3 * N, 0, -3),
    "scattered": [row * 7919 % 1009 for row in range(N)],
    "large": [10**12 + row**2 for row in range(N)],
}


def frame(x, name, ids, rng, listed=False):
    """With its columns in any order, and the ids as one of them or as the index."""
    table = pd.DataFrame({"emb": x.tolist()}) if listed else pd.DataFrame(x).add_prefix("d")
    table = table.assign(**{name: ids})
    table = table[rng.permutation(table.columns)]
    if rng.random() < 0.5:
        return table
    # An index with no name that counts the rows is pandas' own, and would leave no ids at all.
    is_named = rng.random() < 0.7 or any(np.array_equal(ids, range(n, N + n)) for n in (0, 1))
    return table.set_index(name).rename_axis(name if is_named else None)


def has_index(table, name):
    return name not in table


def text(delimiter, listed=False):
    def write(path, x, name, ids, rng):
        table = frame(x, name, ids, rng, listed)
        table.to_csv(path, sep=delimiter, index=has_index(table, name) or rng.random() < 0.3)

    return write


def parts(path, x, name, ids, rng):
    Path(path).mkdir()
    table = frame(x, name, ids, rng)
    for number, rows in enumerate([table[:7], table[7:]]):
        rows = rows[rng.permutation(rows.columns)]
        rows.to_parquet(f"{path}/part-{number}.parquet", index=has_index(table, name))


def hdf5(path, x, name, ids, rng):
    with h5py.File(path, "w") as file:
        file["vectors"], file[name] = x, ids.astype("S") if ids.dtype.kind == "U" else ids


def one_file_an_item(path, x, name, ids, rng):
    for id_, row in zip(ids, x, strict=True):
        Path(path, str(id_)).parent.mkdir(parents=True, exist_ok=True)
        np.save(f"{path}/{id_}.npy", row)


WRITERS = {
    "x.csv": text(","),
    "x.tsv": text("\t"),
    "lists.csv": text(",", listed=True),
    "x.parquet": lambda path, *given: frame(*given).to_parquet(path),
    "lists.parquet": lambda path, *given: frame(*given, listed=True).to_parquet(path),
    "x.feather": lambda path, *given: frame(*given).to_feather(path),
    "parts": parts,
    "files": one_file_an_item,
    "x.npz": lambda path, x, name, ids, rng: np.savez(path, vectors=x, **{name: ids}),
    "x.h5": hdf5,
    "x.mat": lambda path, x, name, ids, rng: savemat(
        path, {"vectors": x, name.replace(" ", "_"): ids}
    ),
    "x.zarr": lambda path, x, name, ids, rng: xr.DataArray(
        x, {name: ids}, (name, "dim"), "vectors"
    ).to_zarr(path, consolidated=False, zarr_format=2),
    "x.ark": lambda path, x, name, ids, rng: kaldiio.save_ark(
        path, dict(zip(map(str, ids), x, strict=True))
    ),
    "memory": lambda path, *given: frame(*given),
}


def saved(folder, form, ids, rng):
    """A source. Half keep the ids in their own order."""
    folder.mkdir()
    order = rng.permutation(N) if rng.random() < 0.5 else np.arange(N)
    name, path = str(rng.choice(NAMES)), str(folder / form)
    made = WRITERS[form](path, X[order][:, rng.permutation(X.shape[1])], name, ids[order], rng)
    return made if form == "memory" else path


def outcomes(folder, form, rng):
    """Each result as a share of the clean one, or None where the input is refused."""
    ids = np.array(IDS[rng.choice(list(IDS))])
    a = saved(folder / "a", form, ids, rng)
    b = saved(folder / "b", rng.choice(list(WRITERS)), ids, rng)
    items = pd.DataFrame({str(rng.choice(NAMES)): ids, "label": CLASSES})
    items.iloc[rng.permutation(N)].to_csv(folder / "items.csv", index=False)
    measures = [
        lambda: embedgeom.cka(a, b),
        lambda: embedgeom.compactness(a, None, items=folder / "items.csv").intra / INTRA,
    ]
    for measure in measures:
        try:
            yield measure()
        except InputError:
            yield None


INTRA = embedgeom.compactness(X, CLASSES).intra


@ignore_notes
@pytest.mark.parametrize("form", WRITERS)
def test_every_result_is_the_clean_one_or_is_refused(tmp_path, form):
    found = []
    for seed in range(6):
        (folder := tmp_path / str(seed)).mkdir()
        found += outcomes(folder, form, np.random.default_rng([seed, *form.encode()]))
    accepted = [value for value in found if value is not None]
    assert accepted == pytest.approx([1] * len(accepted))
    assert len(accepted) >= len(found) / 2
