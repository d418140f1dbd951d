"""A node's workers: which devices they use, and what follows when one dies."""

import asyncio
import errno
import logging
import statistics
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

from lipnode.node.daemon.chores import Chores
from lipnode.node.daemon.context import Context
from lipnode.node.daemon.links import LinkError
from lipnode.node.daemon.process import WorkerProcess
from lipnode.node.daemon.speed import Speed
from lipnode.node.devices import Gpu, choose_devices, describe_devices, may_use_gpu
from lipnode.node.errors import InputError
from lipnode.node.orders import (
    Answer,
    Fault,
    Heartbeat,
    Hello,
    Notice,
    Progress,
    Ready,
    Report,
    Task,
    Unreadable,
)
from lipnode.protocol.grid import MAX_CELLS

logger = logging.getLogger(__name__)

# Deaths in a row, with no generation trained between them, after which a worker is given up for this run.
_MOST_FAILURES = 3
_USUAL_CELLS = 12


@dataclass(eq=False)
class Worker:
    number: int
    process: WorkerProcess = field(default_factory=WorkerProcess)
    started: bool = False
    ready_for: str | None = None
    offered_slots: int = 0
    slot_cap: int = MAX_CELLS
    stack_cap: int = MAX_CELLS
    fast_paths: bool = True
    speed: Speed = field(default_factory=Speed)
    failures: int = 0
    trouble: str = ""
    # The tenure of each cell that it has.
    cells: dict[int, int] = field(default_factory=dict)


class Crew:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._chores = Chores(context.fail)
        self.workers: list[Worker] = []
        self.devices: list[str] = []
        self.devices_known = asyncio.Event()
        self.listener: Callable[[Worker, Progress | Unreadable | Fault], Awaitable[None]] | None = (
            None
        )

    def hire(self, cells: int | None) -> None:
        """Have a worker for each device that the grid can use. Before the grid is known, have enough for a usual one.

        They start together so that their imports of torch overlap, unless the first must say which GPUs there are.
        """
        options = self._context.options
        on_cpu = not may_use_gpu(options)
        wanted = min(
            cells or _USUAL_CELLS,
            len(self.devices or (choose_devices(options, ()) if on_cpu else [""])),
        )
        while len(self.workers) < wanted:
            self.workers.append(worker := Worker(len(self.workers)))
            self._chores.start(worker, partial(self._supervise, worker))
        while len(self.workers) > wanted and (cells or self.devices) and not self.workers[-1].cells:
            self._chores.cancel(self.workers.pop())

    async def dismiss(self) -> None:
        """Frees all their memory, on the GPUs too."""
        await self._chores.close()
        self.workers = []

    def slots(self, worker: Worker) -> int:
        ready = worker.ready_for == self._context.peer.record.stage
        return min(worker.offered_slots, worker.slot_cap) if ready else 0

    @property
    def trouble(self) -> str:
        return (
            self.workers[0].trouble
            if self.workers and all(worker.trouble for worker in self.workers)
            else ""
        )

    def rate(self, worker: Worker) -> float:
        """Samples a second. A worker that has not been timed is taken to be like the others."""
        now = time.monotonic()
        rates = {
            each: rate
            for each in self.workers
            if (rate := each.speed.expected(now, idle=not each.cells))
        }
        return rates.get(worker) or statistics.fmean(rates.values() or [0])

    async def ask(self, task: Task, ready: bool) -> Answer:
        for worker in self.workers:
            if self.slots(worker) if ready else worker.started:
                return await worker.process.ask(task)
        raise LinkError("no worker is running")

    async def _supervise(self, worker: Worker) -> None:
        context = self._context
        while not worker.trouble:
            fault = await worker.process.run(
                (context.blobs.folder, *context.options.plugin),
                context.options.hang_timeout,
                partial(self._hear, worker),
            )
            if fault.cause == "disk":
                raise OSError(errno.ENOSPC, fault.message)
            self._judge(worker, fault)
            worker.process, worker.started, worker.ready_for = WorkerProcess(), False, None
            if self.listener:
                await self.listener(worker, fault)
            if worker.trouble and not self.devices:
                raise InputError(f"no worker can start: {worker.trouble}")
            context.changed.set()

    def _judge(self, worker: Worker, fault: Fault) -> None:
        outcome = "restarting it"
        if fault.cause == "memory" and fault.stack > 1:
            worker.stack_cap = fault.stack // 2
            outcome = f"restarting it to train {worker.stack_cap} cells at a time"
        elif fault.cause == "crash" and fault.on_fast_path:
            worker.fast_paths = False
            outcome = "restarting it without stacks or CUDA graphs, which is slower"
        elif fault.cause == "memory" and len(worker.cells) > 1 and worker.failures:
            worker.slot_cap = len(worker.cells) // 2
            outcome = f"restarting it with {worker.slot_cap} slots"
        else:
            worker.failures += 1
        message = " ".join(fault.message.split())[:250]
        if fault.cause in ("input", "diverged"):
            worker.trouble = message
            logger.warning("standing by: %s", message)
            return
        if worker.failures >= _MOST_FAILURES:
            worker.trouble, outcome = (
                f"its worker keeps failing: {message}",
                "giving it up for this run",
            )
        logger.warning("worker %d failed: %s; %s", worker.number, message, outcome)

    async def _hear(self, worker: Worker, report: Report) -> None:
        if isinstance(report, Notice):
            logger.warning("%s", report.message)
        if isinstance(report, Notice | Heartbeat):
            return
        if isinstance(report, Hello):
            worker.started = True
            if not self.devices:
                self._note_devices(report.gpus)
        elif isinstance(report, Ready):
            worker.ready_for, worker.offered_slots = report.stage, report.slots
        elif isinstance(report, Progress | Unreadable) and self.listener:
            if isinstance(report, Progress) and report.samples_per_second:
                worker.speed.note(report.samples_per_second, time.monotonic())
                worker.failures = 0
            await self.listener(worker, report)
        self._context.changed.set()

    def _note_devices(self, gpus: tuple[Gpu, ...]) -> None:
        options = self._context.options
        self.devices = choose_devices(options, gpus)
        label = describe_devices(self.devices, gpus)
        logger.info(
            "%s on %s", "training" if gpus or options.device else "no GPU found: training", label
        )
        self._context.peer.update(devices=label[:300], lanes=len(self.devices))
        self.devices_known.set()
