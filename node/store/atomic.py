"""Files are written aside and then renamed, so that a reader, a crash or a full disk never finds half of one."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def aside(path: Path) -> Path:
    return path.with_name(f".{secrets.token_hex(6)}.part")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = aside(path)
    try:
        with draft.open("w+b") as file:
            yield file
            flush(file)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


def flush(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())
