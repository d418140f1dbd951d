"""Brings a run's dataset to this node, into a file that has its full size from the start.

Only verified bytes are written to it, so workers may map it while it fills. The niches that cells wait for go first.
"""

import asyncio
import hashlib
import os
import random
from collections.abc import Sequence
from io import FileIO
from typing import Any

from lipnode.node.daemon.context import Context
from lipnode.node.daemon.links import LinkError
from lipnode.node.daemon.transfers import PARALLEL, deadline, settle_all
from lipnode.node.errors import DamagedError
from lipnode.node.store import rows
from lipnode.node.store.formats import PIECE_BYTES, Niche, Packed
from lipnode.protocol.records import Record


class DatasetFetch:
    def __init__(self, context: Context, data: Packed) -> None:
        self._context, self._data = context, data
        self._urgent = asyncio.Lock()
        self.niches: set[Niche] = set()

    def make_room(self) -> None:
        self._open().close()

    async def whole(self) -> None:
        """Pieces come from several holders, the faster giving more. Those that arrived survive a restart."""
        data, blobs = self._data, self._context.blobs
        with self._open() as file:
            missing = await asyncio.to_thread(self._missing, file.fileno())
            failed: set[str] = set()

            async def drain(holder: Record) -> None:
                while missing:
                    piece = missing.pop()
                    async with self._urgent:
                        pass  # A niche that is being fetched goes first.
                    try:
                        await self._piece(holder, piece, file)
                    except LinkError:
                        failed.add(holder.id)
                        return missing.append(piece)

            while missing:
                if not (
                    holders := [holder for holder in self._holders() if holder.id not in failed]
                ):
                    raise LinkError("no reachable node has the data")
                await settle_all(map(drain, holders[:PARALLEL]))
            await self._context.on_disk(os.fsync, file.fileno())
        blobs.unfinished(data.blob).replace(blobs.path(data.blob))

    async def niche(self, niche: Niche) -> None:
        context, data = self._context, self._data
        async with self._urgent:
            if data.blob in context.blobs or not (holders := self._holders()):
                return
            with self._open() as file:
                for piece in data.label_pieces if not self.niches else ():
                    await self._piece(holders[0], piece, file)
                numbers = rows.portions(
                    await context.on_disk(context.blobs.read, str(niche.rows)), data.width
                )
                if len(numbers) != len(niche.portions):
                    raise DamagedError("the run's niches do not fit its data")
                for portion, digest in zip(numbers, niche.portions, strict=True):
                    path, size = (
                        f"/rows?start={data.start}&width={data.width}",
                        len(portion) // 4 * data.width,
                    )
                    content = await self._get(
                        holders[0], path, size, digest, method="POST", body=portion
                    )
                    await context.on_disk(
                        rows.scatter, file.fileno(), portion, data.start, data.width, content
                    )
        self.niches.add(niche)
        context.changed.set()

    async def _piece(self, holder: Record, piece: int, file: FileIO) -> None:
        start = piece * PIECE_BYTES
        end = min(self._data.size, start + PIECE_BYTES)
        headers = {"Range": f"bytes={start}-{end - 1}"}
        content = await self._get(
            holder, "", end - start, self._data.pieces[piece], headers=headers
        )
        await self._context.on_disk(rows.write_at, file.fileno(), content, start)

    def _missing(self, file: int) -> list[int]:
        """The last first. A piece that still has a hole was never written whole, and is not worth hashing."""

        def is_here(piece: int) -> bool:
            start = piece * PIECE_BYTES
            is_written = os.lseek(file, start, os.SEEK_HOLE) >= min(
                self._data.size, start + PIECE_BYTES
            )
            return (
                is_written
                and _digest(os.pread(file, PIECE_BYTES, start)) == self._data.pieces[piece]
            )

        return [piece for piece in reversed(range(len(self._data.pieces))) if not is_here(piece)]

    def _open(self) -> FileIO:
        path = self._context.blobs.unfinished(self._data.blob)
        path.touch()
        os.truncate(path, self._data.size)
        return FileIO(path, "r+")

    def _holders(self) -> Sequence[Record]:
        """A node that has queued the run, and serves another, has the data without saying so."""
        context = self._context
        ready = [
            node
            for node in context.peer.live()
            if node.has_data and node.run == context.peer.record.run
        ]
        return random.sample(ready, len(ready)) or context.holders()

    async def _get(
        self, holder: Record, path: str, size: int, digest: str, **request: Any
    ) -> bytes:
        context = self._context
        async with context.links.request(
            holder, f"/blobs/{self._data.blob}{path}", seconds=deadline(size), **request
        ) as response:
            content = await response.read() if response.content_length == size else b""
        context.transfers.bytes_fetched["data"] += len(content)
        if await asyncio.to_thread(_digest, content) != digest:
            await context.transfers.report_damage(self._data.blob, holder)
        return content


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
