"""Streaming rows into an uncompressed Zarr v3 array whose chunks are the blocks that get hashed.

A chunk is its values followed by their crc32c. Writing that directly saves the copies that
Zarr's codec pipeline makes, and lets the array's shape be committed after its chunks.
"""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.codecs import Crc32cCodec

from embedgeom.ingest import source
from embedgeom.ingest.paths import locate, write_whole

_WRITERS = min(4, os.cpu_count() or 1)


class Chunk(NamedTuple):
    n_rows: int
    block_hash: str
    checksum: str


def block_rows(width: int) -> int:
    return max(1, source.BLOCK_VALUES // width)


def write_chunks(url: str, blocks: Iterable[NDArray[Any]], first: int = 0) -> list[Chunk]:
    """Write from chunk `first` on. Threads hash and write while the caller makes more blocks."""
    chunks = []
    pending: deque[Future[Chunk]] = deque()
    with ThreadPoolExecutor(_WRITERS) as pool:
        for index, block in enumerate(_regrouped(blocks), first):
            pending.append(pool.submit(_write_chunk, url, index, block))
            if len(pending) > _WRITERS:
                chunks.append(pending.popleft().result())
    return chunks + [future.result() for future in pending]


def commit_array(
    url: str, shape: tuple[int, int], dtype: np.dtype[Any], attributes: Mapping[str, Any]
) -> None:
    """Make the chunks visible, with one atomic write. Under one block, there is one short chunk."""
    files: dict[str, Any] = {}
    zarr.create_array(
        files,
        shape=shape,
        dtype=dtype,
        chunks=(min(shape[0], block_rows(shape[1])), shape[1]),
        compressors=Crc32cCodec(),
        attributes=dict(attributes),
        zarr_format=3,
    )
    write_whole(f"{url}/zarr.json", files["zarr.json"].to_bytes())


def are_unchanged(url: str, chunks: Sequence[Chunk]) -> bool:
    """Whether each chunk still ends in its checksum, and none was touched after the commit."""
    filesystem, path = locate(url)
    paths = [_chunk_path(path, index) for index in range(len(chunks))]
    modified = {
        name: info.get("mtime") or info.get("LastModified") or info.get("created") or 0
        for name, info in filesystem.find(path, detail=True).items()
    }
    committed = modified[f"{path}/zarr.json"]
    if any(name not in modified or modified[name] > committed for name in paths):
        return False
    tails = filesystem.cat_ranges(paths, [-4] * len(paths), [None] * len(paths))
    return bool(tails == [bytes.fromhex(chunk.checksum) for chunk in chunks])


def _chunk_path(url: str, index: int) -> str:
    return f"{url}/c/{index}/0"


def _write_chunk(url: str, index: int, block: NDArray[Any]) -> Chunk:
    padding = block_rows(block.shape[1]) - len(block) if index else 0
    padded = np.pad(block, ((0, padding), (0, 0))) if padding else block
    values = padded.astype(block.dtype.newbyteorder("<"), copy=False).reshape(-1).view(np.uint8)
    checksum = google_crc32c.value(values).to_bytes(4, "little")
    write_whole(_chunk_path(url, index), values.data, checksum)
    return Chunk(len(block), source.hash_block(block), checksum.hex())


def _regrouped(blocks: Iterable[NDArray[Any]]) -> Iterator[NDArray[Any]]:
    """The same rows in contiguous blocks of `block_rows`, and a shorter last one."""
    held: list[NDArray[Any]] = []
    n_held = 0
    for block in blocks:
        size = block_rows(block.shape[1])
        while n_held + len(block) >= size:
            head, block = block[: size - n_held], block[size - n_held :]
            yield np.ascontiguousarray(np.concatenate([*held, head]) if n_held else head)
            held, n_held = [], 0
        held.append(block)
        n_held += len(block)
    if n_held:
        yield np.ascontiguousarray(np.concatenate(held))
