"""Values that are fetched in the background, so that a silent daemon never holds up the page."""

import threading
import time
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from lipnode.node.errors import InputError, NodeError

T = TypeVar("T")


class Reading(NamedTuple, Generic[T]):
    # The last value that could be fetched, if any.
    value: T | None
    # The seconds since then, or since the first try.
    age: float
    # Why the last try failed.
    error: str


class Refreshed(Generic[T]):
    """Fetches a value when it is asked for and due, one try at a time.

    The next try is due after `seconds`, or after `rest` times the CPU time of the last one. A
    caller waits until `patience` seconds after a try began, and then gets the value from before.
    """

    def __init__(
        self, fetch: Callable[[], T], seconds: float, patience: float, rest: float = 0
    ) -> None:
        self._fetch, self._seconds, self._patience, self._rest = fetch, seconds, patience, rest
        self._lock = threading.Lock()
        self._idle = threading.Event()
        self._idle.set()
        self._value: T | None = None
        self._error = ""
        self._fetched_at = self._started_at = self._due_at = time.monotonic()

    def get(self) -> Reading[T]:
        with self._lock:
            if self._idle.is_set() and time.monotonic() >= self._due_at:
                self._idle.clear()
                self._started_at = time.monotonic()
                threading.Thread(target=self._refresh, daemon=True).start()
        self._idle.wait(self._started_at + self._patience - time.monotonic())
        return Reading(self._value, time.monotonic() - self._fetched_at, self._error)

    def _refresh(self) -> None:
        try:
            self._value = self._fetch()
            self._fetched_at, self._error = time.monotonic(), ""
        except (InputError, NodeError, OSError) as error:
            self._error = str(error)
        finally:
            pause = max(self._seconds, self._rest * time.thread_time())
            self._due_at = time.monotonic() + pause
            self._idle.set()
