"""Writes cells' blobs and reports them, in order. On a GPU it has a thread, so training goes on."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import torch

from lipnode.node.cell.serializer import CellSerializer
from lipnode.node.cell.state import Cell
from lipnode.node.orders import Progress
from lipnode.node.store.formats import Checkpoint
from lipnode.node.store.log_line import LogLine
from lipnode.node.worker.assigned import AssignedCell
from lipnode.node.worker.exchange import Exchange
from lipnode.protocol.records import Claim

# torch hands out streams in turn from a pool of 32 for each priority. Graphs are captured on the
# default priority, so this stream can never be the one that is being captured.
_STREAM_PRIORITY = -1


class WriteRequest(NamedTuple):
    """What to store of a cell, and what to report about it."""

    publish: bool = False
    checkpoint: bool = False
    finished: bool = False
    released: bool = False
    line: LogLine | None = None
    samples_per_second: float | None = None


class CheckpointWriter:
    def __init__(
        self,
        serializer: CellSerializer,
        exchange: Exchange,
        report: Callable[[Progress], None],
        device: torch.device,
    ) -> None:
        self._serializer = serializer
        self._exchange = exchange
        self._report = report
        self._stream = None
        if device.type == "cuda":
            # On the default stream, each copy to the host would wait for a chunk of training.
            self._stream = torch.cuda.Stream(device, priority=_STREAM_PRIORITY)
        self._thread = ThreadPoolExecutor(1)
        self._pending: deque[Future[None]] = deque()

    def submit(self, assigned: AssignedCell, request: WriteRequest) -> None:
        """Write the cell as it is now."""
        if self._stream is None:
            self._write(assigned, assigned.cell, request)
            return
        self._stream.wait_stream(torch.cuda.current_stream())
        future = self._thread.submit(self._write_on_stream, assigned, assigned.cell, request)
        self._pending.append(future)

    def catch_up(self, backlog: int = 0) -> None:
        """Wait until at most `backlog` requests are pending, and raise any error that one met."""
        while self._pending and (len(self._pending) > backlog or self._pending[0].done()):
            self._pending.popleft().result()

    def _write_on_stream(self, assigned: AssignedCell, cell: Cell, request: WriteRequest) -> None:
        with torch.cuda.stream(self._stream):
            self._write(assigned, cell, request)

    def _write(self, assigned: AssignedCell, cell: Cell, request: WriteRequest) -> None:
        if request.publish and cell.generation not in assigned.published:
            assigned.published[cell.generation] = self._exchange.publish(cell.centre)
        offered = [cell.generation - age for age in range(self._exchange.generations_offered)]
        assigned.published = {
            generation: assigned.published[generation]
            for generation in offered
            if generation in assigned.published
        }
        published = tuple(assigned.published.values())

        before = checkpoint = assigned.checkpoint
        if request.checkpoint and self._is_unsaved(cell, before):
            snapshots = before.snapshots if before else ()
            kept = self._exchange.kept_with_checkpoint(published)
            checkpoint = self._serializer.checkpoint(cell, snapshots, kept)
        if request.finished and checkpoint:
            checkpoint = self._serializer.finalised(checkpoint)
        assigned.checkpoint = checkpoint

        self._report(
            Progress(
                assignment=assigned.assignment,
                claim=Claim(cell.number, cell.generation, request.finished, cell.score, published),
                checkpoint=None if checkpoint is before else checkpoint,
                released=request.released,
                line=request.line,
                samples_per_second=request.samples_per_second,
            )
        )

    def _is_unsaved(self, cell: Cell, last: Checkpoint | None) -> bool:
        if last is None:
            return cell.generation > 0
        return cell.generation > last.generation or not self._serializer.is_stored(last)
