"""Which reader reads which file ending.

Another package adds one through the entry-point group `embedgeom.readers`. The entry's name is
the ending without its dot, and its value is a function from `Request` to `Contents`.
"""

from functools import cache
from importlib.metadata import EntryPoint, entry_points

from embedgeom.ingest.arrays import SAVE_AGAIN
from embedgeom.ingest.contents import Contents, Reader, Request
from embedgeom.schemas.errors import InputError
from embedgeom.storage.files import reading
from embedgeom.storage.urls import locate, suffix

GROUP = "embedgeom.readers"
TEXT_ENDINGS = (".csv", ".tsv", ".txt", ".edges", ".edgelist")
PICKLE_ENDINGS = (".pkl", ".pickle", ".joblib")

# Named rather than imported, so that only the library of the format at hand is loaded.
_BUILT_IN = {
    "numpy_files:read_npy": (".npy",),
    "numpy_files:read_npz": (".npz",),
    "zarr_files:read_zarr": (".zarr",),
    "arrow_files:read_parquet": (".parquet", ".pq"),
    "arrow_files:read_arrow": (".arrow", ".feather", ".ipc"),
    "wide_text:read_text": TEXT_ENDINGS,
    "hdf5_files:read_hdf5": (".h5", ".hdf5", ".hdf"),
    "matlab_files:read_mat": (".mat",),
    "tensor_files:read_safetensors": (".safetensors",),
    "tensor_files:read_torch": (".pt", ".pth"),
    "kaldi_files:read_ark": (".ark",),
    "kaldi_files:read_scp": (".scp",),
    "networks:read_gml": (".gml",),
    "networks:read_graphml": (".graphml",),
}


@cache
def readers() -> dict[str, EntryPoint]:
    built_in = {
        ending: EntryPoint(ending, f"embedgeom.ingest.{target}", GROUP)
        for target, endings in _BUILT_IN.items()
        for ending in endings
    }
    return {f".{entry.name.lower()}": entry for entry in entry_points(group=GROUP)} | built_in


def read(request: Request) -> Contents:
    """The contents of a file, a Zarr store, a folder or a glob."""
    with reading(request.url):
        return _reader_for(request)(request)


def read_file(request: Request) -> Contents:
    """As `read`, for a path that is known to be a file."""
    with reading(request.url):
        return _reader_for_ending(suffix(request.url), request.origin)(request)


def _reader_for(request: Request) -> Reader:
    filesystem, path = locate(request.url)
    if filesystem.isfile(path):
        return _reader_for_ending(suffix(request.url), request.origin)
    if any(filesystem.exists(f"{path}/{name}") for name in ("zarr.json", ".zarray", ".zgroup")):
        return _reader_for_ending(".zarr", request.origin)
    from embedgeom.ingest.folders import read_many

    return read_many


def _reader_for_ending(ending: str, origin: str) -> Reader:
    if ending in PICKLE_ENDINGS:
        raise InputError(f"{origin} is a pickle, which can run code when it is read. {SAVE_AGAIN}")
    if ending not in readers():
        raise InputError(
            f"{origin}: no reader knows the ending {ending!r}. "
            f"Save it as one of: {', '.join(sorted(readers()))}."
        )
    reader: Reader = readers()[ending].load()
    return reader
