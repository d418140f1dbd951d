"""Single rows of a packed dataset, so that a node can get its cells' niches before the rest.

A niche's row numbers are a blob of little-endian 32-bit integers. Its samples travel, and are
hashed, in portions.
"""

import os
import struct
from collections.abc import Iterator

from lipnode.node.store.formats import PIECE_BYTES

_MOST_ROWS = 2**18


def portions(numbers: bytes, width: int) -> list[bytes]:
    step = 4 * min(_MOST_ROWS, max(1, PIECE_BYTES // width))
    return [numbers[start : start + step] for start in range(0, len(numbers), step)]


def gather(descriptor: int, numbers: bytes, start: int, width: int) -> bytes:
    if len(numbers) % 4 or not (
        0 < len(numbers) // 4 * width <= PIECE_BYTES and 0 <= start < 2**40
    ):
        raise ValueError("that is not a portion of rows")
    return b"".join(
        os.pread(descriptor, width, offset) for offset in _offsets(numbers, start, width)
    )


def scatter(descriptor: int, numbers: bytes, start: int, width: int, samples: bytes) -> None:
    for place, offset in enumerate(_offsets(numbers, start, width)):
        write_at(descriptor, samples[place * width : (place + 1) * width], offset)


def write_at(descriptor: int, content: bytes, offset: int) -> None:
    """A full disk shows first as a short write, and only then as an error."""
    rest = memoryview(content)
    while rest:
        rest = rest[os.pwrite(descriptor, rest, offset + len(content) - len(rest)) :]


def _offsets(numbers: bytes, start: int, width: int) -> Iterator[int]:
    return (start + row * width for (row,) in struct.iter_unpack("<I", numbers))
