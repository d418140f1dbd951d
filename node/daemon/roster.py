"""Deals a node's cells out to its workers, and turns what they report into claims, checkpoints and log lines."""

import itertools
import logging
import time
from collections.abc import Callable, Mapping
from typing import Literal

from lipnode.node.daemon.context import Context
from lipnode.node.daemon.crew import Crew, Worker
from lipnode.node.orders import CellCommand, DesiredState, Fault, Job, Progress, Unreadable
from lipnode.node.store import log
from lipnode.node.store.formats import Checkpoint, Plan
from lipnode.node.store.state import RunStore
from lipnode.protocol import placement
from lipnode.protocol.records import Claim, Copy, Record
from lipnode.protocol.runs import Run
from lipnode.protocol.steward import Duties

logger = logging.getLogger(__name__)

_TENURES = itertools.count()


class Roster:
    def __init__(
        self,
        context: Context,
        crew: Crew,
        store: RunStore,
        plan: Plan,
        on_damage: Callable[[], None],
    ) -> None:
        self._context, self._crew, self._store, self._plan, self._on_damage = (
            context,
            crew,
            store,
            plan,
            on_damage,
        )
        # Cells on their way from one worker of this node to another.
        self._moving: set[int] = set()
        self._releasing: set[int] = set()
        # States that proved unreadable, so that they are not fetched again.
        self.refused: set[str] = set()
        self.advertise_copies()

    def advertise_copies(self) -> None:
        copies = tuple(
            Copy(cell, files.generation)
            for cell, files in sorted(self._store.checkpoints().items())
        )
        self._context.peer.update(copies=copies)

    def direct(self, run: Run, duties: Duties, neighbours: Mapping[int, dict[int, str]]) -> None:
        assert run.resolution
        context, crew, checkpoints = self._context, self._crew, self._store.checkpoints()
        self._releasing = duties.release
        self._deal(run, duties)
        for worker in crew.workers if crew.devices else ():
            device = crew.devices[worker.number]
            job = Job(
                run=run.id,
                stage=run.stage,
                plan=run.resolution.blob,
                limits=run.limits,
                device=device,
                memory_share=1 / min(crew.devices.count(device), self._plan.grid.size),
                largest_stack=worker.stack_cap,
                fast_paths=worker.fast_paths,
            )
            cells = {
                cell: CellCommand(
                    assignment=tenure,
                    action=self._action(cell, duties),
                    checkpoint=checkpoints.get(cell),
                )
                for cell, tenure in worker.cells.items()
            }
            around = {other for cell in cells for other in self._plan.neighbours(cell)}
            offers = {cell: neighbours[cell] for cell in sorted(around) if cell in neighbours}
            leaving = context.leaving or context.paused
            worker.process.order(
                DesiredState(
                    job=job,
                    cells=cells,
                    neighbours=offers,
                    trained_seconds=run.trained_seconds if run.ending else int(run.trained_seconds),
                    ending=run.ending,
                    leaving=leaving,
                )
            )

    def _action(self, cell: int, duties: Duties) -> Literal["train", "hold", "release"]:
        if cell in duties.release or cell in self._moving:
            return "release"
        return "train" if cell in duties.train or cell in duties.restore else "hold"

    def _deal(self, run: Run, duties: Duties) -> None:
        """Workers are placed like nodes, by the same rules."""
        workers, claims = self._crew.workers, self._context.peer.record.claims
        active = {claim.cell for claim in claims if not claim.finished} | set(duties.restore)
        for worker in workers:
            worker.cells = {cell: tenure for cell, tenure in worker.cells.items() if cell in active}
        dealt = {cell for worker in workers for cell in worker.cells}
        self._moving &= dealt
        for cell in duties.release - dealt:
            self._context.steward.drop(cell)
        records = [self._as_record(worker) for worker in workers]
        waiting = [
            cell for cell in self._plan.grid.snake() if cell in active - dealt - duties.release
        ]
        for number, cells in placement.deal(waiting, records).items():
            workers[int(number)].cells |= {cell: next(_TENURES) for cell in cells}
        if not (waiting or self._moving or run.ending):
            self._moving.update(*placement.releases(self._plan.grid, records).values())

    def _as_record(self, worker: Worker) -> Record:
        claims, crew = tuple(map(Claim, worker.cells)), self._crew
        return Record.model_construct(
            id=str(worker.number),
            machine="",
            name="",
            slots=crew.slots(worker),
            rate=crew.rate(worker),
            claims=claims,
        )

    async def hear(self, worker: Worker, report: Progress | Unreadable | Fault) -> None:
        context = self._context
        if isinstance(report, Fault):
            for cell in worker.cells:
                context.steward.advanced(Claim(cell))
            worker.cells = {}
            if report.cause == "damage":
                self._on_damage()
        elif isinstance(report, Unreadable):
            self.refused.add(report.checkpoint.state)
            await self.discard(report.checkpoint, report.reason)
            worker.cells.pop(report.checkpoint.cell, None)
        elif worker.cells.get(cell := report.claim.cell) == report.assignment:
            await context.on_disk(self._store_progress, report)
            if worker.cells.get(cell) == report.assignment:
                self.advertise_copies()
                context.steward.advanced(report.claim)
                if report.released or report.claim.finished:
                    del worker.cells[cell]
                if report.released and cell in self._releasing:
                    context.steward.drop(cell)

    async def discard(self, files: Checkpoint, reason: str) -> None:
        """The cell goes back to the checkpoint before, or to a replica."""
        logger.warning(
            "discarding cell %d's checkpoint of generation %d: %s",
            files.cell,
            files.generation,
            reason,
        )
        await self._context.on_disk(self._store.discard_checkpoint, files)
        self.advertise_copies()
        self._context.steward.advanced(Claim(files.cell))

    def _store_progress(self, report: Progress) -> None:
        if report.line:
            stamp = {"node": self._context.options.name, "time": round(time.time(), 3)}
            log.append(self._store.log, report.line.model_copy(update=stamp).encode())
        if report.checkpoint:
            self._store.add_checkpoint(report.checkpoint)
