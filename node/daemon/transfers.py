"""Fetches blobs from peers: each once however many want it, verified, and off the event loop."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import suppress
from enum import StrEnum
from typing import NoReturn

import aiohttp

from lipnode.node.daemon.peer_client import MissingError, PeerClient, PeerError
from lipnode.node.daemon.tasks import end_all, settle_all
from lipnode.node.errors import DamagedError
from lipnode.node.store.blobs import MAX_BLOB_BYTES, Blobs, Draft
from lipnode.protocol.records import Record

PARALLEL = 4
_WRITE_BYTES = 2**21
# A transfer fails if it is silent for 20 s, or slower than this overall.
_SLOWEST_BYTES_PER_SECOND = 50_000


class Purpose(StrEnum):
    """What a blob is fetched for. `status` counts bytes under these names."""

    DATA = "data"
    NEIGHBOURS = "neighbours"
    CHECKPOINTS = "checkpoints"
    PROPOSAL = "proposal"
    RESULT = "result"
    COMMANDS = "commands"


class Transfers:
    def __init__(self, client: PeerClient, blobs: Blobs) -> None:
        self.client = client
        self.blobs = blobs
        self.bytes_fetched: Counter[str] = Counter()
        self._running: dict[str, asyncio.Task[None]] = {}

    async def close(self) -> None:
        await end_all(self._running.values())

    async def fetch(
        self, blobs: Iterable[str], holders: Sequence[Record], purpose: Purpose
    ) -> None:
        """Has each blob on disk, from the first of the holders that can give it.

        Raises `MissingError` if all answered and none has one.
        """
        wanted = list(blobs)
        turns = asyncio.Semaphore(PARALLEL)

        async def fetch_one(blob: str) -> None:
            async with turns:
                await self._once(blob, holders, purpose)

        with self.blobs.holding(wanted):
            await settle_all(map(fetch_one, wanted))

    async def report_damage(self, blob: str, holder: Record) -> NoReturn:
        """Tells a holder to check its copy, and raises `MissingError`."""
        self.client.complain(f"{holder.name} sent a damaged copy of {blob[:12]}")
        with suppress(PeerError):
            await self.client.read(holder, f"/blobs/{blob}/verify", "POST")
        raise MissingError(f"{holder.name}'s copy is damaged")

    async def _once(self, blob: str, holders: Sequence[Record], purpose: Purpose) -> None:
        if blob in self.blobs:
            return
        if blob not in self._running:
            self._running[blob] = asyncio.create_task(self._from_any(blob, holders, purpose))
            self._running[blob].add_done_callback(lambda _: self._ended(blob))
        await asyncio.shield(self._running[blob])

    def _ended(self, blob: str) -> None:
        task = self._running.pop(blob)
        if not task.cancelled():
            task.exception()  # Marks it as seen, in case all who waited were cancelled.

    async def _from_any(self, blob: str, holders: Sequence[Record], purpose: Purpose) -> None:
        failure: PeerError = MissingError(f"no reachable node has the file {blob[:12]}")
        for holder in holders:
            try:
                return await self._download(blob, holder, purpose)
            except MissingError:
                continue
            except PeerError as error:
                failure = error
        raise failure

    async def _download(self, blob: str, holder: Record, purpose: Purpose) -> None:
        request = self.client.request(holder, f"/blobs/{blob}", seconds=deadline(MAX_BLOB_BYTES))
        with Draft(self.blobs) as draft:
            async with request as response:
                size = response.content_length
                if size is None or size > MAX_BLOB_BYTES:
                    raise MissingError(f"{holder.name} offers a file of unstated or excessive size")
                await receive(response.content, draft.write, size)
            self.bytes_fetched[purpose] += size
            # A neighbour's weights are of no use after a restart, so they are not worth a sync.
            durable = purpose is not Purpose.NEIGHBOURS
            try:
                await asyncio.to_thread(draft.commit, blob, durable)
            except DamagedError:
                await self.report_damage(blob, holder)


def deadline(size: int) -> float:
    return 30 + size / _SLOWEST_BYTES_PER_SECOND


async def receive(
    stream: aiohttp.StreamReader, write: Callable[[bytes], object], size: int
) -> None:
    """Passes a stream to `write` on another thread, while the next bytes arrive."""
    async with asyncio.timeout(deadline(size)):
        async for chunk in _gathered(stream):
            writing = asyncio.ensure_future(asyncio.to_thread(write, chunk))
            try:
                await asyncio.shield(writing)
            finally:
                await writing  # Even when cancelled, the file must not close under the thread.


async def _gathered(stream: aiohttp.StreamReader) -> AsyncIterator[bytes]:
    chunks = []
    size = 0
    async for chunk in stream.iter_any():
        chunks.append(chunk)
        size += len(chunk)
        if size >= _WRITE_BYTES:
            yield b"".join(chunks)
            chunks = []
            size = 0
    yield b"".join(chunks)
