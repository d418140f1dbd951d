"""Tells the daemon what a worker is doing: whether it is hung, training, or on a risky path."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lipnode.node.orders import HEARTBEAT_SECONDS, Heartbeat

# A longer gap between two heartbeats means that the process was stopped.
_LONGEST_GAP_SECONDS = 4 * HEARTBEAT_SECONDS
# More than the worker's own background threads use between two heartbeats.
_BUSY_CPU_SECONDS = 0.01


class Activity:
    """The main thread notes what it does, and a thread of its own reports it."""

    def __init__(self, send: Callable[[Heartbeat], None]) -> None:
        # These two stay as they are when training raises an error, for the report of the fault.
        self.stack = 1
        self.on_fast_path = False
        self._send = send
        self._beating = threading.Lock()
        self._is_training = False
        self._is_patient = False
        self._has_advanced = False
        self._has_trained = False
        self._cpu_seconds = time.process_time()
        # The reading of `now` at the last heartbeat, and the monotonic time of that.
        self._last_beat = (0.0, time.monotonic())

    def beat_forever(self) -> None:
        while True:
            time.sleep(HEARTBEAT_SECONDS)
            self.beat()

    def beat(self) -> None:
        with self._beating:
            self._last_beat = (self.now(), time.monotonic())
            cpu_before = self._cpu_seconds
            self._cpu_seconds = time.process_time()
            # One chunk of steps can outlast many heartbeats, and then only the CPU shows it.
            is_busy = self._has_advanced or self._cpu_seconds - cpu_before > _BUSY_CPU_SECONDS
            heartbeat = Heartbeat(
                advanced=self._has_advanced or self._is_patient,
                training=self._has_trained and is_busy,
                stack=self.stack,
                on_fast_path=self.on_fast_path,
            )
            self._has_advanced = False
            self._has_trained = self._is_training
            self._send(heartbeat)

    def now(self) -> float:
        """A clock in seconds that stands still while the process is stopped."""
        reading, taken_at = self._last_beat
        return reading + min(time.monotonic() - taken_at, _LONGEST_GAP_SECONDS)

    def advance(self) -> None:
        """Note that the work has moved on."""
        self._has_advanced = True

    @contextmanager
    def patient(self) -> Iterator[None]:
        """Mark work that may rightly take very long, such as a download or a pass over the data."""
        self._is_patient = True
        yield
        self._is_patient = False

    @contextmanager
    def training(self, stack: int, on_fast_path: bool) -> Iterator[None]:
        """Mark a generation. The daemon hears of a stack or graph before it can crash."""
        self._is_training = self._has_trained = self._has_advanced = True
        self._switch(stack, on_fast_path)
        yield
        self._switch(1, False)
        self._is_training = False

    def _switch(self, stack: int, on_fast_path: bool) -> None:
        if (stack, on_fast_path) != (self.stack, self.on_fast_path):
            self.stack = stack
            self.on_fast_path = on_fast_path
            self.advance()
            self.beat()
