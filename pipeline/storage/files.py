"""Writing files whole, listing them, and explaining why one cannot be read."""

import io
import os
import posixpath
import re
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import PurePosixPath
from typing import IO, Any, cast

from embedgeom.schemas.errors import InputError
from embedgeom.storage.urls import Location, is_local, locate, redacted

_PARTIAL = re.compile(r"\.[0-9a-f]{32}\.partial")
_ONE_REQUEST_BYTES = 2**22
_WAITS = (0.01, 0.1, 0.5, 1.5)


def refuse_file(url: str, option: str) -> None:
    """Raise if a file stands where a folder should be, or one of its parents."""
    filesystem, path = locate(url)
    for place in (path, *map(str, PurePosixPath(path).parents)) if is_local(url) else (path,):
        if filesystem.isfile(place):
            raise InputError(
                f"{redacted(url if place == path else place)} is a file. Give {option} a folder."
            )


def file_sizes(url: str) -> dict[str, int]:
    """The bytes of each file below `url`, by its path from there. Others may be writing."""
    filesystem, root = locate(url)
    sizes = {}
    if is_local(url):
        # fsspec's own walk gives up on a folder in which a file has just been renamed.
        for parent, _, names in os.walk(root):
            for name in names:
                with suppress(FileNotFoundError):
                    path = f"{parent}/{name}".replace(os.sep, "/")
                    sizes[path] = os.lstat(path).st_size
    else:
        filesystem.invalidate_cache()
        found = filesystem.find(root, detail=True).items()
        sizes = {path: about["size"] for path, about in found if about["type"] == "file"}
    inside = (path for path in sizes if path.startswith(f"{root}/") and not path.endswith("/"))
    return {path.removeprefix(f"{root}/"): sizes[path] for path in inside}


def write_whole(url: str, *parts: bytes | memoryview) -> None:
    """Write a file so that a reader sees its old bytes or its new ones, never a mixture."""
    if is_local(url):
        with writing_whole(url) as file:
            file.writelines(parts)
    else:
        filesystem, path = locate(url)
        filesystem.pipe_file(path, b"".join(parts))


@contextmanager
def writing_whole(url: str, *, is_durable: bool = False) -> Iterator[IO[bytes]]:
    """A file that takes the place of `url` only if the block ends well.

    A durable one reaches the disk first, or a power cut could keep its name and lose its bytes.
    """
    filesystem, path = locate(url)
    if not is_local(url):
        upload = _Upload(filesystem, path)
        try:
            yield cast(IO[bytes], upload)
        except BaseException:
            upload.discard()
            raise
        upload.commit()
        return
    folder = os.path.dirname(path)
    os.makedirs(folder, exist_ok=True)
    # Unique, since writers may overlap; hidden, so that readers of a table's parts pass it by.
    partial = f"{folder}/.{uuid.uuid4().hex}.partial"
    try:
        with open(partial, "wb") as file:
            yield file
            if is_durable:
                file.flush()
                os.fsync(file.fileno())
        replace(partial, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(partial)
        raise


class _Upload(io.RawIOBase):
    """An object that takes one request if it is small, and goes up in parts if not."""

    def __init__(self, filesystem: Any, path: str) -> None:
        self._filesystem, self._path, self._held = filesystem, path, bytearray()
        self._parts: Any = None

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        before = len(self._held)
        self._held += data
        n_bytes = len(self._held) - before
        if len(self._held) > _ONE_REQUEST_BYTES:
            self._parts = self._parts or self._filesystem.open(self._path, "wb", autocommit=False)
            self._parts.write(self._held)
            self._held = bytearray()
        return n_bytes

    def commit(self) -> None:
        if self._parts is None:
            self._filesystem.pipe_file(self._path, bytes(self._held))
            return
        with self._parts:
            self._parts.write(self._held)
        self._parts.commit()

    def discard(self) -> None:
        if self._parts is not None:
            self._parts.close()
            self._parts.discard()


def replace(source: str, target: str) -> None:
    """`os.replace`, with patience: Windows refuses it for as long as a reader has either open."""
    for seconds in _WAITS:
        with suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(seconds)
    return os.replace(source, target)


def names_in(url: str) -> list[str]:
    """What a folder holds."""
    filesystem, path = locate(url)
    filesystem.invalidate_cache()
    with suppress(FileNotFoundError):
        return [posixpath.basename(name) for name in filesystem.ls(path, detail=False)]
    return []


def remove(url: str) -> None:
    """Delete a file or a folder, if it is there. Of a link, only the link goes."""
    filesystem, path = locate(url)
    with suppress(FileNotFoundError):
        if not is_local(url):
            filesystem.rm(path, recursive=True)
        elif os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path)
        else:
            os.unlink(path)


def is_partial(path: str) -> bool:
    """Whether a file is one that is being written whole, or whose writer was killed."""
    return bool(_PARTIAL.fullmatch(posixpath.basename(path)))


@contextmanager
def reading(url: Location) -> Iterator[None]:
    """Turn whatever a format's library raises into one message that names the file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except FileNotFoundError:
        raise InputError(f"{redacted(url)} does not exist. Check the path.") from None
    except UnicodeError:
        raise InputError(f"{redacted(url)} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except Exception as error:
        # Not chained: the library's own message may quote the URL with its credentials.
        cause = redacted(" ".join(str(error).split()))[:300].rstrip(".") or type(error).__name__
        raise InputError(
            f"{redacted(url)} cannot be read ({cause}). Check that it is whole, that you may read "
            "it, and that its ending names its format."
        ) from None
