"""Opening a source's file, wherever it is."""

from typing import IO, Any

from embedgeom.storage.urls import Location, is_local, locate


def open_binary(url: Location, **options: Any) -> IO[bytes]:
    filesystem, path = locate(url)
    file: IO[bytes] = filesystem.open(path, "rb", **options)
    return file


def local_copy(url: str) -> str:
    """A local path, for libraries that take nothing else. A process downloads a file once."""
    import fsspec

    return locate(url)[1] if is_local(url) else str(fsspec.open_local(f"simplecache::{url}"))
