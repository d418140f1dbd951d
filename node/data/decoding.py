"""Decodes picture files on all cores, in order and in flat memory.

Workers write their pixels into a ring of shared buffers, which spares pickling them and copying them through a pipe.
"""

import functools
import math
import multiprocessing
import os
import signal
import zipfile
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from lipnode.node.data import images
from lipnode.node.options import usable_cores

_CHUNK_BYTES = 3 * 2**19
_MOST_PER_CHUNK = 128
# In a worker, the ring.
_shared: list[images.Pixels] = []


class Item(NamedTuple):
    name: str  # relative, with slashes
    file: str
    member: str | None = None  # of a zip
    span: tuple[int, int] | None = None  # offset and size


class Chunk(NamedTuple):
    items: Sequence[Item]
    # Those that could be read, valid until the next chunk is asked for.
    pixels: images.Pixels
    # Why each of the others could not, by its place among the items.
    failures: dict[int, str]


@functools.cache
def open_zip(path: str) -> zipfile.ZipFile:
    return zipfile.ZipFile(path)


def read(item: Item) -> bytes:
    offset, size = item.span or (0, None)
    if item.member:
        size = open_zip(item.file).getinfo(item.member).file_size
    with (
        open_zip(item.file).open(item.member)
        if item.member
        else open(item.file, "rb", buffering=0) as file  # noqa: PTH123
    ):
        if (
            size := os.fstat(file.fileno()).st_size if size is None else size
        ) > images.MAX_FILE_BYTES:
            raise ValueError(f"it is over {images.MAX_FILE_BYTES >> 20} MiB")
        file.seek(offset)
        return file.read(size)


def decode(items: Sequence[Item], side: int) -> Iterator[Chunk]:
    size = min(_MOST_PER_CHUNK, _CHUNK_BYTES // (3 * side**2))
    parts = [items[start : start + size] for start in range(0, len(items), size)]
    workers = min(usable_cores(), len(items) // (2 * _MOST_PER_CHUNK))
    if workers < 2:
        buffer = np.empty((size, side, side, 3), np.uint8)
        yield from (_chunk(part, buffer, _fill(buffer, part)) for part in parts)
        return
    context, shape = multiprocessing.get_context("spawn"), (3 * workers, size, side, side, 3)
    memory = context.RawArray("B", math.prod(shape))
    ring = np.frombuffer(memory, np.uint8).reshape(shape)
    with ProcessPoolExecutor(workers, context, _start_worker, (memory, shape)) as pool:
        pending: deque[Future[dict[int, str]]] = deque()
        for number, part in enumerate(parts):
            for ahead in range(number + len(pending), min(number + len(ring), len(parts))):
                pending.append(pool.submit(_fill_shared, ahead % len(ring), parts[ahead]))
            yield _chunk(part, ring[number % len(ring)], pending.popleft().result())


def _chunk(items: Sequence[Item], buffer: images.Pixels, failures: dict[int, str]) -> Chunk:
    return Chunk(
        items, images.without_needless_colour(buffer[: len(items) - len(failures)]), failures
    )


def _fill(buffer: images.Pixels, items: Sequence[Item]) -> dict[int, str]:
    failures: dict[int, str] = {}
    for place, item in enumerate(items):
        try:
            buffer[place - len(failures)] = images.to_pixels(
                images.open_image(read(item)), buffer.shape[1]
            )
        except Exception as error:  # noqa: BLE001 - decoders raise many kinds of error for a damaged file
            failures[place] = (
                "it is not in a known format" if "cannot identify" in str(error) else str(error)
            )
    return failures


def _start_worker(memory: Any, shape: tuple[int, ...]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _shared.extend(np.frombuffer(memory, np.uint8).reshape(shape))


def _fill_shared(slot: int, items: Sequence[Item]) -> dict[int, str]:
    return _fill(_shared[slot], items)
