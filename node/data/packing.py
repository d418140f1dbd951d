"""Packs a dataset into one safetensors file, in flat memory. Equal samples give equal bytes, and so an equal hash.

Packed files are cached by what they were made from, so that only the first run pays.
"""

import hashlib
import json
import os
import struct
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import platformdirs
from numpy.typing import NDArray

from lipnode import __version__
from lipnode.node.config.schema import DataSettings
from lipnode.node.config.space import Space
from lipnode.node.data.source import Advance, Block, Remarks
from lipnode.node.data.sources import open_source
from lipnode.node.errors import DamagedError, InputError
from lipnode.node.store import atomic
from lipnode.node.store.documents import Document
from lipnode.node.store.formats import MAX_DATASET_BYTES, PIECE_BYTES, Packed

# safetensors writes several metadata keys in no fixed order, so there is only one.
METADATA_KEY = "lipnode"
# The least recently used files go when the cache is larger than this.
_CACHE_BYTES = 20 * 2**30
_PAGE = 4096
_READ_BYTES = PIECE_BYTES // 64


class PackedHeader(Document):
    TITLE = "dataset"

    space: Space


class _Receipt(Document):
    TITLE = "note on a packed dataset"

    packed: Packed
    # When the file was written: one that has been touched since is packed again.
    modified: int
    warnings: list[str]


def cache_dir() -> Path:
    return platformdirs.user_cache_path("lipnode")


def pack(
    settings: DataSettings, data: Path | None, advance: Advance = lambda *_: None
) -> tuple[Path, Packed]:
    source, folder = open_source(settings, data, cache_dir()), cache_dir() / "packed"
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    note = (
        folder / f"{hashlib.sha256(repr((__version__, source.identity)).encode()).hexdigest()}.json"
    )
    with suppress(FileNotFoundError, DamagedError):
        receipt = _Receipt.parse(note.read_bytes())
        path = folder / f"{receipt.packed.blob}.safetensors"
        if source.identity is not None and path.stat().st_mtime_ns == receipt.modified:
            os.utime(path, ns=(time.time_ns(), receipt.modified))
            Remarks(warnings=receipt.warnings).warn()
            return path, receipt.packed
    remarks, draft = Remarks(), atomic.aside(note)
    try:
        with draft.open("w+b") as file:
            packed = _write(file, source.title, source.blocks(advance, remarks), remarks)
        path = draft.replace(folder / f"{packed.blob}.safetensors")
    finally:
        draft.unlink(missing_ok=True)
        remarks.warn()
    atomic.write(
        note,
        _Receipt(
            packed=packed, modified=path.stat().st_mtime_ns, warnings=remarks.warnings
        ).encode(),
    )
    _trim(folder, path)
    return path, packed


def _write(file: BinaryIO, title: str, blocks: Iterable[Block], remarks: Remarks) -> Packed:
    """The header comes first but is known last, so room is left for it: safetensors allows padding with spaces."""
    room, count, labels, moments = 0, 0, [], _Moments()
    shape: tuple[int, ...] = ()
    for samples, classes in blocks:
        if not room:
            shape = samples.shape[1:]
            names = 64 * shape[0] + 2 * len(json.dumps(remarks.columns)) if len(shape) == 1 else 0
            room = file.seek(_PAGE * (2 + names // _PAGE))
        if samples.shape[1:] != shape:
            if len(shape) != 3 or samples.shape[1:3] != shape[:2]:
                raise InputError(
                    f"{title} has samples of the shapes {shape} and {samples.shape[1:]}"
                )
            if shape[2] == 1:
                _colour_in_place(file, room)
            shape = (*shape[:2], 3)
            samples = np.broadcast_to(samples, (len(samples), *shape))
        file.write(np.ascontiguousarray(samples).data)
        count += len(samples)
        labels.append(classes)
        if len(shape) == 1:
            moments.add(samples)
        if file.tell() > MAX_DATASET_BYTES:
            raise InputError(
                f"the packed data is over the limit of {MAX_DATASET_BYTES // 2**30} GiB"
            )
    if count < 2:
        raise InputError(
            f"{title} holds {count or 'no'} usable sample{'s' * (count != 1)}; training needs at least two"
        )
    space, end = (
        moments.space(remarks.columns) if len(shape) == 1 else Space(shape=shape),
        file.tell() - room,
    )
    header: dict[str, Any] = {
        "__metadata__": {METADATA_KEY: PackedHeader(space=space).model_dump_json()},
        "samples": {
            "dtype": "U8" if space.is_image else "F32",
            "shape": [count, *shape],
            "data_offsets": [0, end],
        },
    }
    known = [classes for classes in labels if classes is not None]
    kinds, dense = np.unique(
        np.concatenate(known) if len(known) == len(labels) else [], return_inverse=True
    )
    if len(kinds) > 1:
        # As bytes, since the samples before them may end at any alignment.
        header["labels"] = {
            "dtype": "U8",
            "shape": [count, 4],
            "data_offsets": [end, end + 4 * count],
        }
        file.write(dense.astype("<i4").data)
    size = file.tell()
    file.seek(0)
    file.write(struct.pack("<Q", room - 8) + json.dumps(header).encode().ljust(room - 8))
    file.flush()

    def hashed(start: int, length: int) -> str:
        digest = hashlib.sha256()
        for offset in range(start, min(start + length, size), _READ_BYTES):
            digest.update(os.pread(file.fileno(), _READ_BYTES, offset))
        return digest.hexdigest()

    with ThreadPoolExecutor(3) as threads:
        synced, whole = threads.submit(os.fsync, file.fileno()), threads.submit(hashed, 0, size)
        pieces = tuple(
            threads.map(lambda start: hashed(start, PIECE_BYTES), range(0, size, PIECE_BYTES))
        )
        synced.result()
    return Packed(
        blob=whole.result(), size=size, pieces=pieces, space=space, count=count, start=room
    )


def _colour_in_place(file: BinaryIO, start: int) -> None:
    """The first colour has turned up among grey pictures. Widening from the end overwrites nothing unread."""
    size = file.tell() - start
    for offset in reversed(range(0, size, PIECE_BYTES)):
        file.seek(start + offset)
        grey = np.frombuffer(file.read(min(PIECE_BYTES, size - offset)), np.uint8)
        file.seek(start + 3 * offset)
        file.write(grey.repeat(3).data)
    file.seek(start + 3 * size)


class _Moments:
    """Each column's mean and deviation, summed about the first row so that large offsets cost no precision."""

    def __init__(self) -> None:
        self._origin: Any = None
        self._sums: Any = 0
        self._count = 0

    def add(self, rows: NDArray[Any]) -> None:
        self._origin = rows[0].astype(np.float64) if self._origin is None else self._origin
        offsets = rows - self._origin
        self._sums += np.stack([offsets.sum(0), np.square(offsets).sum(0)])
        self._count += len(rows)

    def space(self, columns: tuple[str, ...]) -> Space:
        mean, square = self._sums / self._count
        # Single precision hides the last bits of these sums, which differ between CPUs.
        shift, scale = np.array(
            [self._origin + mean, np.sqrt((square - mean**2).clip(min=0))], np.float32
        )
        return Space(shape=shift.shape, shift=shift.tolist(), scale=scale.tolist(), columns=columns)


def _trim(folder: Path, newest: Path) -> None:
    total = 0
    with suppress(FileNotFoundError):  # Another command is trimming too.
        for path in sorted(folder.glob("*.safetensors"), key=os.path.getatime, reverse=True):
            total += path.stat().st_size
            if total > _CACHE_BYTES and path != newest:
                path.unlink()
