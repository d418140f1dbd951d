"""The worker's end of its pipes: the daemon's messages in, and reports out."""

import queue
import threading
from collections.abc import Iterable
from typing import TextIO

from lipnode.node.orders import TO_WORKER, Answer, DesiredState, Notice, Progress, Report, Task
from lipnode.node.worker.unreported import UnreportedBlobs


class Channel:
    """Holds the newest desired state and the tasks still to do. Any thread may send."""

    def __init__(self, out: TextIO, blobs: UnreportedBlobs) -> None:
        self.desired = DesiredState()
        self.tasks: queue.SimpleQueue[Task] = queue.SimpleQueue()
        self._out = out
        self._blobs = blobs
        self._received = threading.Event()
        self._sending = threading.Lock()

    def listen(self, lines: Iterable[bytes]) -> None:
        """Take in the daemon's messages until there are no more."""
        for line in lines:
            message = TO_WORKER.validate_json(line)
            if isinstance(message, DesiredState):
                self.desired = message
            else:
                self.tasks.put(message)
            self._received.set()

    def wait(self, seconds: float) -> None:
        """Wait for the next message."""
        self._received.wait(seconds)
        self._received.clear()

    def send(self, report: Report) -> None:
        with self._sending:
            print(report.model_dump_json(), file=self._out, flush=True)
        if isinstance(report, Progress | Answer):
            self._blobs.reported()

    def warn(self, message: str) -> None:
        self.send(Notice(message=message))
