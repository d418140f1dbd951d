"""Packs a dataset into one file, which is cached by what it was made from."""

import errno
import fcntl
import functools
import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import platformdirs
from numpy.typing import NDArray

from lipnode.node.config.schema import DataSettings
from lipnode.node.config.space import Space
from lipnode.node.data import packed_file
from lipnode.node.data.packed_file import METADATA_KEY as METADATA_KEY
from lipnode.node.data.source import Advance, InMemory, Remarks, Source
from lipnode.node.data.sources import open_source
from lipnode.node.errors import DamagedError, NodeError
from lipnode.node.store import atomic
from lipnode.node.store.documents import Document
from lipnode.node.store.formats import Packed

# The least recently used files go when the cache is larger than this.
_CACHE_BYTES = 20 * 2**30


class Prepared(NamedTuple):
    """A packed dataset, and what was found out in reading it."""

    path: Path
    packed: Packed
    title: str
    remarks: Remarks

    def samples(self) -> NDArray[Any]:
        """The stored samples, mapped from the file."""
        space = self.packed.space
        shape = (self.packed.count, *space.shape)
        return np.memmap(self.path, space.stored_type, "r", self.packed.start, shape)

    def labels(self) -> NDArray[np.int32] | None:
        if not self.packed.has_labels:
            return None
        return np.memmap(self.path, "<i4", "r", self.packed.end, self.packed.count)


class _Receipt(Document):
    TITLE = "note on a packed dataset"

    packed: Packed
    # When the file was written: one that has been touched since is packed again.
    modified: int
    remarks: Remarks


def cache_dir() -> Path:
    """The user's cache. It holds copies of their data, so only they may enter it."""
    folder = platformdirs.user_cache_path("lipnode")
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    if folder.stat().st_mode & 0o077:
        folder.chmod(0o700)
    return folder


def packed_path(blob: str) -> Path:
    """Where the cache keeps the packed file with this hash, if it has it."""
    return cache_dir() / "packed" / f"{blob}.safetensors"


def pack(
    settings: DataSettings,
    data: Path | InMemory | None,
    advance: Advance = lambda *_: None,
    like: Space | None = None,
    class_names: bool = True,
) -> tuple[Path, Packed]:
    """The packed file and its description. See `prepare`."""
    prepared = prepare(settings, data, advance, like, class_names)
    return prepared.path, prepared.packed


def prepare(
    settings: DataSettings,
    data: Path | InMemory | None,
    advance: Advance = lambda *_: None,
    like: Space | None = None,
    class_names: bool = True,
) -> Prepared:
    """Packs the data, or finds it in the cache.

    With `like`, the samples take that form, so that a mixture of that space can be compared with
    them or trained further on them. Without `class_names`, the file is as 0.1.0 wrote it.
    """
    folder = cache_dir() / "packed"
    try:
        folder.mkdir(exist_ok=True, mode=0o700)
        _collect_drafts(folder)
        source = open_source(settings, data, folder.parent, like)
        key = repr((_readers_digest(), source.identity, class_names))
        note = folder / f"{hashlib.sha256(key.encode()).hexdigest()}.json"
        return _cached(source, note) or _pack_anew(source, note, advance, class_names)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise NodeError(
            f"there is no room to pack the data in {folder} ({error.strerror}); "
            "free some, or set XDG_CACHE_HOME to a folder on a larger disk"
        ) from error


@functools.cache
def _readers_digest() -> str:
    """The hash of the code that reads data, so that what older code packed is not used."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _cached(source: Source, note: Path) -> Prepared | None:
    if source.identity is None:
        return None
    try:
        receipt = _Receipt.parse(note.read_bytes())
        path = packed_path(receipt.packed.blob)
        if path.stat().st_mtime_ns != receipt.modified:
            return None
        os.utime(path, ns=(time.time_ns(), receipt.modified))
    except (FileNotFoundError, DamagedError):
        return None
    receipt.remarks.warn()
    return Prepared(path, receipt.packed, source.title, receipt.remarks)


def _pack_anew(source: Source, note: Path, advance: Advance, class_names: bool) -> Prepared:
    remarks = Remarks()
    try:
        with _draft(note) as (draft, file):
            blocks = source.blocks(advance, remarks)
            packed = packed_file.write(file, source.title, blocks, remarks, class_names)
            path = draft.replace(packed_path(packed.blob))
    finally:
        remarks.spell_out_names()
        remarks.warn()
    receipt = _Receipt(packed=packed, modified=path.stat().st_mtime_ns, remarks=remarks)
    with _draft(note) as (draft, file):
        file.write(receipt.encode())
        file.flush()
        draft.replace(note)
    _trim(note.parent, path)
    return Prepared(path, packed, source.title, remarks)


@contextmanager
def _draft(beside: Path) -> Iterator[tuple[Path, BinaryIO]]:
    """A new file that is locked while it is written, and removed unless it has been renamed."""
    while True:
        path = atomic.aside(beside)
        try:
            with path.open("w+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                # Another command may have collected it before it was locked.
                if path.exists():
                    yield path, file
                    return
        finally:
            path.unlink(missing_ok=True)


def _collect_drafts(folder: Path) -> None:
    """Removes the drafts of commands that were killed. Their locks ended with them."""
    for path in folder.glob(".*.part"):
        with suppress(FileNotFoundError, BlockingIOError), path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()


def _trim(folder: Path, newest: Path) -> None:
    total = 0
    with suppress(FileNotFoundError):  # Another command is trimming too.
        for path in sorted(folder.glob("*.safetensors"), key=os.path.getatime, reverse=True):
            total += path.stat().st_size
            if total > _CACHE_BYTES and path != newest:
                path.unlink()
