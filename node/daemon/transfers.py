"""Fetches blobs from peers: each once however many want it, verified, and off the event loop's back."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

import aiohttp

from lipnode.node.daemon.chores import end_all
from lipnode.node.daemon.links import LinkError, Links, MissingError
from lipnode.node.errors import DamagedError
from lipnode.node.store.blobs import MAX_BLOB_BYTES, Blobs, Draft
from lipnode.protocol.records import Record

_WRITE_BYTES = 2**21
PARALLEL = 4
# A transfer fails if it is silent for 20 s, or slower than this overall.
_SLOWEST_BYTES_PER_SECOND = 50_000


async def receive(
    stream: aiohttp.StreamReader, write: Callable[[bytes], object], size: int
) -> None:
    """Hash and write on another thread, while the next bytes arrive."""
    async with asyncio.timeout(deadline(size)):
        async for chunk in _gathered(stream):
            writing = asyncio.ensure_future(asyncio.to_thread(write, chunk))
            try:
                await asyncio.shield(writing)
            finally:
                await writing  # Even when cancelled, the file must not close under the thread.


async def settle_all(work: Iterable[Awaitable[None]]) -> None:
    """Run all to their end, and only then raise the first error, so that none is left running unowned."""
    for outcome in await asyncio.gather(*work, return_exceptions=True):
        if outcome is not None:
            raise outcome


async def _gathered(stream: aiohttp.StreamReader) -> AsyncIterator[bytes]:
    chunks, size = [], 0
    async for chunk in stream.iter_any():
        chunks.append(chunk)
        if (size := size + len(chunk)) >= _WRITE_BYTES:
            yield b"".join(chunks)
            chunks, size = [], 0
    yield b"".join(chunks)


class Transfers:
    def __init__(self, links: Links, blobs: Blobs) -> None:
        self._links, self._blobs = links, blobs
        self._running: dict[str, asyncio.Task[None]] = {}
        # Blobs that are wanted but that no stored document names yet.
        self.pinned: Counter[str] = Counter()
        self.bytes_fetched: Counter[str] = Counter()

    async def close(self) -> None:
        await end_all(self._running.values())

    @contextmanager
    def pinning(self, blobs: Iterable[str]) -> Iterator[None]:
        pins = Counter(blobs)
        self.pinned += pins
        try:
            yield
        finally:
            self.pinned -= pins

    async def fetch(self, blobs: Iterable[str], holders: Sequence[Record], purpose: str) -> None:
        """Have each blob on disk, from the first of the holders that can give it."""
        wanted, turns = list(blobs), asyncio.Semaphore(PARALLEL)

        async def fetch_one(blob: str) -> None:
            async with turns:
                await self._once(blob, holders, purpose)

        with self.pinning(wanted):
            await settle_all(map(fetch_one, wanted))

    async def _once(self, blob: str, holders: Sequence[Record], purpose: str) -> None:
        if blob in self._blobs:
            return
        if blob not in self._running:
            task = self._running[blob] = asyncio.create_task(self._from_any(blob, holders, purpose))
            task.add_done_callback(
                lambda _: self._running.pop(blob).cancelled() or task.exception()
            )
        await asyncio.shield(self._running[blob])

    async def _from_any(self, blob: str, holders: Sequence[Record], purpose: str) -> None:
        failure: LinkError = MissingError(f"no reachable node has the file {blob[:12]}")
        for holder in holders:
            try:
                return await self._download(blob, holder, purpose)
            except MissingError:
                continue
            except LinkError as error:
                failure = error
        raise failure

    async def _download(self, blob: str, holder: Record, purpose: str) -> None:
        with Draft(self._blobs) as draft:
            async with self._links.request(
                holder, f"/blobs/{blob}", seconds=deadline(MAX_BLOB_BYTES)
            ) as response:
                size = response.content_length
                if size is None or size > MAX_BLOB_BYTES:
                    raise MissingError(
                        f"{holder.name} offers a file of unstated size, or over {MAX_BLOB_BYTES} bytes"
                    )
                await receive(response.content, draft.write, size)
            self.bytes_fetched[purpose] += size
            try:
                await asyncio.to_thread(draft.commit, blob, durable=purpose != "neighbours")
            except DamagedError:
                await self.report_damage(blob, holder)

    async def report_damage(self, blob: str, holder: Record) -> None:
        self._links.complain(f"{holder.name} sent a damaged copy of {blob[:12]}")
        with suppress(LinkError):
            await self._links.read(holder, f"/blobs/{blob}/verify", "POST")
        raise MissingError(f"{holder.name}'s copy is damaged")


def deadline(size: int) -> float:
    return 30 + size / _SLOWEST_BYTES_PER_SECOND
