"""Decodes picture files on all cores, in order and in flat memory.

The decoders release the GIL, so threads serve, and a caller's script needs no main guard.
"""

import io
import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

from lipnode.node.cgroups import usable_cores
from lipnode.node.data.images import formats
from lipnode.node.data.images.frame import MAX_PIXELS, Batch, ImageOptions, Pixels
from lipnode.node.data.images.framing import Framing, Tally
from lipnode.node.data.images.unifying import unify
from lipnode.node.data.source import Advance, Block, Remarks

# About this many files decide the automatic size.
SURVEYED = 50
# Each thread holds a whole picture at its full size.
_MOST_THREADS = 16
# A thread takes this many files at once, or fewer that are this large together.
_CHUNK_FILES = 64
_CHUNK_BYTES = 2**20
# It hands its samples over when they reach this size, though a stack or its patches go on.
_PORTION_BYTES = 2**22
_NAMED_FAILURES = 20


class Item(NamedTuple):
    """A picture file."""

    name: str
    # Its path, its bytes, or why they cannot be had.
    content: str | bytes | Exception
    # Its length in bytes.
    size: int
    label: Any = None

    def open(self) -> BinaryIO:
        if isinstance(self.content, Exception):
            raise self.content
        if isinstance(self.content, bytes):
            return io.BytesIO(self.content)
        return open(self.content, "rb")  # noqa: PTH123 - making a Path costs more than the call


class Sample(NamedTuple):
    pixels: Pixels
    opacity: bool
    label: Any
    name: str


@dataclass
class _Chunk:
    """Some files that one thread at a time works through."""

    # The place of the first among all files, which seeds their patches.
    first: int
    items: list[Item]
    framing: Framing
    tally: Tally = field(default_factory=Tally)
    failures: list[tuple[str, str]] = field(default_factory=list)
    is_done: bool = False

    def __post_init__(self) -> None:
        self._samples = self._read()

    def next_portion(self) -> list[Batch]:
        samples, size = [], 0
        for sample in self._samples:
            samples.append(sample)
            size += sample.pixels.nbytes
            if size >= _PORTION_BYTES:
                return to_batches(samples)
        self.is_done = True
        return to_batches(samples)

    def _read(self) -> Iterator[Sample]:
        enough = None if self.framing.patches else self.framing.size
        for place, item in enumerate(self.items, self.first):
            done = 0
            try:
                with item.open() as file:
                    for frame in formats.frames(file, enough, self.tally.notes):
                        seed = place << 32 | done
                        for pixels, opacity in self.framing.cut(frame, seed, self.tally):
                            yield Sample(pixels, opacity, item.label, item.name)
                        done += 1
            except Exception as error:  # noqa: BLE001 - decoders raise all kinds for a damaged file
                name = f"{item.name}, from its picture {done + 1} on" if done else item.name
                self.failures.append((name, _reason(error)))


def blocks(
    some: Iterable[Item],
    items: Iterable[Item],
    total: int,
    options: ImageOptions,
    advance: Advance,
    remarks: Remarks,
) -> Iterator[Block]:
    """The stored form of `total` files, at a size that is chosen from the headers of `some`."""
    outlines = []
    with formats.reading():
        for item in some:
            # A file that cannot be read is named when it is decoded.
            with suppress(Exception), item.open() as file:
                outlines.append(formats.outline(file))
    framing = Framing.choose(options, outlines, total)
    return unify(_decode(items, total, framing, advance, remarks), options, remarks)


def leave_out(name: str, reason: str, remarks: Remarks) -> None:
    """Notes a picture that cannot be used. Warnings name the first few."""
    remarks.left_out.append((name, reason))
    if len(remarks.warnings) < _NAMED_FAILURES:
        remarks.warnings.append(f"skipped {name!r}: {reason}")


def _decode(
    items: Iterable[Item], total: int, framing: Framing, advance: Advance, remarks: Remarks
) -> Iterator[Batch]:
    """The samples of all files that can be read. The others are named in `remarks`."""
    threads = min(usable_cores(), _MOST_THREADS)
    chunks = _chunks(items, framing)
    pending: deque[tuple[_Chunk, Future[list[Batch]]]] = deque()
    tally, failures = Tally(), []
    with formats.reading(), ThreadPoolExecutor(threads) as pool:
        while True:
            for chunk in itertools.islice(chunks, 2 * threads - len(pending)):
                pending.append((chunk, pool.submit(chunk.next_portion)))
            if not pending:
                break
            chunk, future = pending.popleft()
            batches = future.result()
            if chunk.is_done:
                tally.add(chunk.tally)
                failures += chunk.failures
                advance(chunk.first + len(chunk.items), total)
            else:
                pending.appendleft((chunk, pool.submit(chunk.next_portion)))
            yield from batches
    framing.describe(tally, remarks)
    for name, reason in failures:
        leave_out(name, reason, remarks)
    if failures:
        remarks.warnings.append(f"{len(failures)} of {total} files could not be used")


def to_batches(samples: Sequence[Sample]) -> list[Batch]:
    """Stacks each run of samples that are of one kind."""

    def kind(sample: Sample) -> object:
        return sample.pixels.dtype, sample.pixels.shape, sample.opacity, sample.label is None

    batches = []
    for _, alike in itertools.groupby(samples, kind):
        pixels, opacity, labels, names = zip(*alike, strict=True)
        known = None if labels[0] is None else np.array(labels)
        batches.append(Batch(np.array(pixels), opacity[0], known, list(names)))
    return batches


def _chunks(items: Iterable[Item], framing: Framing) -> Iterator[_Chunk]:
    first, size = 0, 0
    taken: list[Item] = []
    for item in items:
        taken.append(item)
        size += item.size
        if len(taken) == _CHUNK_FILES or size >= _CHUNK_BYTES:
            yield _Chunk(first, taken, framing)
            first, size, taken = first + len(taken), 0, []
    if taken:
        yield _Chunk(first, taken, framing)


def _reason(error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        return "it is not in a known format"
    if isinstance(error, Image.DecompressionBombError):
        return f"it has over {MAX_PIXELS:,} pixels"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return str(error) or "it is damaged"
