"""What the parts of one daemon share."""

import asyncio
import logging
import random
import secrets
import socket
import ssl
from collections.abc import Callable, Coroutine, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from lipnode.node.daemon.links import LinkError, Links, now
from lipnode.node.daemon.transfers import Transfers
from lipnode.node.errors import DamagedError
from lipnode.node.options import NodeOptions, usable_cores
from lipnode.node.store.state import StateDir
from lipnode.protocol.peer import Peer
from lipnode.protocol.records import Record
from lipnode.protocol.runs import short_hash
from lipnode.protocol.steward import Steward
from lipnode.protocol.timing import Timing

logger = logging.getLogger(__name__)

T = TypeVar("T")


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
        for task in (tasks := list(self._tasks.values())):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _ended(self, key: Hashable) -> None:
        task = self._tasks.pop(key)
        error = None if task.cancelled() else task.exception()
        if isinstance(error, LinkError | DamagedError):
            logger.debug("%s will be tried again: %s", key, error)
        elif error:
            self._fail(error)


class Context:
    def __init__(self, options: NodeOptions, tls: ssl.SSLContext | None) -> None:
        self.options = options
        self.state = StateDir(options.state_dir)
        self.blobs = self.state.blobs
        machine = short_hash(socket.gethostname(), options.state_dir.resolve())
        record = Record(
            id=secrets.token_hex(6), machine=machine, name=options.name, lanes=options.workers or usable_cores()
        )
        # Without a key there is nobody to wait for.
        timing = Timing(minority_wait=options.minority_wait) if tls else Timing(settle=0)
        self.peer = Peer(record, timing, random.Random(), now())
        self.steward = Steward(self.peer)
        self.links = Links(self.peer, tls)
        self.transfers = Transfers(self.links, self.blobs)
        self.started_at = now()
        self.leaving = False
        self.paused = False
        self.failure: BaseException | None = None
        # Set to have the daemon review its duties without waiting for the next round.
        self.changed = asyncio.Event()
        self._disk = ThreadPoolExecutor(1)

    def fail(self, error: BaseException) -> None:
        """Stop the node for good."""
        self.failure = self.failure or error
        self.changed.set()

    async def on_disk(self, work: Callable[..., T], *arguments: object) -> T:
        """Changes to the state directory run in order on one thread, since an fsync can take seconds."""
        return await asyncio.get_running_loop().run_in_executor(self._disk, work, *arguments)

    def holders(self, prefer: Callable[[Record], object] = bool) -> list[Record]:
        """Every live peer: the preferred first, in random order so that the load spreads."""
        live = self.peer.live()
        return sorted(random.sample(live, len(live)), key=lambda record: not prefer(record))

    async def close(self) -> None:
        await self.transfers.close()
        await self.links.close()
        self._disk.shutdown()
