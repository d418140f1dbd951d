"""A daemon's background tasks, and how they are ended."""

import asyncio
import logging
from collections.abc import Callable, Collection, Coroutine, Hashable

from lipnode.node.daemon.links import LinkError
from lipnode.node.errors import DamagedError

logger = logging.getLogger(__name__)

_CLEAN_UP_SECONDS = 3


async def end_all(tasks: Collection[asyncio.Task[object]]) -> None:
    """`tasks` is a view that each leaves when done. One is cancelled until it is: a library may drop a cancellation."""
    while tasks:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=_CLEAN_UP_SECONDS)


class Chores:
    """Background tasks, at most one for each key. One that a peer lets down just ends, to be asked for again."""

    def __init__(self, fail: Callable[[BaseException], None]) -> None:
        self._fail = fail
        self._tasks: dict[Hashable, asyncio.Task[object]] = {}

    def start(self, key: Hashable, work: Callable[[], Coroutine[None, None, object]]) -> None:
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(work())
            self._tasks[key].add_done_callback(lambda _: self._ended(key))

    def cancel(self, key: Hashable) -> None:
        if key in self._tasks:
            self._tasks[key].cancel()

    async def close(self) -> None:
        await end_all(self._tasks.values())

    def _ended(self, key: Hashable) -> None:
        task = self._tasks.pop(key)
        error = None if task.cancelled() else task.exception()
        if isinstance(error, LinkError | DamagedError):
            logger.debug("%s will be tried again: %s", key, error)
        elif error:
            self._fail(error)
