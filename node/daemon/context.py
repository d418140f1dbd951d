"""What the parts of one daemon share."""

import asyncio
import random
import secrets
import socket
import ssl
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from lipnode.node.daemon.links import Links, now
from lipnode.node.daemon.transfers import Transfers
from lipnode.node.options import NodeOptions, usable_cores
from lipnode.node.store.state import StateDir
from lipnode.protocol.peer import Peer
from lipnode.protocol.records import Record
from lipnode.protocol.runs import short_hash
from lipnode.protocol.steward import Steward
from lipnode.protocol.timing import Timing

T = TypeVar("T")


class Context:
    def __init__(self, options: NodeOptions, tls: ssl.SSLContext | None) -> None:
        self.options = options
        self.state = StateDir(options.state_dir)
        self.blobs = self.state.blobs
        machine = short_hash(socket.gethostname(), options.state_dir.resolve())
        record = Record(
            id=secrets.token_hex(6),
            machine=machine,
            name=options.name,
            lanes=options.workers or usable_cores(),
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
        self.submitted: set[str] = set()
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
