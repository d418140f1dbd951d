"""Brings a run's dataset to this node, into a file that has its full size from the start.

Only verified bytes are written to it, so workers may map it while it fills. The niches that cells
wait for go first.
"""

import asyncio
import hashlib
import os
from collections.abc import Sequence
from io import FileIO
from typing import Any

from lipnode.node.daemon.peer_client import MissingError, PeerError
from lipnode.node.daemon.tasks import DiskThread, settle_all
from lipnode.node.daemon.transfers import PARALLEL, Purpose, Transfers, deadline
from lipnode.node.errors import DamagedError
from lipnode.node.store import atomic, rows
from lipnode.node.store.formats import PIECE_BYTES, Niche, Packed
from lipnode.protocol.records import Record


class DatasetFetch:
    """One filling of the file. Its methods raise `DamagedError` if the file has been deleted."""

    def __init__(self, transfers: Transfers, disk: DiskThread, data: Packed, run_id: str) -> None:
        self._transfers = transfers
        self._blobs = transfers.blobs
        self._disk = disk
        self._data = data
        self._run_id = run_id
        self._path = self._blobs.unfinished(data.blob)
        self._fetching_whole = asyncio.Lock()
        self._fetching_niche = asyncio.Lock()
        self._has_labels = False
        self._blobs.make_folder()
        self._path.touch(0o600)
        os.truncate(self._path, data.size)

    async def whole(self) -> None:
        """Fetches the missing pieces from several holders, of which the faster give more.

        Those that have arrived survive a restart.
        """
        async with self._fetching_whole:
            if self._data.blob in self._blobs:
                return
            with self._open() as file:
                await self._fill(file)
                await self._disk.run(os.fsync, file.fileno())
            try:
                await self._disk.run(atomic.rename, self._path, self._blobs.path(self._data.blob))
            except FileNotFoundError as error:
                raise DamagedError("the arriving data was deleted") from error

    async def niche(self, niche: Niche) -> None:
        """Fetches one niche's samples, and the labels, while the other pieces wait."""
        data = self._data
        async with self._fetching_niche:
            if data.blob in self._blobs:
                return
            holders = self._holders()
            if not holders:
                raise MissingError("no live node has the data")
            numbers = await self._disk.run(self._blobs.read, str(niche.rows))
            portions = rows.portions(numbers, data.width)
            if len(portions) != len(niche.portions):
                raise DamagedError("the run's niches do not fit its data")
            with self._open() as file:
                for piece in () if self._has_labels else data.label_pieces:
                    await self._piece(holders[0], piece, file)
                self._has_labels = True
                for portion, digest in zip(portions, niche.portions, strict=True):
                    await self._portion(holders[0], portion, digest, file)

    async def _fill(self, file: FileIO) -> None:
        missing = await asyncio.to_thread(self._missing, file.fileno())
        failures: dict[str, PeerError] = {}

        async def drain(holder: Record) -> None:
            while missing:
                piece = missing.pop()
                async with self._fetching_niche:
                    pass  # A niche that is being fetched goes first.
                try:
                    await self._piece(holder, piece, file)
                except PeerError as error:
                    failures[holder.id] = error
                    missing.append(piece)
                    return

        while missing:
            holders = [holder for holder in self._holders() if holder.id not in failures]
            if holders:
                await settle_all(map(drain, holders[:PARALLEL]))
            elif all(isinstance(error, MissingError) for error in failures.values()):
                raise MissingError("no live node has the data")
            else:
                raise PeerError("no reachable node has the data")

    async def _piece(self, holder: Record, piece: int, file: FileIO) -> None:
        start = piece * PIECE_BYTES
        end = min(self._data.size, start + PIECE_BYTES)
        headers = {"Range": f"bytes={start}-{end - 1}"}
        content = await self._get(
            holder, "", end - start, self._data.pieces[piece], headers=headers
        )
        await self._disk.run(rows.write_at, file.fileno(), content, start)

    async def _portion(self, holder: Record, numbers: bytes, digest: str, file: FileIO) -> None:
        data = self._data
        path = f"/rows?start={data.start}&width={data.width}"
        size = len(numbers) // 4 * data.width
        content = await self._get(holder, path, size, digest, method="POST", body=numbers)
        await self._disk.run(rows.scatter, file.fileno(), numbers, data.start, data.width, content)

    def _missing(self, descriptor: int) -> list[int]:
        """The pieces that are not here, the last first."""

        def is_here(piece: int) -> bool:
            start = piece * PIECE_BYTES
            end = min(self._data.size, start + PIECE_BYTES)
            if os.lseek(descriptor, start, os.SEEK_HOLE) < end:
                return False  # It was never written whole, and is not worth hashing.
            return _digest(os.pread(descriptor, PIECE_BYTES, start)) == self._data.pieces[piece]

        return [piece for piece in reversed(range(len(self._data.pieces))) if not is_here(piece)]

    def _open(self) -> FileIO:
        try:
            os.truncate(self._path, self._data.size)
            return FileIO(self._path, "r+")
        except FileNotFoundError as error:
            raise DamagedError("the arriving data was deleted") from error

    def _holders(self) -> Sequence[Record]:
        """Those that say so come first. A node that has only queued the run has its data too."""
        return self._transfers.client.live_peers(
            prefer=lambda node: node.has_data and node.run == self._run_id
        )

    async def _get(
        self, holder: Record, path: str, size: int, digest: str, **request: Any
    ) -> bytes:
        async with self._transfers.client.request(
            holder, f"/blobs/{self._data.blob}{path}", seconds=deadline(size), **request
        ) as response:
            content = await response.read() if response.content_length == size else b""
        self._transfers.bytes_fetched[Purpose.DATA] += len(content)
        if await asyncio.to_thread(_digest, content) != digest:
            await self._transfers.report_damage(self._data.blob, holder)
        return content


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
