"""Opening a source's file, wherever it is."""

import os
import threading
from tempfile import TemporaryDirectory
from typing import IO, Any

from embedgeom.storage.urls import Location, is_local, locate

_copies: dict[str, tuple[str, TemporaryDirectory[str]]] = {}
_copying = threading.Lock()


def open_binary(url: Location, **options: Any) -> IO[bytes]:
    filesystem, path = locate(url)
    file: IO[bytes] = filesystem.open(path, "rb", **options)
    return file


def local_copy(url: str) -> str:
    """A local path, for libraries that take nothing else. A process downloads each version once."""
    filesystem, path = locate(url)
    if is_local(url):
        return path
    filesystem.invalidate_cache()
    version = filesystem.ukey(path)
    with _copying:
        if url not in _copies or _copies[url][0] != version:
            folder = TemporaryDirectory(prefix="embedgeom-", ignore_cleanup_errors=True)
            filesystem.get_file(path, os.path.join(folder.name, "copy"))
            _copies[url] = version, folder
        return os.path.join(_copies[url][1].name, "copy")
