"""Carries out the scheduler's commands for one session, and reports back to that session."""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable, Iterable
from functools import partial

from lipnode.node.daemon.cluster_queries import ClusterQueries
from lipnode.node.daemon.inputs import RunInputs
from lipnode.node.daemon.mixture_curve import MixtureCurve
from lipnode.node.daemon.peer_client import MissingError, PeerError
from lipnode.node.daemon.results import RunResults
from lipnode.node.daemon.supervisor import WorkerSupervisor
from lipnode.node.daemon.tasks import DiskThread, KeyedTasks, Wakeup
from lipnode.node.daemon.transfers import Purpose, Transfers
from lipnode.node.errors import DamagedError
from lipnode.node.orders import (
    CellCommand,
    DesiredState,
    Job,
    Progress,
    Resolve,
    Resolved,
    Unreadable,
)
from lipnode.node.store import log
from lipnode.node.store.formats import Checkpoint, Checkpoints
from lipnode.node.store.state import StateDir, TrainingStore
from lipnode.protocol import commands as wanted
from lipnode.protocol.records import Claim, Copy, Record
from lipnode.protocol.scheduler import Scheduler
from lipnode.protocol.workers import Worker

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 0.5


class SessionDriver:
    def __init__(
        self,
        scheduler: Scheduler,
        workers: WorkerSupervisor,
        state: StateDir,
        disk: DiskThread,
        transfers: Transfers,
        queries: ClusterQueries,
        wakeup: Wakeup,
    ) -> None:
        """Drives the scheduler's present session, whose run must be stored already."""
        assert scheduler.session
        self.session = scheduler.session
        self._scheduler = scheduler
        self._workers = workers
        self._state = state
        self._disk = disk
        self._transfers = transfers
        self._tasks = KeyedTasks(wakeup)
        self._run = run = self.session.run_at_start
        self._store = store = state.runs[run.id]
        self.inputs = RunInputs(self.session, run, store, transfers, disk)
        self._results = RunResults(self.session, run, store, transfers, queries, disk)
        self._curve = MixtureCurve(self._results, self._tasks)
        # States that proved unreadable, so that they are not fetched again.
        self._refused: set[str] = set()

    async def close(self) -> None:
        await self._tasks.close()

    @property
    def blobs_in_use(self) -> set[str]:
        request = self.inputs.request
        return self.session.weight_blobs | ({request.data.blob} if request else set())

    def carry_out(self, commands: wanted.Commands) -> None:
        for task in commands.tasks:
            self._tasks.start(task.key, partial(self._attempt, task))
        for worker, orders in commands.orders.items():
            if self._workers.has_process(worker):
                self._workers.process(worker).desire(self._desired_state(worker, orders))

    async def hear(self, worker: Worker, report: Progress | Unreadable) -> None:
        session = self.session
        if isinstance(report, Unreadable):
            checkpoint = report.checkpoint
            if session.holds(worker, checkpoint.cell, report.assignment):
                self._refused.add(checkpoint.state)
                _warn_of_discard(checkpoint, report.reason)
                await self._disk.run(self._training.discard, checkpoint)
                self._report_checkpoints([checkpoint.cell])
                session.unsaved([checkpoint.cell])
        elif session.holds(worker, report.claim.cell, report.assignment):
            await self._disk.run(self._store_progress, self._curve.annotated(report))
            if report.checkpoint:
                self._report_checkpoints([report.claim.cell])
                if self._workers.has_process(worker):
                    self._curve.note(session.run, report.claim, self._workers.process(worker))
            session.progressed(worker, report.assignment, report.claim, report.released)

    async def audit(self) -> None:
        """Has the session stop relying on what is no longer on this disk."""
        session = self.session
        blobs = self._state.blobs
        if session.result and not blobs.has_all(session.result.blobs):
            session.result_stored(None)
        if session.copies:
            await self._repair_checkpoints(blobs.__contains__)
        if self._scheduler.pool.workers:
            self.inputs.audit()
        plan = self.inputs.plan
        if plan and plan.config.lockstep and not blobs.has_all(session.weight_blobs):
            session.restart_workers()  # Its cells would wait for those weights for good.

    @property
    def _training(self) -> TrainingStore:
        assert self._run.plan
        return self._store.training(self._run.plan)

    async def _attempt(self, task: wanted.Task) -> None:
        try:
            await self._perform(task)
        except (PeerError, DamagedError):
            # Newer weights may be on offer at once. Nothing else gets better that soon.
            if not isinstance(task, wanted.FetchWeights):
                await asyncio.sleep(_RETRY_SECONDS)
            raise

    async def _perform(self, task: wanted.Task) -> None:
        match task:
            case wanted.Open():
                await self._open()
            case wanted.FetchInputs():
                if self.session.suspects_damage and self.session.copies:
                    await self._repair_checkpoints(self._state.blobs.is_sound)
                self.session.suspects_damage = False
                await self.inputs.fetch()
            case wanted.FetchData():
                await self.inputs.fetch_data()
            case wanted.FetchNiche():
                await self.inputs.fetch_niche(task.niche)
            case wanted.MakePlan():
                await self._make_plan(task.worker, task.lanes)
            case wanted.FetchWeights():
                await self._fetch_weights(task.owner, task.claim)
            case wanted.FetchCheckpoint():
                await self._fetch_checkpoint(task.holder, task.copy)
            case wanted.FetchResult():
                await self._results.accept(task.result)
            case wanted.Propose():
                await self._results.propose(self._workers.process(task.worker), task.claims)

    async def _open(self) -> None:
        copies = {}
        if self._run.plan:
            training = await self._disk.run(self._store.training, self._run.plan)
            copies = {cell: each.generation for cell, each in training.checkpoints.items()}
        self.session.opened(copies, await self._results.stored())

    async def _make_plan(self, worker: Worker, lanes: int) -> None:
        devices = self._scheduler.pool.devices
        device = devices[worker.number]
        task = Resolve(
            request=self._run.request,
            lanes=lanes,
            device=device,
            cache=self._state.root,
            threads=devices.count(device),
            seconds=self._run.limits.seconds,
        )
        answer = await self._workers.process(worker).ask(task)
        if isinstance(answer, Resolved):
            nonce = secrets.token_hex(6)
            self.session.planned(answer.plan.model_copy(update={"nonce": nonce}))

    async def _fetch_weights(self, owner: Record, claim: Claim) -> None:
        holders = [] if owner.id == self._scheduler.record.id else [owner]
        await self._transfers.fetch(claim.weight_blobs, holders, Purpose.NEIGHBOURS)
        self.session.weights_arrived(claim)

    async def _fetch_checkpoint(self, holder: Record, copy: Copy) -> None:
        run = self._run
        path = f"/runs/{run.id}/checkpoints?training={run.training}&cell={copy.cell}"
        try:
            offered = Checkpoints.parse(await self._transfers.client.read(holder, path)).files
            checkpoint = next((each for each in offered if self._is_usable(each, copy)), None)
            if checkpoint is None:
                raise MissingError("it has no such checkpoint")
            with self._state.blobs.holding(checkpoint.blobs):
                await self._transfers.fetch(checkpoint.blobs, [holder], Purpose.CHECKPOINTS)
                await self._disk.run(self._training.add, checkpoint)
        except (MissingError, DamagedError):
            self.session.checkpoint_refused(holder, copy)
        else:
            self._report_checkpoints([copy.cell])

    def _is_usable(self, checkpoint: Checkpoint, advertised: Copy) -> bool:
        return (
            checkpoint.cell == advertised.cell
            and checkpoint.generation >= advertised.generation
            and checkpoint.state not in self._refused
        )

    async def _repair_checkpoints(self, is_sound: Callable[[str], bool]) -> None:
        discarded = await self._disk.run(self._training.repair, is_sound)
        for checkpoint in discarded:
            _warn_of_discard(checkpoint, "one of its files is missing or damaged")
        self._report_checkpoints(checkpoint.cell for checkpoint in discarded)

    def _report_checkpoints(self, cells: Iterable[int]) -> None:
        for cell in cells:
            newest = self._training.checkpoints.get(cell)
            self.session.checkpoint_stored(cell, newest.generation if newest else None)

    def _store_progress(self, report: Progress) -> None:
        if report.line:
            own = self._scheduler.record
            stamp = {"node": own.name, "machine": own.machine, "time": round(time.time(), 3)}
            log.append(self._training.log, report.line.model_copy(update=stamp).encode())
        if report.checkpoint:
            self._training.add(report.checkpoint)

    def _desired_state(self, worker: Worker, orders: wanted.WorkerOrders | None) -> DesiredState:
        if orders is None or not self._scheduler.pool.devices:
            return DesiredState()
        checkpoints = self._training.checkpoints
        cells = {
            cell: CellCommand(
                assignment=order.assignment,
                action=order.action,
                checkpoint=checkpoints.get(cell) if order.needs_checkpoint else None,
            )
            for cell, order in orders.cells.items()
        }
        run = self.session.run
        return DesiredState(
            job=self._job(worker),
            cells=cells,
            neighbours=orders.neighbours,
            # Whole seconds, or the state would be new at every review.
            trained_seconds=run.trained_seconds if run.ending else int(run.trained_seconds),
            ending=run.ending,
            leaving=self._scheduler.leaving or self._scheduler.paused,
        )

    def _job(self, worker: Worker) -> Job:
        plan = self._run.plan
        assert plan
        devices = self._scheduler.pool.devices
        device = devices[worker.number]
        # A CPU is listed once for each core. A small grid leaves cores over, to be shared out.
        lanes = devices.count(device)
        workers_on_device = min(lanes, plan.grid.size)
        return Job(
            run=self._run.id,
            stage=self._run.stage,
            plan=plan.blob,
            limits=self._run.limits,
            device=device,
            threads=lanes // workers_on_device,
            memory_share=1 / workers_on_device,
            largest_stack=worker.stack_cap,
            fast_paths=worker.fast_paths,
        )


def _warn_of_discard(checkpoint: Checkpoint, reason: str) -> None:
    logger.warning(
        "discarding cell %d's checkpoint of generation %d: %s",
        checkpoint.cell,
        checkpoint.generation,
        reason,
    )
