"""Which reader reads which file ending.

Another package adds one through the entry-point group `embedgeom.readers`. The entry's name is
the ending without its dot, and its value is a function from `Request` to `Contents`.
"""

from functools import cache
from importlib.metadata import EntryPoint, entry_points

from embedgeom.ingest.arrays import SAVE_AGAIN
from embedgeom.ingest.contents import Contents, Reader, Request
from embedgeom.ingest.formats.folders import list_folder
from embedgeom.schemas.errors import InputError
from embedgeom.storage.files import reading
from embedgeom.storage.urls import locate, suffix

GROUP = "embedgeom.readers"
TEXT_ENDINGS = (".csv", ".tsv", ".txt", ".edges", ".edgelist", ".vec", ".emb")
ARROW_ENDINGS = (".parquet", ".pq", ".arrow", ".feather", ".ipc")
PICKLE_ENDINGS = (".pkl", ".pickle", ".joblib")

# Named rather than imported, so that only the library of the format at hand is loaded.
_BUILT_IN = {
    "numpy:read_npy": (".npy",),
    "numpy:read_npz": (".npz",),
    "zarr:read_zarr": (".zarr",),
    "arrow:read_parquet": ARROW_ENDINGS[:2],
    "arrow:read_arrow": ARROW_ENDINGS[2:],
    "text:read_text": TEXT_ENDINGS,
    "hdf5:read_hdf5": (".h5", ".hdf5", ".hdf", ".h5ad"),
    "matlab:read_mat": (".mat",),
    "tensors:read_safetensors": (".safetensors",),
    "tensors:read_torch": (".pt", ".pth"),
    "kaldi:read_ark": (".ark",),
    "kaldi:read_scp": (".scp",),
    "networks:read_gml": (".gml",),
    "networks:read_graphml": (".graphml",),
}
_NEVER_COMPRESSED = (".npy", ".npz", ".h5", ".hdf5", ".h5ad", ".mat", ".safetensors", ".pt")


@cache
def readers() -> dict[str, EntryPoint]:
    built_in = {
        ending: EntryPoint(ending, f"embedgeom.ingest.formats.{target}", GROUP)
        for target, endings in _BUILT_IN.items()
        for ending in endings
    }
    return {f".{entry.name.lower()}": entry for entry in entry_points(group=GROUP)} | built_in


def read(request: Request) -> Contents:
    """The contents of a file, a Zarr store, a folder or a glob."""
    with reading(request.url):
        filesystem, path = locate(request.url)
        if filesystem.isfile(path):
            return read_file(request)
        if any(filesystem.exists(f"{path}/{name}") for name in ("zarr.json", ".zarray", ".zgroup")):
            return _reader(".zarr", request.origin)(request)
        binary = {*readers(), *PICKLE_ENDINGS} - {*TEXT_ENDINGS}
        return list_folder(request, binary, TEXT_ENDINGS, ARROW_ENDINGS)


def read_file(request: Request) -> Contents:
    """As `read`, for a path that is known to be a file."""
    name = request.origin.lower()
    ending = ".zarr" if name.endswith(".zarr.zip") else suffix(name)
    if ending in _NEVER_COMPRESSED and not name.endswith(ending):
        raise InputError(f"{request.origin} is compressed, and is read in parts. Unpack it first.")
    with reading(request.url):
        return _reader(ending, request.origin)(request)


def _reader(ending: str, origin: str) -> Reader:
    if ending in PICKLE_ENDINGS:
        raise InputError(f"{origin} is a pickle, which can run code when it is read. {SAVE_AGAIN}")
    if ending not in readers():
        raise InputError(
            f"{origin}: no reader knows the ending {ending!r}. "
            f"Save it as one of: {', '.join(sorted(readers()))}."
        )
    reader: Reader = readers()[ending].load()
    return reader
