"""Files named by the SHA-256 of their bytes. The daemon and its workers share one folder of them."""

import hashlib
import time
from collections.abc import Container, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

from lipnode.node.errors import DamagedError
from lipnode.node.store import atomic

MAX_BLOB_BYTES = 8 * 2**30
# A draft that has not grown for this long belongs to a process that died.
_ABANDONED_SECONDS = 3600


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Blobs:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def path(self, blob: str) -> Path:
        return self.folder / blob

    def unfinished(self, blob: str) -> Path:
        """Where a dataset lies while it arrives."""
        return self.folder / f".{blob}.pieces"

    def __contains__(self, blob: str) -> bool:
        return self.path(blob).exists()

    def put(self, chunks: Iterable[bytes], durable: bool = True) -> str:
        with Draft(self) as draft:
            for chunk in chunks:
                draft.write(chunk)
            return draft.commit(durable=durable)

    def verified(self, blob: str) -> Path:
        """A damaged blob is removed, so that it can be fetched or written again."""
        path = self.path(blob)
        with suppress(FileNotFoundError):
            if hash_file(path) == blob:
                return path
            path.unlink()
        raise DamagedError(f"the stored file {blob[:12]} is missing or damaged")

    def read(self, blob: str) -> bytes:
        return self.verified(blob).read_bytes()

    def sweep(self, keep: Container[str], grace_seconds: float) -> None:
        """Remove what nothing refers to. The young stay, since whoever wrote them may not have said so yet."""
        now = time.time()
        for path in self.folder.iterdir():
            grace = _ABANDONED_SECONDS if path.name.startswith(".") else grace_seconds
            with suppress(FileNotFoundError):
                if (
                    path.name.strip(".").removesuffix(".pieces") not in keep
                    and abs(now - path.stat().st_mtime) > grace
                ):
                    path.unlink()


class Draft:
    """A blob being written. Unless it is committed, nothing of it remains."""

    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._path = atomic.aside(blobs.path("draft"))
        self._file = self._path.open("wb")
        self._hash = hashlib.sha256()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._path.unlink(missing_ok=True)
        self._file.close()

    def write(self, chunk: bytes) -> None:
        self._hash.update(chunk)
        self._file.write(chunk)

    def commit(self, expected: str | None = None, durable: bool = True) -> str:
        blob = self._hash.hexdigest()
        if expected not in (None, blob):
            raise DamagedError("the bytes do not match their hash")
        atomic.flush(self._file) if durable else self._file.flush()
        self._path.replace(self._blobs.path(blob))
        return blob
