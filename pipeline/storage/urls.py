"""Paths and fsspec URLs: finding their file systems, and naming them in messages."""

import os
import re
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from embedgeom.schemas.errors import InputError

Location = str | os.PathLike[str]

_USER_INFO = re.compile(r"(?<=://)(?:[^/\s]*|[^/\s:]+:(?!\d+/)\S*)@")
_QUERY = re.compile(r"(://[^?\s]*)\?\S*=[^\s'\"]*")
_COMPRESSED = (".gz", ".bz2", ".xz")


def redacted(url: Location) -> str:
    """`url`, or any text that holds URLs, without user names, passwords and signed queries."""
    return _USER_INFO.sub("", _QUERY.sub(r"\1", os.fspath(url)))


def suffix(url: Location) -> str:
    """The ending that names the format: `.csv` for both `a.CSV` and `a.csv.gz`."""
    path = PurePosixPath(redacted(url).lower())
    return (path.with_suffix("") if path.suffix in _COMPRESSED else path).suffix


def is_local(url: str) -> bool:
    return "://" not in url or url.startswith("file://")


def absolute(path: Location) -> str:
    """With forward slashes, as URLs have. Windows takes them too."""
    return os.path.abspath(path).replace(os.sep, "/")


def resolved(url: str) -> str:
    """One spelling for each place, with no credentials."""
    return (
        absolute(os.path.realpath(locate(url)[1])) if is_local(url) else redacted(url).rstrip("/")
    )


def relative(url: str, folder: str) -> str:
    """How to reach `url` from `folder`, so that the two can be moved or copied together."""
    if is_local(url) and is_local(folder):
        with suppress(ValueError):  # They are on different drives.
            return os.path.relpath(resolved(url), resolved(folder)).replace(os.sep, "/")
    return resolved(url)


def reached(path: str, folder: str) -> str:
    """The inverse of `relative`."""
    is_relative = is_local(path) and is_local(folder)
    return resolved(os.path.join(resolved(folder), path) if is_relative else path)


def parent(url: str) -> str:
    return (locate(url)[1] if is_local(url) else url.rstrip("/")).rpartition("/")[0] + "/"


def is_within(url: str, folder: str) -> bool:
    return f"{resolved(url)}/".startswith(f"{resolved(folder).rstrip('/')}/")


def locate(url: Location) -> tuple[Any, str]:
    """The file system that holds `url`, and the path within it."""
    import fsspec

    url = os.fspath(url)
    if "://" not in url:
        return fsspec.filesystem("file"), absolute(url)
    # Workers and other runs write to the same bucket, so a remembered listing would be wrong.
    options = {"use_listings_cache": False} if url.startswith("s3://") else {}
    try:
        filesystem, path = fsspec.url_to_fs(url, **options)
    except ImportError as error:
        fix = 'pip install ".[s3]"' if url.startswith("s3") else error
        raise InputError(f"{redacted(url)} needs a package that is not installed: {fix}") from None
    return filesystem, path
