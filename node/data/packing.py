"""Packs a dataset into one safetensors file, in flat memory. Equal samples give equal bytes, and so an equal hash.

Packed files are cached by what they were made from, so that only the first run pays.
"""

import hashlib
import json
import os
import struct
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import platformdirs
from numpy.typing import NDArray

from lipnode.node.config.schema import RunConfig
from lipnode.node.config.space import Space
from lipnode.node.data.sources import Block, Source, open_source
from lipnode.node.errors import DamagedError, InputError
from lipnode.node.store import atomic
from lipnode.node.store.documents import Document
from lipnode.node.store.formats import MAX_DATASET_BYTES, PIECE_BYTES, Packed

# safetensors writes several metadata keys in no fixed order, so there is only one.
METADATA_KEY = "lipnode"
# The least recently used files go when the cache is larger than this.
_CACHE_BYTES = 20 * 2**30


class PackedHeader(Document):
    TITLE = "dataset"

    space: Space


class _Receipt(Document):
    TITLE = "note on a packed dataset"

    packed: Packed
    # When the file was written: one that has been touched since is packed again.
    modified: int
    warnings: tuple[str, ...]


def cache_dir() -> Path:
    return platformdirs.user_cache_path("lipnode")


def pack(
    config: RunConfig, data: Path | None, advance: Callable[[int, int], None] = lambda *_: None
) -> tuple[Path, Packed]:
    source = open_source(config, data)
    folder = cache_dir() / "packed"
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    path = folder / f"{hashlib.sha256(repr(source.identity).encode()).hexdigest()}.safetensors"
    note = path.with_suffix(".json")
    with suppress(FileNotFoundError, DamagedError):
        receipt = _Receipt.parse(note.read_bytes())
        if (path.stat().st_mtime_ns, path.stat().st_size) == (receipt.modified, receipt.packed.size):
            note.touch()
            source.warnings += receipt.warnings
            source.warn()
            return path, receipt.packed
    with atomic.replacing(path) as file:
        packed = _write(file, source, source.blocks(advance))
    atomic.write(
        note, _Receipt(packed=packed, modified=path.stat().st_mtime_ns, warnings=tuple(source.warnings)).encode()
    )
    source.warn()
    _trim(folder)
    return path, packed


def _write(file: BinaryIO, source: Source, blocks: Iterable[Block]) -> Packed:
    """The header comes first but is known last, so room is left for it: safetensors allows padding with spaces."""
    room, count, labels = 0, 0, []
    moments = _Moments()
    for samples, classes in blocks:
        if not room:
            shape, is_image = samples.shape[1:], samples.ndim == 4
            room = 4096 * (1 + (0 if is_image else 64 * shape[0] + 2 * len(json.dumps(source.columns))) // 4096 + 1)
            file.seek(room)
        file.write(np.ascontiguousarray(samples).data)
        count += len(samples)
        labels += [] if classes is None else [classes.astype("<i4")]
        if not is_image:
            moments.add(samples)
        if file.tell() > MAX_DATASET_BYTES:
            raise InputError(f"the packed data is over the limit of {MAX_DATASET_BYTES // 2**30} GiB")
    if count < 2:
        source.warn()
        raise InputError(f"{source.title} holds {count} usable samples, and training needs at least two")
    space = Space(shape=shape) if is_image else moments.space(source.columns)
    end = file.tell() - room
    header: dict[str, Any] = {
        "__metadata__": {METADATA_KEY: PackedHeader(space=space).model_dump_json()},
        "samples": {"dtype": "U8" if is_image else "F32", "shape": [count, *shape], "data_offsets": [0, end]},
    }
    kinds, dense = np.unique(np.concatenate(labels or [[]]), return_inverse=True)
    if labelled := len(kinds) > 1:
        # As bytes, since the samples before them may end at any alignment.
        header["labels"] = {"dtype": "U8", "shape": [count, 4], "data_offsets": [end, end + 4 * count]}
        file.write(dense.astype("<i4").data)
    size = file.tell()
    file.seek(0)
    file.write(struct.pack("<Q", room - 8) + json.dumps(header).encode().ljust(room - 8))
    file.seek(0)
    whole, pieces = hashlib.sha256(), []
    while piece := file.read(PIECE_BYTES):
        whole.update(piece)
        pieces.append(hashlib.sha256(piece).hexdigest())
    return Packed(blob=whole.hexdigest(), size=size, pieces=tuple(pieces), space=space, count=count, labelled=labelled)


class _Moments:
    """Each column's mean and deviation, summed about the first row so that large offsets cost no precision."""

    def __init__(self) -> None:
        self._origin: NDArray[np.float64] | None = None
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
        shift, scale = (
            (self._origin + mean).astype(np.float32),
            np.sqrt((square - mean**2).clip(min=0)).astype(np.float32),
        )
        return Space(shape=shift.shape, shift=shift.tolist(), scale=scale.tolist(), columns=columns)


def _trim(folder: Path) -> None:
    total = 0
    with suppress(FileNotFoundError):  # Another command is trimming too.
        for place, note in enumerate(sorted(folder.glob("*.json"), key=os.path.getmtime, reverse=True)):
            total += note.with_suffix(".safetensors").stat().st_size
            if place and total > _CACHE_BYTES:
                note.unlink()
                note.with_suffix(".safetensors").unlink()
