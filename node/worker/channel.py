"""The worker's end of its pipes. The worker lives exactly as long as its daemon keeps them open."""

import os
import queue
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from lipnode.node.orders import TO_WORKER, Answer, Notice, Orders, Progress, Report, Task
from lipnode.node.worker.unreported import UnreportedBlobs

_BEAT_SECONDS = 0.5


class Channel:
    def __init__(self, blobs: UnreportedBlobs) -> None:
        self._blobs = blobs
        self.orders = Orders()
        self.tasks: queue.SimpleQueue[Task] = queue.SimpleQueue()
        self._news = threading.Event()
        self._lock = threading.Lock()
        self._beaten_at = 0.0
        # A stray print, from a library or a user's network, must not land among the messages.
        self._out = os.fdopen(os.dup(1), "w", encoding="utf-8")
        os.dup2(2, 1)
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, report: Report) -> None:
        with self._lock:
            print(report.model_dump_json(), file=self._out, flush=True)
        if isinstance(report, Progress | Answer):
            self._blobs.reported()

    def beat(self) -> None:
        if time.monotonic() - self._beaten_at > _BEAT_SECONDS:
            self._beaten_at = time.monotonic()
            self.send(Notice())

    def wait(self) -> None:
        self._news.wait(_BEAT_SECONDS)
        self._news.clear()

    @contextmanager
    def patient(self) -> Iterator[None]:
        """For work that may rightly take very long, such as a download or a pass over all the data."""
        done = threading.Event()

        def keep_beating() -> None:
            while not done.wait(_BEAT_SECONDS):
                self.beat()

        threading.Thread(target=keep_beating, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _listen(self) -> None:
        try:
            for line in sys.stdin.buffer:
                message = TO_WORKER.validate_json(line)
                if isinstance(message, Orders):
                    self.orders = message
                else:
                    self.tasks.put(message)
                self._news.set()
        finally:
            os._exit(0)
