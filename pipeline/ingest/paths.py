"""Paths and fsspec URLs: opening them, and naming them in messages."""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import PurePosixPath
from typing import IO, Any

from embedgeom.schemas.errors import InputError

Location = str | os.PathLike[str]

_PARTIAL = ".partial"

_USER_INFO = re.compile(r"(?<=://)(?:[^/\s]*|[^/\s:]+:(?!\d+/)\S*)@")
_QUERY = re.compile(r"(://[^?\s]*)\?\S*=[^\s'\"]*")
_COMPRESSED = (".gz", ".bz2", ".xz")


def shown(url: Location) -> str:
    """`url`, or any text that holds URLs, without user names, passwords and signed queries."""
    return _USER_INFO.sub("", _QUERY.sub(r"\1", os.fspath(url)))


def suffix(url: Location) -> str:
    """The ending that names the format: `.csv` for both `a.CSV` and `a.csv.gz`."""
    path = PurePosixPath(shown(url).lower())
    return (path.with_suffix("") if path.suffix in _COMPRESSED else path).suffix


def is_local(url: str) -> bool:
    return "://" not in url or url.startswith("file://")


def locate(url: Location) -> tuple[Any, str]:
    """The file system that holds `url`, and the path within it."""
    import fsspec

    url = os.fspath(url)
    if "://" not in url:
        return fsspec.filesystem("file"), os.path.abspath(url)
    # Workers and other runs write to the same bucket, so a remembered listing would be wrong.
    options = {"use_listings_cache": False} if url.startswith("s3://") else {}
    try:
        filesystem, path = fsspec.url_to_fs(url, **options)
    except ImportError as error:
        fix = 'pip install ".[s3]"' if url.startswith("s3") else error
        raise InputError(f"{shown(url)} needs a package that is not installed: {fix}") from None
    return filesystem, path


def refuse_file(url: str, option: str) -> None:
    """Raise if a file stands where a folder should be, or one of its parents."""
    filesystem, path = locate(url)
    for place in (path, *map(str, PurePosixPath(path).parents)) if is_local(url) else (path,):
        if filesystem.isfile(place):
            raise InputError(
                f"{shown(url if place == path else place)} is a file. Give {option} a folder."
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
                    sizes[f"{parent}/{name}"] = os.lstat(f"{parent}/{name}").st_size
    else:
        filesystem.invalidate_cache()
        found = filesystem.find(root, detail=True).items()
        sizes = {path: about["size"] for path, about in found if about["type"] == "file"}
    inside = (path for path in sizes if path.startswith(f"{root}/") and not path.endswith("/"))
    return {path.removeprefix(f"{root}/"): sizes[path] for path in inside}


def open_binary(url: Location, **options: Any) -> IO[bytes]:
    filesystem, path = locate(url)
    file: IO[bytes] = filesystem.open(path, "rb", **options)
    return file


def local_copy(url: str) -> str:
    """A local path, for libraries that take nothing else. A process downloads a file once."""
    import fsspec

    return locate(url)[1] if is_local(url) else str(fsspec.open_local(f"simplecache::{url}"))


def write_whole(url: str, *parts: bytes | memoryview) -> None:
    """Write a file so that a reader sees its old bytes or its new ones, never a mixture."""
    if is_local(url):
        with writing_whole(url) as file:
            file.writelines(parts)
    else:
        filesystem, path = locate(url)
        filesystem.pipe_file(path, b"".join(parts))


@contextmanager
def writing_whole(url: str) -> Iterator[IO[bytes]]:
    """A file that takes the place of `url` only if the block ends well."""
    filesystem, path = locate(url)
    if not is_local(url):
        upload = filesystem.open(path, "wb", autocommit=False)
        try:
            with upload:
                yield upload
        except BaseException:
            upload.discard()
            raise
        upload.commit()
        return
    folder = os.path.dirname(path)
    os.makedirs(folder, exist_ok=True)
    # Unique, since writers may overlap; hidden, so that readers of a table's parts pass it by.
    partial = f"{folder}/.{uuid.uuid4().hex}{_PARTIAL}"
    try:
        with open(partial, "wb") as file:
            yield file
        os.replace(partial, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(partial)
        raise


def is_partial(path: str) -> bool:
    """Whether a file is one that is being written whole, or whose writer was killed."""
    return path.endswith(_PARTIAL)


@contextmanager
def reading(url: Location) -> Iterator[None]:
    """Turn whatever a format's library raises into one message that names the file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except FileNotFoundError:
        raise InputError(f"{shown(url)} does not exist. Check the path.") from None
    except UnicodeError:
        raise InputError(f"{shown(url)} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except Exception as error:
        # Not chained: the library's own message may quote the URL with its credentials.
        cause = shown(" ".join(str(error).split()))[:300].rstrip(".") or type(error).__name__
        raise InputError(
            f"{shown(url)} cannot be read ({cause}). Check that it is whole, that you may read "
            "it, and that its ending names its format."
        ) from None
