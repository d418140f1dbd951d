"""Writes the files that a user names, and never replaces one that lipnode did not write.

A CSV or an array has no room for a mark, so each output is noted in the user's state folder with
its size and modification time. An output that has been edited since belongs to the user.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import platformdirs

from lipnode.node.errors import InputError
from lipnode.node.store import atomic

_VERSION = 1


def check(path: Path, overwrite: bool = False) -> None:
    """Refuses a path that `replacing` would refuse. Call it before work that takes long."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file")
    if path.exists() and not overwrite and not _is_as_noted(path, [path]):
        raise InputError(
            f"{path} exists, and is not an earlier output or has been changed since; "
            "choose another name, or replace it with --overwrite"
        )


@contextmanager
def replacing(path: Path, overwrite: bool = False) -> Iterator[BinaryIO]:
    """Yields a file that takes the place of `path` once it is whole."""
    check(path, overwrite)
    with atomic.replacing(path) as file:
        yield file
        check(path, overwrite)  # Another program may have written it meanwhile.
    _note(path, [path])


def write(path: Path, data: bytes, overwrite: bool = False) -> None:
    with replacing(path, overwrite) as file:
        file.write(data)


def check_folder(folder: Path, patterns: Sequence[str], overwrite: bool = False) -> None:
    """Refuses a folder that `filling` would refuse."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; name a folder")
    first = next(_matches(folder, patterns), None)
    if first and not overwrite and not _is_as_noted(folder, _matches(folder, patterns)):
        raise InputError(
            f"{folder} already holds {first.name}, and is not an earlier output or has been "
            "changed since; choose another name, or replace such files with --overwrite"
        )


@contextmanager
def filling(folder: Path, patterns: Sequence[str], overwrite: bool = False) -> Iterator[None]:
    """Clears `folder` of an earlier output, for the caller to write files that match `patterns`.

    Files that match no pattern are left alone.
    """
    check_folder(folder, patterns, overwrite)
    for path in _matches(folder, patterns):
        path.unlink()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        _note(folder, _matches(folder, patterns))


def _matches(folder: Path, patterns: Sequence[str]) -> Iterator[Path]:
    for pattern in patterns:
        yield from folder.glob(pattern)


def _note_path(output: Path) -> Path:
    name = hashlib.sha256(os.fsencode(output.resolve())).hexdigest()
    return platformdirs.user_state_path("lipnode") / ".outputs" / name


def _stamp(files: Iterable[Path]) -> bytes:
    """Changes when any file does. It is a sum, so the order of a listing does not matter."""
    total = 0
    for path in files:
        status = path.stat()
        facts = repr((path.name, status.st_size, status.st_mtime_ns))
        total += int.from_bytes(hashlib.sha256(facts.encode()).digest())
    return f"{_VERSION} {total:x}\n".encode()


def _is_as_noted(output: Path, files: Iterable[Path]) -> bool:
    try:
        return _note_path(output).read_bytes() == _stamp(files)
    except OSError:
        return False


def _note(output: Path, files: Iterable[Path]) -> None:
    """Without a home to write to, the output still stands; only replacing it must be asked for."""
    with suppress(OSError):
        note = _note_path(output)
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_bytes(_stamp(files))
