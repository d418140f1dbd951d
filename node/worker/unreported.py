"""Keeps a worker's new blobs from being collected before it has told the daemon about them.

A report may come minutes after its first blob was written, so the worker renews their leases.
"""

import threading
import time
from collections.abc import Iterable
from pathlib import Path

from lipnode.node.store.blobs import Blobs


class UnreportedBlobs(Blobs):
    """A blob store that keeps what each thread writes until that thread has reported."""

    def __init__(self, folder: Path, every_seconds: float = 5) -> None:
        super().__init__(folder)
        # By thread, since each reports its own.
        self._written: dict[int, tuple[str, ...]] = {}
        threading.Thread(target=self._renew_leases, args=(every_seconds,), daemon=True).start()

    def put(self, chunks: Iterable[bytes], durable: bool = True) -> str:
        blob = super().put(chunks, durable)
        thread = threading.get_ident()
        self._written[thread] = (*self._written.get(thread, ()), blob)
        return blob

    def reported(self) -> None:
        """Let go of the blobs that this thread has written."""
        self._written.pop(threading.get_ident(), None)

    def _renew_leases(self, every_seconds: float) -> None:
        while True:
            time.sleep(every_seconds)
            for blobs in list(self._written.values()):
                self.lease(blobs)
