"""Files that carry their own checksum, which shows that embedgeom wrote just these bytes.

A writer puts `BLANK_SEAL` near the end of its file, where the format allows a comment. The file's
SHA-256 then takes the place of the zeros. The proof travels with the file, so it survives a copy,
a kill and `gc`, as a list kept elsewhere would not.
"""

import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from embedgeom.storage.files import writing_whole
from embedgeom.storage.urls import locate

_MARK = b"embedgeom-sha256:"
_ZEROS = b"0" * 64
BLANK_SEAL = (_MARK + _ZEROS).decode()

_TAIL_BYTES = 2**20


class Sealer(io.RawIOBase):
    """Passes bytes on to a file, and holds back the last ones until the checksum is known."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._hash, self._tail = file, hashlib.sha256(), bytearray()
        self.seal = ""

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._hash.update(data)
        self._tail += data
        if len(self._tail) > 4 * _TAIL_BYTES:
            self._file.write(self._tail[:-_TAIL_BYTES])
            del self._tail[:-_TAIL_BYTES]
        return len(data)

    def finish(self) -> None:
        self.seal = self._hash.hexdigest()
        start = self._tail.rindex(_MARK + _ZEROS) + len(_MARK)
        self._tail[start : start + len(_ZEROS)] = self.seal.encode()
        self._file.write(self._tail)


@contextmanager
def writing_sealed(url: str) -> Iterator[Sealer]:
    with writing_whole(url, is_durable=True) as file:
        yield (sealer := Sealer(file))
        sealer.finish()


def write_sealed(url: str, content: bytes) -> str:
    """Returns the seal."""
    with writing_sealed(url) as file:
        file.write(content)
    return file.seal


def intact_seal(url: str) -> str | None:
    """The seal of the file at `url`. None if there is no such file, or it has been changed."""
    filesystem, path = locate(url)
    if not filesystem.isfile(path):
        return None
    with filesystem.open(path, "rb") as file:
        n_before = file.seek(max(file.seek(0, io.SEEK_END) - _TAIL_BYTES, 0))
        before, mark, after = file.read().rpartition(_MARK)
        if not mark:
            return None
        found = hashlib.sha256()
        file.seek(0)
        for start in range(0, n_before, _TAIL_BYTES):
            found.update(file.read(min(_TAIL_BYTES, n_before - start)))
    found.update(before + mark + _ZEROS + after[len(_ZEROS) :])
    return found.hexdigest() if after.startswith(found.hexdigest().encode()) else None
