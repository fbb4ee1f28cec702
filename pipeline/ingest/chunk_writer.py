"""Streaming rows into an array whose chunks are the blocks that get hashed."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from embedgeom.ingest import source
from embedgeom.storage.chunks import chunk_path, write_chunk, write_metadata
from embedgeom.storage.urls import locate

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
    """Make the chunks visible. Under one block, there is one short chunk."""
    write_metadata(url, shape, dtype, min(shape[0], block_rows(shape[1])), attributes)


def are_unchanged(url: str, chunks: Sequence[Chunk]) -> bool:
    """Whether each chunk still ends in its checksum, and none was touched after the commit."""
    filesystem, path = locate(url)
    paths = [chunk_path(path, index) for index in range(len(chunks))]
    modified = {
        name: info.get("mtime") or info.get("LastModified") or info.get("created") or 0
        for name, info in filesystem.find(path, detail=True).items()
    }
    committed = modified[f"{path}/zarr.json"]
    if any(name not in modified or modified[name] > committed for name in paths):
        return False
    tails = filesystem.cat_ranges(paths, [-4] * len(paths), [None] * len(paths))
    return bool(tails == [bytes.fromhex(chunk.checksum) for chunk in chunks])


def _write_chunk(url: str, index: int, block: NDArray[Any]) -> Chunk:
    checksum = write_chunk(url, index, block, block_rows(block.shape[1]) if index else len(block))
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
