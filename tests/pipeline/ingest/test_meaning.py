"""What is what: which numbers of a file are the space, and what they mean."""

import gzip
import shutil
import tomllib
import tracemalloc
from pathlib import Path

import dask.dataframe as dd
import h5py
import kaldiio
import ml_dtypes
import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import save_file
from scipy import sparse
from scipy.io import savemat
from scipy.spatial.distance import pdist, squareform

import embedgeom
from embedgeom import InputError
from embedgeom.ingest import open_sources
from embedgeom.ingest.formats import text
from embedgeom.ingest.importing import import_space
from embedgeom.ingest.starter import starter_study
from embedgeom.schemas.space import SpaceSpec
from support.vectors import ignore_notes

# Eighths, which every format and number type holds exactly.
X = np.random.default_rng(0).integers(1, 15, (30, 6)).astype(np.float32) / 8
IDS = [f"u{row}" for row in range(len(X))]
WIDE = pd.DataFrame(X).add_prefix("d")
LISTED = pd.DataFrame({"id": IDS, "score": X[:, 0] / 3, "n_tokens": range(40, 70)})


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lines(ids, delimiter):
    rows = zip(ids, X.astype(str), strict=True)
    return "".join(delimiter.join([name, *row]) + "\n" for name, row in rows)


@pytest.mark.parametrize("written", [np.ndarray.tolist, str, repr])
def test_a_list_written_as_text_is_the_vector(load, written):
    LISTED.assign(embedding=list(map(written, X))).to_csv("x.csv", index=False)
    opened = load("x.csv")
    assert_array_equal(opened.values, X)
    assert (opened.ids, list(opened.features)) == (IDS, ["score", "n_tokens"])


def test_a_column_of_lists_beside_an_unnamed_index_has_a_header(load):
    pd.DataFrame({"emb": X.tolist()}, range(90, 0, -3)).to_csv("x.csv")
    assert_array_equal(load("x.csv").values, X)


def test_bytes_need_their_type(load, refusal):
    LISTED.assign(embedding=[row.tobytes() for row in X]).to_parquet("x.parquet")
    assert 'dtype = "float32"' in refusal("x.parquet")
    assert_array_equal(load("x.parquet", dtype="float32").values, X)


def test_stray_quotes_swallow_no_rows(load, write):
    texts = [f"text {row}" for row in range(len(X))]
    texts[3], texts[20] = '"Well, it starts', 'and it ends"'
    opened = load(write("\t".join(["text", *WIDE]) + "\n" + lines(texts, "\t"), "x.tsv"))
    assert_array_equal(opened.values, X)
    assert opened.ids == texts


@pytest.mark.parametrize("first", ["a,0.1,,,,,", "a,0.1,,", "%,1,2,3,4,5,6.5", "#,1,2,3,4,5,6.5"])
def test_a_first_line_with_data_is_no_title(load, write, first):
    opened = load(write(f"{first}\n{lines(IDS, ',')}"))
    assert opened.ids == [first[0], *IDS]
    assert_array_equal(opened.values[1:], X)


def test_excel_s_line_that_names_the_delimiter_is_no_row(load, write):
    assert load(write(f"sep=;\n{lines(IDS, ';')}")).ids == IDS


def test_a_triangle_is_wider_than_its_first_lines(load, write, monkeypatch):
    monkeypatch.setattr(text, "_MOST_HEAD_LINES", 8)
    matrix = squareform(pdist(X, "cityblock"))
    triangle = "".join(",".join(map(str, row[: at + 1])) + "\n" for at, row in enumerate(matrix))
    assert_array_equal(load(write(triangle), kind="distance").values, matrix)


@pytest.mark.parametrize("counts", ["30 6\n", ""], ids=["word2vec", "GloVe"])
def test_word_vectors(load, write, counts):
    tokens = ["the", ",", '"', "#", "NA", "1", "'", *IDS[7:]]
    opened = load(write(counts + lines(tokens, " "), "x.txt"))
    assert_array_equal(opened.values, X)
    assert opened.ids == tokens


def test_networkx_s_own_edge_list():
    nx.write_edgelist(nx.complete_graph(3), "g.edgelist")
    assert embedgeom.ollivier_ricci("g.edgelist").ricci.tolist() == pytest.approx([0.75] * 3)


@pytest.mark.parametrize("path", ["g.edgelist", "g.npy", "g.npz"])
def test_unnamed_unequal_values_on_edges_need_a_meaning(load, refusal, path):
    graph = nx.barbell_graph(4, 0)
    nx.set_edge_attributes(graph, 1, "weight")
    graph.edges[3, 4]["weight"] = 0.05
    nx.write_weighted_edgelist(graph, "g.edgelist")
    np.save("g.npy", nx.to_numpy_array(graph))
    sparse.save_npz("g.npz", nx.to_scipy_sparse_array(graph))

    def bridge(**settings):
        return embedgeom.ollivier_ricci(path, **settings).ricci.min()

    assert 'Set values = "length", "strength"' in refusal(path, kind="graph")
    assert load(path, kind="graph", values="strength").values[:, 2].max() == pytest.approx(20)
    assert bridge(values="ignore") == pytest.approx(-0.5)
    assert bridge() == bridge(values="length") == pytest.approx(-14.75)


@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_parts_are_stacked_by_column_name(load, ending):
    Path("x").mkdir()
    for name, part in (("0", WIDE[:10]), ("1", WIDE.iloc[10:, ::-1])):
        getattr(part, f"to_{ending}")(f"x/{name}.{ending}", index=False)
    assert_array_equal(load("x").values, X)


def test_spaces_with_the_same_dimensions_get_them_in_one_order():
    backwards = WIDE.iloc[:, ::-1]
    backwards.to_parquet("x.parquet")
    import_space(SpaceSpec(name="x", source="x.parquet"), "x.zarr")
    given = [WIDE, backwards, "x.parquet", "x.zarr"]
    for source in open_sources(SpaceSpec(name="x", source=each) for each in given):
        assert_array_equal(source.rows.read(0, len(X)), X)
        assert source.block_hashes is None


def spark_folder(path):
    for name in ("part-0", "_temporary/0/part-0", "_hidden/part-1", ".part-0"):
        Path(path, name).parent.mkdir(parents=True, exist_ok=True)
        WIDE.to_parquet(f"{path}/{name}.parquet")
    Path(path, "_SUCCESS").touch()


def overwritten_delta(path):
    from deltalake import write_deltalake

    write_deltalake(path, -WIDE)
    write_deltalake(path, WIDE, mode="overwrite")


def with_an_empty_part(path):
    Path(path).mkdir()
    for number, part in enumerate([WIDE[:0], WIDE[:9], WIDE[:0], WIDE[9:]]):
        part.to_parquet(f"{path}/{number}.parquet", index=False)


def list_view(path):
    table = pa.table({"emb": pa.array(X.tolist(), pa.list_view(pa.float32()))})
    with pa.ipc.new_file(path, table.schema) as file:
        file.write(table)


def zipped_zarr(path):
    zarr.save_array("x.zarr", X)
    shutil.make_archive(path.removesuffix(".zip"), "zip", "x.zarr")


def compressed_ark(path):
    with gzip.open(path, "wb") as file:
        kaldiio.save_ark(file, dict(zip(IDS, X, strict=True)))


def spark_vectors(path):
    dense = [{"type": 1, "size": None, "indices": None, "values": row} for row in X.tolist()]
    dense[1] = {"type": 0, "size": 6, "indices": [5, 4, 3, 2, 1, 0], "values": X[1, ::-1].tolist()}
    pq.write_table(pa.table({"features": dense}), path)


def external_link(path):
    with h5py.File("other.h5", "w") as other, h5py.File(path, "w") as file:
        other["x"], file["linked"] = X, h5py.ExternalLink("other.h5", "x")


def virtual_dataset(path):
    layout = h5py.VirtualLayout(X.shape, X.dtype)
    layout[:] = h5py.VirtualSource("other.h5", "x", X.shape)
    with h5py.File("other.h5", "w") as other, h5py.File(path, "w") as file:
        other["x"] = X
        file.create_virtual_dataset("x", layout)


WRITERS = {
    "spark": spark_folder,
    "delta": overwritten_delta,
    "dask": lambda path: dd.from_pandas(WIDE, 3).to_parquet(path),
    "gaps": with_an_empty_part,
    "polars.arrow": lambda path: pl.DataFrame({"word": IDS, "emb": X}).write_ipc(path),
    "view.arrow": list_view,
    "x.zarr.zip": zipped_zarr,
    "x.ark.gz": compressed_ark,
    "x.safetensors": lambda path: save_file({"x": X.astype(ml_dtypes.float8_e4m3fn)}, path),
    "spark.parquet": spark_vectors,
    "link.h5": external_link,
    "virtual.h5": virtual_dataset,
    "sparse.npz": lambda path: sparse.save_npz(path, sparse.csc_array(X)),
}


@pytest.mark.parametrize("path", WRITERS)
def test_what_other_tools_write(load, path):
    WRITERS[path](path)
    assert_array_equal(load(path).values, X)


@pytest.mark.parametrize("writer", [external_link, virtual_dataset])
def test_hdf5_values_in_a_lost_file_are_not_zeros(refusal, writer):
    writer("x.h5")
    Path("other.h5").unlink()
    assert "is kept in other.h5" in refusal("x.h5")


def test_an_unwritten_chunk_in_a_shard_is_an_error(load, refusal):
    array = zarr.create_array("x.zarr", shape=X.shape, dtype="f4", chunks=(5, 6), shards=X.shape)
    array[:25] = X[:25]
    assert "lacks the chunk of row 25" in refusal("x.zarr")
    array[25:] = X[25:] * [0, 1, 1, 1, 1, 1]
    assert_array_equal(load("x.zarr").values[:, 1:], X[:, 1:])


def test_a_sparse_matrix_that_is_not_square_holds_vectors():
    assert embedgeom.cka(sparse.csr_array(X), X) == pytest.approx(1)


def test_init_gives_each_matrix_of_a_file_a_space(load):
    matrices = {name: squareform(pdist(X, name)) for name in ("cosine", "euclidean")}
    savemat("x.mat", {"models": matrices, "order": np.arange(3)})
    spaces = tomllib.loads(starter_study(["x.mat"]))["space"]
    assert [space.pop("name") for space in spaces] == ["x-models-cosine", "x-models-euclidean"]
    for space, matrix in zip(spaces, matrices.values(), strict=True):
        assert_allclose(load(**space).values, matrix)


@ignore_notes
def test_a_few_negative_dissimilarities_keep_their_correlations():
    ours = pdist(X) - np.quantile(pdist(X), 0.05)
    theirs = pdist(X, "cityblock")
    found = embedgeom.rsa(ours, theirs, kind="distance")
    assert found.rsa_direct == pytest.approx(np.corrcoef(ours, theirs)[0, 1])
    with pytest.raises(InputError, match="negative values"):
        embedgeom.dimension(ours, kind="distance")


def test_a_sparse_list_of_pairs_is_refused_before_any_matrix_is_made(refusal):
    pairs = pd.DataFrame(np.arange(19_800).reshape(-1, 2), columns=["item_a", "item_b"])
    tracemalloc.start()
    message = refusal(pairs.assign(distance=1.5), kind="distance")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "lists 9,900 of the 196,010,100 pairs" in message
    assert peak < 19_800**2 / 10
