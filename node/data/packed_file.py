"""Writes samples to one safetensors file, in flat memory. Equal samples give equal bytes."""

import hashlib
import json
import os
import struct
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from lipnode.node.config.space import MAX_CLASSES, Space
from lipnode.node.data.source import Block, Remarks, as_text
from lipnode.node.errors import InputError
from lipnode.node.store.documents import Document
from lipnode.node.store.formats import MAX_DATASET_BYTES, PIECE_BYTES, Packed

# safetensors writes several metadata keys in no fixed order, so there is only one.
METADATA_KEY = "lipnode"
_PAGE = 4096
# Labels with more values than this, and under two samples for each, are measurements or ids.
_FEW_CLASSES = 100
_READ_BYTES = PIECE_BYTES // 64


class PackedHeader(Document):
    TITLE = "dataset"

    space: Space


def write(
    file: BinaryIO, title: str, blocks: Iterable[Block], remarks: Remarks, class_names: bool = True
) -> Packed:
    """Writes the header, the samples and any labels.

    The header comes first but is known last, so room is left for it and padded with spaces.
    """
    start, count, is_varied = 0, 0, False
    shape: tuple[int, ...] = ()
    labels, moments = [], _Moments()
    for samples, block_labels in blocks:
        if not start:
            shape = samples.shape[1:]
            start = file.seek(_room_for_header(shape, remarks))
            first = samples[0].copy()
        if samples.shape[1:] != shape:
            raise InputError(f"{title} has samples of the shapes {shape} and {samples.shape[1:]}")
        is_varied = is_varied or not np.array_equal(
            samples, np.broadcast_to(first, samples.shape), equal_nan=True
        )
        file.write(np.ascontiguousarray(samples).data)
        count += len(samples)
        labels.append(block_labels)
        if len(shape) == 1 and remarks.space is None:
            moments.add(samples)
        if file.tell() > MAX_DATASET_BYTES:
            raise InputError(f"the packed data is over the limit of {MAX_DATASET_BYTES >> 30} GiB")
    if count < 2:
        found = "1 usable sample" if count else "no usable samples"
        raise InputError(f"{title} holds {found}; training needs at least two")
    if not is_varied:
        raise InputError(f"{title} has nothing to learn: {_sameness(first, count)}; check --data")

    space = remarks.space or moments.space(remarks.columns)
    numbers, names = _classes(labels, remarks, title)
    space = space.model_copy(update={"classes": names if class_names else ()})
    header = _header(space, count, file.tell() - start, numbers is not None)
    if numbers is not None:
        file.write(numbers.astype("<i4").data)
    if len(header) + 8 > start:
        start = _move(file, start, _PAGE * (2 + len(header) // _PAGE))
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    file.write(struct.pack("<Q", start - 8) + header.ljust(start - 8))
    file.flush()
    blob, pieces = _sync_and_hash(file.fileno(), size)
    return Packed(blob=blob, size=size, pieces=pieces, space=space, count=count, start=start)


def _sameness(sample: NDArray[Any], count: int) -> str:
    if sample.ndim == 3 and (sample == sample[0, 0]).all():
        return f"all its {count:,} pictures are blank"
    return f"all its {count:,} samples are the same"


def _room_for_header(shape: tuple[int, ...], remarks: Remarks) -> int:
    columns = 64 * shape[0] + 2 * len(json.dumps(remarks.columns)) if len(shape) == 1 else 0
    return _PAGE * (2 + columns // _PAGE)


def _classes(
    blocks: list[NDArray[Any] | None], remarks: Remarks, title: str
) -> tuple[NDArray[np.intp] | None, tuple[str, ...]]:
    """Numbers the classes that occur from 0, and names them unless the numbers are the names."""
    known = [labels for labels in blocks if labels is not None]
    if len(known) < len(blocks):
        return None, ()
    kinds, numbers = np.unique(np.concatenate(known), return_inverse=True)
    if len(kinds) < 2:
        return None, ()
    if len(kinds) > max(_FEW_CLASSES, len(numbers) / 2):
        remarks.warnings.append(
            f"the labels of {title} take {len(kinds):,} values in {len(numbers):,} samples, "
            "so they are not taken as classes"
        )
        return None, ()
    if len(kinds) > MAX_CLASSES:
        raise InputError(f"{title} has {len(kinds)} classes; the limit is {MAX_CLASSES}")
    named = dict(enumerate(remarks.classes))
    names = [as_text(named.get(kind, str(kind))) for kind in kinds.tolist()]
    if names == [str(number) for number in range(len(names))]:
        return numbers, ()
    return numbers, tuple(names)


def _header(space: Space, count: int, sample_bytes: int, has_labels: bool) -> bytes:
    header: dict[str, Any] = {
        "__metadata__": {METADATA_KEY: PackedHeader(space=space).model_dump_json()},
        "samples": {
            "dtype": "U8" if space.stored_type == "uint8" else "F32",
            "shape": [count, *space.shape],
            "data_offsets": [0, sample_bytes],
        },
    }
    if has_labels:
        # As bytes, since the samples before them may end at any alignment.
        header["labels"] = {
            "dtype": "U8",
            "shape": [count, 4],
            "data_offsets": [sample_bytes, sample_bytes + 4 * count],
        }
    return json.dumps(header).encode()


def _move(file: BinaryIO, start: int, later: int) -> int:
    """Moves everything from `start` on to `later`, from the end so that nothing unread is lost."""
    size = file.seek(0, os.SEEK_END) - start
    for offset in reversed(range(0, size, _READ_BYTES)):
        file.seek(start + offset)
        content = file.read(min(_READ_BYTES, size - offset))
        file.seek(later + offset)
        file.write(content)
    return later


def _sync_and_hash(descriptor: int, size: int) -> tuple[str, tuple[str, ...]]:
    """The hash of the whole file and of each piece, worked out while it goes to the disk."""

    def hashed(start: int, length: int = PIECE_BYTES) -> str:
        digest = hashlib.sha256()
        for offset in range(start, min(start + length, size), _READ_BYTES):
            digest.update(os.pread(descriptor, _READ_BYTES, offset))
        return digest.hexdigest()

    with ThreadPoolExecutor(3) as threads:
        synced = threads.submit(os.fsync, descriptor)
        whole = threads.submit(hashed, 0, size)
        pieces = tuple(threads.map(hashed, range(0, size, PIECE_BYTES)))
        synced.result()
    return whole.result(), pieces


class _Moments:
    """Each column's mean and deviation, summed about the first row to keep their precision."""

    def __init__(self) -> None:
        self._origin: Any = None
        self._sums: Any = 0
        self._count = 0

    def add(self, rows: NDArray[Any]) -> None:
        if self._origin is None:
            self._origin = rows[0].astype(np.float64)
        offsets = rows - self._origin
        self._sums += np.stack([offsets.sum(0), np.square(offsets).sum(0)])
        self._count += len(rows)

    def space(self, columns: tuple[str, ...]) -> Space:
        mean, square = self._sums / self._count
        deviation = np.sqrt((square - mean**2).clip(min=0))
        # Single precision hides the last bits of these sums, which differ between CPUs.
        shift, scale = np.array([self._origin + mean, deviation], np.float32)
        return Space(shape=shift.shape, shift=shift.tolist(), scale=scale.tolist(), columns=columns)
