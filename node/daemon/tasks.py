"""A daemon's background work: its tasks, its disk thread, and how they wake or stop it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Coroutine, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar, TypeVarTuple

from lipnode.node.daemon.peer_client import PeerError
from lipnode.node.errors import DamagedError

logger = logging.getLogger(__name__)

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_CLEAN_UP_SECONDS = 3


class Wakeup:
    """Has the daemon review its state without waiting for the next round, or stop for good."""

    def __init__(self) -> None:
        self._event = asyncio.Event()
        self._failure: BaseException | None = None

    def wake(self) -> None:
        self._event.set()

    def fail(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self.wake()

    async def wait(self, seconds: float) -> None:
        """Returns when woken, or after this long. Raises the first failure, if there was one."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._event.wait()
        self._event.clear()
        if self._failure:
            raise self._failure


class KeyedTasks:
    """Background tasks, at most one for each key.

    One that succeeds wakes the daemon. One that meets a damaged file or an unhelpful peer just
    ends, to be asked for again. Any other error stops the daemon.
    """

    def __init__(self, wakeup: Wakeup) -> None:
        self._wakeup = wakeup
        self._tasks: dict[Hashable, asyncio.Task[object]] = {}

    def __len__(self) -> int:
        return len(self._tasks)

    def start(self, key: Hashable, work: Callable[[], Coroutine[None, None, object]]) -> None:
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(work())
            self._tasks[key].add_done_callback(lambda _: self._ended(key))

    def cancel(self, key: Hashable) -> None:
        """Leaves alone a task that is already cleaning up after a cancellation."""
        if key in self._tasks and not self._tasks[key].cancelling():
            self._tasks[key].cancel()

    async def close(self) -> None:
        await end_all(self._tasks.values())

    def _ended(self, key: Hashable) -> None:
        task = self._tasks.pop(key)
        if task.cancelled():
            return
        error = task.exception()
        if error is None:
            self._wakeup.wake()
        elif isinstance(error, PeerError | DamagedError):
            logger.debug("%s will be tried again: %s", key, error)
        else:
            self._wakeup.fail(error)


class DiskThread:
    """Makes changes to the state directory in order and off the event loop, since they may sync."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)

    async def run(self, work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)

    def close(self) -> None:
        self._thread.shutdown()


async def end_all(tasks: Collection[asyncio.Task[object]]) -> None:
    """Cancels tasks until `tasks`, a live view that each leaves when done, is empty.

    Each has a moment to clean up, and is then cancelled again, because a library may drop a
    cancellation.
    """
    is_overdue = False
    while tasks:
        for task in tasks:
            if is_overdue or not task.cancelling():
                task.cancel()
        await asyncio.wait(tasks, timeout=_CLEAN_UP_SECONDS)
        is_overdue = True


async def settle_all(work: Iterable[Awaitable[None]]) -> None:
    """Runs all to their end and only then raises the first error, so that none is left running."""
    for outcome in await asyncio.gather(*work, return_exceptions=True):
        if outcome is not None:
            raise outcome
