"""Files named by the SHA-256 of their bytes. The daemon and its workers share one folder of them.

A blob lives while a stored document names it, or while it has a lease. The lease is the file's
modification time, so every process sees it: it runs out `GRACE_SECONDS` after that time. Writing a
blob leases it, and whoever needs it for longer renews the lease.
"""

import hashlib
import os
import re
import time
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from lipnode.node.errors import DamagedError
from lipnode.node.store import atomic

MAX_BLOB_BYTES = 8 * 2**30
GRACE_SECONDS = 45
LONGEST_LEASE_SECONDS = 3600
# A draft that has not grown for this long belongs to a process that died.
_ABANDONED_SECONDS = 3600
# A blob, a dataset that is arriving, or a draft. No file with another name is ever removed.
_OWN_NAME = re.compile(r"([0-9a-f]{64})|\.([0-9a-f]{64})\.pieces|\.[0-9a-f]{12}\.part")


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Blobs:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._held: Counter[str] = Counter()
        self.make_folder()

    def make_folder(self) -> None:
        atomic.make_folder(self.folder, 0o700)

    def path(self, blob: str) -> Path:
        return self.folder / blob

    def unfinished(self, blob: str) -> Path:
        """Where a dataset lies while it arrives."""
        return self.folder / f".{blob}.pieces"

    def __contains__(self, blob: str) -> bool:
        return self.path(blob).exists()

    def has_all(self, blobs: Iterable[str]) -> bool:
        return all(blob in self for blob in blobs)

    def put(self, chunks: Iterable[bytes], durable: bool = True) -> str:
        with Draft(self) as draft:
            for chunk in chunks:
                draft.write(chunk)
            return draft.commit(durable=durable)

    def is_sound(self, blob: str) -> bool:
        """Checks a blob's hash. A damaged one is removed, so that it can be fetched again."""
        path = self.path(blob)
        with suppress(FileNotFoundError):
            if hash_file(path) == blob:
                return True
            path.unlink()
        return False

    def verified(self, blob: str) -> Path:
        if not self.is_sound(blob):
            raise _damaged(blob)
        return self.path(blob)

    def read(self, blob: str) -> bytes:
        try:
            return self.verified(blob).read_bytes()
        except FileNotFoundError as error:
            raise _damaged(blob) from error

    def size(self, blob: str) -> int:
        try:
            return self.path(blob).stat().st_size
        except FileNotFoundError:
            return 0

    def lease(self, blobs: Iterable[str], seconds: float = 0) -> None:
        """Keeps those of the blobs that are here for this long, and the grace after that."""
        until = time.time() + seconds
        for path in map(self.path, blobs):
            with suppress(FileNotFoundError):
                if not until <= path.stat().st_mtime <= until + LONGEST_LEASE_SECONDS:
                    os.utime(path, (until, until))

    def shorten_leases(self, blobs: Iterable[str]) -> None:
        """Leaves only the grace, for blobs that a stored document now names."""
        for blob in blobs:
            with suppress(FileNotFoundError):
                os.utime(self.path(blob))

    @contextmanager
    def holding(self, blobs: Iterable[str]) -> Iterator[None]:
        """Leases the blobs and, until the block ends, lists them in `held` for renewal."""
        counts = Counter(blobs)
        self._held += counts
        try:
            self.lease(counts)
            yield
        finally:
            self._held -= counts

    @property
    def held(self) -> set[str]:
        return set(self._held)

    def remove(self, blob: str) -> None:
        """Removes a blob without waiting out the grace, unless it has a longer lease."""
        with suppress(FileNotFoundError):
            if self.path(blob).stat().st_mtime <= time.time() + GRACE_SECONDS:
                self.path(blob).unlink()

    def sweep(self, named: Container[str]) -> None:
        """Removes the blobs that are not named and whose lease has run out."""
        now = time.time()
        for path in self.folder.iterdir():
            match = _OWN_NAME.fullmatch(path.name)
            if match is None or (match[1] or match[2]) in named:
                continue
            grace = GRACE_SECONDS if match[1] else _ABANDONED_SECONDS
            with suppress(FileNotFoundError, IsADirectoryError):
                age = now - path.stat().st_mtime
                # No lease reaches that far ahead, so the clock was wrong when it was written.
                if age > grace or age < -LONGEST_LEASE_SECONDS - grace:
                    path.unlink()


class Draft:
    """A blob being written. Unless it is committed, nothing of it remains."""

    def __init__(self, blobs: Blobs) -> None:
        blobs.make_folder()
        self._blobs = blobs
        self._path = atomic.aside(blobs.path("draft"))
        self._path.touch(0o600)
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
        try:
            if durable:
                atomic.flush(self._file)
                atomic.rename(self._path, self._blobs.path(blob))
            else:
                self._file.flush()
                self._path.replace(self._blobs.path(blob))
        except FileNotFoundError as error:
            raise _damaged(blob) from error
        return blob


def _damaged(blob: str) -> DamagedError:
    return DamagedError(f"the stored file {blob[:12]} is missing or damaged")
