"""Keeps a process running for each of the scheduler's workers, and tells it what they report."""

import errno
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from lipnode.node.daemon.peer_client import PeerError, now
from lipnode.node.daemon.process import WorkerProcess
from lipnode.node.daemon.tasks import KeyedTasks, Wakeup
from lipnode.node.devices import choose_devices, describe_devices
from lipnode.node.errors import InputError
from lipnode.node.options import NodeOptions
from lipnode.node.orders import Heartbeat, Hello, Notice, Progress, Ready, Report, Unreadable
from lipnode.protocol.records import as_label
from lipnode.protocol.scheduler import Scheduler
from lipnode.protocol.workers import Death, Worker

logger = logging.getLogger(__name__)


class WorkerSupervisor:
    def __init__(
        self,
        scheduler: Scheduler,
        options: NodeOptions,
        blob_folder: Path,
        wakeup: Wakeup,
        hear_of_cell: Callable[[Worker, Progress | Unreadable], Awaitable[None]],
    ) -> None:
        self._scheduler = scheduler
        self._options = options
        self._arguments = (blob_folder, *options.plugin)
        self._wakeup = wakeup
        self._hear_of_cell = hear_of_cell
        self._tasks = KeyedTasks(wakeup)
        self._processes: dict[Worker, WorkerProcess] = {}

    @property
    def running(self) -> int:
        """How many processes there are, counting those that are being stopped."""
        return len(self._tasks)

    def match_pool(self) -> None:
        """Starts and stops processes until the usable workers have one each."""
        wanted = self._scheduler.pool.usable()
        for worker in self._processes.keys() - set(wanted):
            self._tasks.cancel(worker)
        for worker in wanted:
            self._tasks.start(worker, partial(self._run, worker))

    def process(self, worker: Worker) -> WorkerProcess:
        if worker not in self._processes:
            raise PeerError("the worker is not running")
        return self._processes[worker]

    def has_process(self, worker: Worker) -> bool:
        return worker in self._processes

    async def close(self) -> None:
        await self._tasks.close()

    async def _run(self, worker: Worker) -> None:
        cpu_only = self._options.device == ("cpu",)
        process = self._processes[worker] = WorkerProcess(cpu_only)
        try:
            hear = partial(self._hear, worker)
            fault = await process.run(self._arguments, self._options.hang_timeout, hear)
        finally:
            del self._processes[worker]
        if fault.cause == "disk":
            raise OSError(errno.ENOSPC, fault.message)
        death = Death(fault.cause, fault.message, fault.stack, fault.on_fast_path)
        outcome = self._scheduler.worker_died(worker, death)
        logger.warning("worker %d failed: %s; %s", worker.number, as_label(fault.message), outcome)
        if worker.standby and not self._scheduler.pool.devices:
            raise InputError(f"no worker can start: {worker.standby.message}")

    async def _hear(self, worker: Worker, report: Report) -> None:
        scheduler = self._scheduler
        match report:
            case Heartbeat():
                scheduler.worker_beat(worker, report.training, now())
                return
            case Notice():
                logger.warning("%s", report.message)
            case Hello():
                if not scheduler.pool.devices:
                    self._choose_devices(report)
                scheduler.worker_started(worker)
            case Ready():
                scheduler.worker_ready(worker, report.stage, report.slots)
            case Progress() | Unreadable():
                if isinstance(report, Progress) and report.samples_per_second:
                    scheduler.worker_timed(worker, report.samples_per_second)
                await self._hear_of_cell(worker, report)
        self._wakeup.wake()

    def _choose_devices(self, hello: Hello) -> None:
        devices = choose_devices(self._options, hello.gpus)
        in_words = describe_devices(devices, hello.gpus)
        is_as_asked = hello.gpus or self._options.device
        logger.info("%straining on %s", "" if is_as_asked else "no GPU found: ", in_words)
        self._scheduler.devices_found(devices, in_words)
