"""Writes cells' blobs and reports them, in order, on a thread of its own so that a GPU trains meanwhile."""

import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from lipnode.node.cell.serializer import CellSerializer
from lipnode.node.cell.state import Cell, Centre
from lipnode.node.orders import Progress
from lipnode.node.store.formats import Checkpoint
from lipnode.node.worker.channel import Channel
from lipnode.protocol.records import Claim


@dataclass
class AssignedCell:
    """A cell during one tenure on this worker."""

    tenure: int
    cell: Cell
    previous: Centre | None = None
    trained_at: float = field(default_factory=time.monotonic)
    saved_at: float = field(default_factory=time.monotonic)
    # The scribe's thread alone uses these two.
    files: Checkpoint | None = None
    published: dict[int, str] = field(default_factory=dict)


class Entry(NamedTuple):
    """What to store of a cell, and what to say about it."""

    publish: bool = False
    checkpoint: bool = False
    finished: bool = False
    released: bool = False
    log: dict[str, object] | None = None
    rate: float | None = None


class CheckpointWriter:
    def __init__(
        self, serializer: CellSerializer, channel: Channel, device: torch.device, lockstep: bool
    ) -> None:
        self._serializer, self._channel, self._lockstep = serializer, channel, lockstep
        # On the default stream, each copy to the host would wait for a whole chunk of training.
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._thread = ThreadPoolExecutor(1) if self._stream else None
        self._pending: deque[Future[None]] = deque()

    def record(self, tenant: AssignedCell, entry: Entry) -> None:
        if self._thread is None or self._stream is None:
            self._write(tenant, tenant.cell, entry)
            return
        self._stream.wait_stream(torch.cuda.current_stream())
        self._pending.append(self._thread.submit(self._write, tenant, tenant.cell, entry))

    def catch_up(self, backlog: int = 0) -> None:
        """Wait until few enough entries are pending, and raise any error that writing one met."""
        while self._pending and (len(self._pending) > backlog or self._pending[0].done()):
            self._pending.popleft().result()
            self._channel.beat()

    def _write(self, tenant: AssignedCell, cell: Cell, entry: Entry) -> None:
        generation, files = cell.generation, tenant.files
        with torch.cuda.stream(self._stream) if self._stream else nullcontext():
            if entry.publish and generation not in tenant.published:
                tenant.published[generation] = self._serializer.publish(
                    cell.centre, durable=self._lockstep
                )
            wanted = (generation, generation - 1) if self._lockstep else (generation,)
            tenant.published = {
                age: tenant.published[age] for age in wanted if age in tenant.published
            }
            weights = tuple(tenant.published.values())
            if entry.checkpoint and generation > (files.generation if files else 0):
                files = self._serializer.checkpoint(
                    cell, files.snapshots if files else (), weights if self._lockstep else ()
                )
            if entry.finished and files:
                files = self._serializer.finalised(files)
        claim = Claim(cell.number, generation, entry.finished, cell.score, weights)
        news, tenant.files = None if files is tenant.files else files, files
        self._channel.send(
            Progress(
                tenure=tenant.tenure,
                claim=claim,
                checkpoint=news,
                released=entry.released,
                entry=entry.log,
                rate=entry.rate,
            )
        )
