"""The store: every step's result, under the key of its recipe.

    zarr.json                          the format version
    steps/KEY/result.json.gz           the commit record of a finished step
    steps/KEY/shards/SHARD.json.gz     the commit records of an unfinished step's shards
    steps/KEY/ATTEMPT/                 a Zarr array, never changed once a record points to it
    latest/LINEAGE.json.gz             a hint: the last version of a step or of a source
    runs/ID.json.gz                    the steps that a run uses
    locks/                             held by each run under way, and by `gc`
    uploads/ID/                        what a run puts there for its workers: arrays, and parcels
    spaces/                            what the studies' encoders made

Arrays get unique names and records are replaced whole, so no writer needs a lock. Records are
in gzip files for the checksum alone: one that does not read back is treated as absent.
"""

import gzip
import json
import uuid
import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

from numpy.typing import NDArray

from embedgeom.schemas import records
from embedgeom.schemas.errors import InputError
from embedgeom.schemas.records import Damaged
from embedgeom.schemas.versions import STORE_FORMAT, refuse_newer
from embedgeom.storage import chunks
from embedgeom.storage.files import is_partial, names_in, refuse_file, write_whole
from embedgeom.storage.outages import using_storage
from embedgeom.storage.urls import is_local, locate, redacted

RECORD = ".json.gz"
_UPLOADS = 4


class Store(Protocol):
    is_lasting: ClassVar[bool]
    """Whether a later run can resume from it."""

    @property
    def is_remote(self) -> bool:
        """Whether it is an object store."""

    def load(self, name: str) -> Any:
        """A record, or None."""

    def load_many(self, names: Iterable[str]) -> list[Any]:
        """As `load` of each, with the requests made together."""

    def load_all(self, folder: str) -> dict[str, Any]:
        """The records in a folder, by their names within it."""

    def save(self, name: str, value: Any) -> None: ...

    def forget(self, name: str) -> None:
        """Delete a record."""

    def forget_all(self, folder: str) -> None:
        """Delete the records in a folder. It stays, since another run may be writing there."""

    def delete(self, folder: str) -> None:
        """Delete an array."""

    def write_array(self, folder: str, values: NDArray[Any]) -> str:
        """Store an array under a new name in `folder`, and return its path."""

    def read_array(self, path: str, rows: slice) -> NDArray[Any]:
        """Raises `Damaged` rather than return anything but what was written."""

    def chunk_file(self, path: str, index: int, ndim: int) -> str | None:
        """The file on this machine that begins with the values of an array's chunk, if any."""


def step_folder(key: str) -> str:
    return f"steps/{key}"


@dataclass(frozen=True)
class ZarrStore:
    """A store in a folder or under an fsspec URL."""

    is_lasting: ClassVar[bool] = True
    url: str

    @property
    def is_remote(self) -> bool:
        return not is_local(self.url)

    def check(self) -> bool:
        """Whether the store exists. Raises if something else is in its place."""
        with using_storage(self.url):
            refuse_file(self.url, "--store")
            # Another run may be making the store. It writes zarr.json before anything else.
            names = [name for name in self.names("") if not is_partial(name)]
            if not names:
                return False
            filesystem, root = locate(self.url)
            text = filesystem.cat_file(f"{root}/zarr.json") if "zarr.json" in names else b""
        try:
            version = int(json.loads(text)["attributes"]["embedgeom_store"])
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{redacted(self.url)} exists and is not an embedgeom store. "
                "Choose another --store."
            ) from None
        refuse_newer(f"The store {redacted(self.url)}", version, STORE_FORMAT)
        return True

    def create(self) -> None:
        if not self.check():
            attributes = {"embedgeom_store": STORE_FORMAT}
            group = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
            with using_storage(self.url):
                write_whole(f"{self.url}/zarr.json", json.dumps(group).encode())

    def names(self, folder: str) -> list[str]:
        """What a folder holds."""
        with using_storage(self.url):
            return names_in(f"{self.url}/{folder}".rstrip("/"))

    def load(self, name: str) -> Any:
        return self.load_many([name])[0]

    def load_many(self, names: Iterable[str]) -> list[Any]:
        return [None if text is None else records.loads(text) for text in self.load_texts(names)]

    def load_texts(self, names: Iterable[str]) -> list[bytes | None]:
        """Each record's JSON, or None."""
        filesystem, root = locate(self.url)
        paths = [f"{root}/{name}{RECORD}" for name in names]
        with using_storage(self.url):
            return [_unpacked(each) for each in filesystem.cat_ranges(paths, None, None)]

    def load_all(self, folder: str) -> dict[str, Any]:
        names = [name.removesuffix(RECORD) for name in self._records(folder)]
        values = self.load_many(f"{folder}/{name}" for name in names)
        return {name: value for name, value in zip(names, values, strict=True) if value is not None}

    def save(self, name: str, value: Any) -> None:
        content = gzip.compress(records.dumps(value), compresslevel=0)
        with using_storage(self.url):
            write_whole(f"{self.url}/{name}{RECORD}", content)

    def forget(self, name: str) -> None:
        self.delete(name + RECORD)

    def forget_all(self, folder: str) -> None:
        self.delete(*(f"{folder}/{name}" for name in self._records(folder)))

    def delete(self, *folders: str) -> None:
        filesystem, root = locate(self.url)
        # Another run may be deleting the same, and `gc` collects whatever is left.
        with suppress(OSError), using_storage(self.url):
            if folders:
                filesystem.rm([f"{root}/{folder}" for folder in folders], recursive=True)

    def write_array(self, folder: str, values: NDArray[Any]) -> str:
        path = f"{folder}/{uuid.uuid4().hex}"
        self.put_array(path, values)
        return path

    def put_array(self, path: str, values: NDArray[Any]) -> None:
        url, size = f"{self.url}/{path}", records.chunk_rows(len(values), values[0].nbytes)

        def write(start: int) -> None:
            chunks.write_chunk(url, start // size, values[start : start + size], size)

        # One upload at a time would leave an object store's bandwidth unused.
        with using_storage(self.url), ThreadPoolExecutor(_UPLOADS) as pool:
            list((map if is_local(url) else pool.map)(write, range(0, len(values), size)))
            chunks.write_metadata(url, values.shape, values.dtype, size)

    def read_array(self, path: str, rows: slice) -> NDArray[Any]:
        with using_storage(self.url):
            try:
                return chunks.read_rows(f"{self.url}/{path}", rows)
            except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
                raise Damaged(path) from error

    def chunk_file(self, path: str, index: int, ndim: int) -> str | None:
        return (
            None
            if self.is_remote
            else chunks.chunk_path(f"{locate(self.url)[1]}/{path}", index, ndim)
        )

    def _records(self, folder: str) -> list[str]:
        return [name for name in self.names(folder) if name.endswith(RECORD)]


def _unpacked(content: bytes | Exception) -> bytes | None:
    try:
        if isinstance(content, Exception):
            raise content
        return gzip.decompress(content) or None
    except (FileNotFoundError, gzip.BadGzipFile, zlib.error, EOFError):
        return None


@dataclass(frozen=True, eq=False)
class MemoryStore:
    """A store for one call in this process."""

    is_lasting: ClassVar[bool] = False
    is_remote: ClassVar[bool] = False
    _held: dict[str, Any] = field(default_factory=dict)

    def load(self, name: str) -> Any:
        return self._held.get(name)

    def load_many(self, names: Iterable[str]) -> list[Any]:
        return [self._held.get(name) for name in names]

    def load_all(self, folder: str) -> dict[str, Any]:
        return {}

    def save(self, name: str, value: Any) -> None:
        self._held[name] = value

    def forget(self, name: str) -> None:
        self._held.pop(name, None)

    delete = forget

    def forget_all(self, folder: str) -> None:
        pass

    def write_array(self, folder: str, values: NDArray[Any]) -> str:
        path = f"{folder}/{uuid.uuid4().hex}"
        self._held[path] = values
        return path

    def read_array(self, path: str, rows: slice) -> NDArray[Any]:
        values: NDArray[Any] = self._held[path][rows]
        return values

    def chunk_file(self, path: str, index: int, ndim: int) -> None:
        return None
