"""The store: every step's result, under the key of its recipe.

    zarr.json                          the format version
    steps/KEY/result.json.gz           the commit record of a finished step
    steps/KEY/shards/SHARD.json.gz     the commit records of an unfinished step's shards
    steps/KEY/ATTEMPT/                 a Zarr array, never changed once a record points to it
    latest/LINEAGE.json.gz             a hint: the last version of a step or of a source
    runs/ID.json.gz                    the steps that a run uses

Arrays get unique names and records are replaced whole, so no writer needs a lock. Records are
gzipped for the checksum: one that does not read back is treated as absent.
"""

import gzip
import json
import posixpath
import uuid
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

from numpy.typing import NDArray

from embedgeom.ingest.paths import is_local, locate, shown, write_whole
from embedgeom.schemas import records
from embedgeom.schemas.errors import InputError
from embedgeom.schemas.records import Damaged
from embedgeom.schemas.versions import STORE_FORMAT, refuse_newer

_RECORD = ".json.gz"
_CHUNK_BYTES = 2**22


class Store(Protocol):
    def load(self, name: str) -> Any:
        """A record, or None."""

    def load_all(self, folder: str) -> dict[str, Any]:
        """The records in a folder, by their names within it."""

    def save(self, name: str, value: Any) -> None: ...

    def forget(self, name: str) -> None:
        """Delete a record."""

    def delete(self, folder: str) -> None:
        """Delete an array, or a folder of records."""

    def write_array(self, folder: str, values: NDArray[Any]) -> str:
        """Store an array under a new name in `folder`, and return its path."""

    def read_array(self, path: str, rows: slice) -> NDArray[Any]:
        """Raises `Damaged` rather than return anything but what was written."""


def step_folder(key: str) -> str:
    return f"steps/{key}"


@dataclass(frozen=True)
class ZarrStore:
    """A store in a folder or under an fsspec URL."""

    url: str

    def check(self) -> bool:
        """Whether the store exists. Raises if something else is in its place."""
        filesystem, root = locate(self.url)
        try:
            attributes = json.loads(filesystem.cat_file(f"{root}/zarr.json")).get("attributes", {})
        except (FileNotFoundError, NotADirectoryError):
            names = filesystem.ls(root, detail=False) if filesystem.exists(root) else []
            # Another run may be making the store at this moment.
            if not names or any(posixpath.basename(n).startswith("zarr.json") for n in names):
                return False
            attributes = {}
        if "embedgeom_store" not in attributes:
            raise InputError(
                f"{shown(self.url)} exists and is not an embedgeom store. Choose another --store."
            )
        refuse_newer(f"The store {shown(self.url)}", attributes["embedgeom_store"], STORE_FORMAT)
        return True

    def create(self) -> None:
        if not self.check():
            attributes = {"embedgeom_store": STORE_FORMAT}
            group = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
            write_whole(f"{self.url}/zarr.json", json.dumps(group).encode())

    def load(self, name: str) -> Any:
        filesystem, path = locate(f"{self.url}/{name}{_RECORD}")
        try:
            return records.loads(gzip.decompress(filesystem.cat_file(path)))
        except (FileNotFoundError, gzip.BadGzipFile, zlib.error, EOFError, json.JSONDecodeError):
            return None

    def load_all(self, folder: str) -> dict[str, Any]:
        filesystem, path = locate(f"{self.url}/{folder}")
        filesystem.invalidate_cache(path)
        try:
            files = [posixpath.basename(name) for name in filesystem.ls(path, detail=False)]
        except FileNotFoundError:
            return {}
        names = [name.removesuffix(_RECORD) for name in files if name.endswith(_RECORD)]
        loaded = {name: self.load(f"{folder}/{name}") for name in names}
        return {name: value for name, value in loaded.items() if value is not None}

    def save(self, name: str, value: Any) -> None:
        write_whole(f"{self.url}/{name}{_RECORD}", gzip.compress(records.dumps(value), 1))

    def forget(self, name: str) -> None:
        self.delete(name + _RECORD)

    def delete(self, folder: str) -> None:
        filesystem, path = locate(f"{self.url}/{folder}")
        # Another run may be deleting, or adding to, the same folder.
        with suppress(OSError):
            filesystem.rm(path, recursive=True)

    def write_array(self, folder: str, values: NDArray[Any]) -> str:
        import zarr
        from zarr.codecs import Crc32cCodec

        path = f"{folder}/{uuid.uuid4().hex}"
        url = f"{self.url}/{path}"
        chunks = -(-values.nbytes // _CHUNK_BYTES)
        array = zarr.create_array(
            locate(url)[1] if is_local(url) else url,
            shape=values.shape,
            dtype=values.dtype,
            chunks=(-(-len(values) // chunks), *values.shape[1:]),
            compressors=[Crc32cCodec()],
            config={"write_empty_chunks": True},
        )
        array[...] = values
        return path

    def read_array(self, path: str, rows: slice) -> NDArray[Any]:
        from embedgeom.ingest.strict_zarr import open_strict

        try:
            values: Any = open_strict(f"{self.url}/{path}")[rows]
        except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
            raise Damaged(path) from error
        return values  # type: ignore[no-any-return]


@dataclass(frozen=True, eq=False)
class MemoryStore:
    """A store for one call in this process."""

    _held: dict[str, Any] = field(default_factory=dict)

    def load(self, name: str) -> Any:
        return self._held.get(name)

    def load_all(self, folder: str) -> dict[str, Any]:
        return {}

    def save(self, name: str, value: Any) -> None:
        self._held[name] = value

    def forget(self, name: str) -> None:
        self._held.pop(name, None)

    delete = forget

    def write_array(self, folder: str, values: NDArray[Any]) -> str:
        path = f"{folder}/{uuid.uuid4().hex}"
        self._held[path] = values
        return path

    def read_array(self, path: str, rows: slice) -> NDArray[Any]:
        values: NDArray[Any] = self._held[path][rows]
        return values
