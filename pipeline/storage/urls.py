"""Paths and fsspec URLs: finding their file systems, and naming them in messages."""

import os
import re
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
        raise InputError(f"{redacted(url)} needs a package that is not installed: {fix}") from None
    return filesystem, path
