"""Writes files aside and then renames them, so that no reader or crash finds half of one."""

import errno
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

# A folder may be writable but not readable, and some network file systems sync none.
_CANNOT_SYNC = (errno.EACCES, errno.EINVAL, errno.ENOTSUP)


def aside(path: Path) -> Path:
    return path.with_name(f".{secrets.token_hex(6)}.part")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yields a file that takes the place of `path`, durably, once the block has ended well."""
    make_folder(path.parent)
    draft = aside(path)
    try:
        with draft.open("w+b") as file:
            yield file
            flush(file)
        rename(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def write(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


def flush(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def rename(source: Path, target: Path) -> None:
    """Renames a file so that the new name survives a power cut."""
    source.replace(target)
    _sync_folder(target.parent)


def make_folder(folder: Path, mode: int = 0o777) -> None:
    """Creates a folder, and any missing parents, so that they survive a power cut."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(mode=mode, exist_ok=True)
        _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise
