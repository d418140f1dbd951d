"""A worker process: `python -m lipnode.node.worker BLOB_FOLDER [PLUGIN...]`, started only by the daemon."""

import errno
import gc
import os
import signal
import sys
import traceback
from pathlib import Path

import torch

from lipnode.node.config import plugins
from lipnode.node.errors import DamagedError, InputError
from lipnode.node.orders import Answer, Fault, Hello, Ready, Resolve, Solve, Task
from lipnode.node.store.blobs import Blobs
from lipnode.node.worker import proposal
from lipnode.node.worker.channel import Channel
from lipnode.node.worker.job_runner import JobRunner
from lipnode.node.worker.resolution import resolve
from lipnode.node.worker.unreported import UnreportedBlobs


class Worker:
    def __init__(self, channel: Channel, blobs: Blobs) -> None:
        self._channel, self._blobs = channel, blobs
        self.shop: JobRunner | None = None

    def serve(self) -> None:
        channel = self._channel
        channel.send(
            Hello(gpus=tuple(map(torch.cuda.get_device_name, range(torch.cuda.device_count()))))
        )
        while True:
            channel.beat()
            orders = channel.orders
            if orders.job != (self.shop and self.shop.job):
                self._close_shop()
                if orders.job:
                    with channel.patient():
                        self.shop = JobRunner(orders.job, self._blobs, channel)
                    channel.send(Ready(stage=orders.job.stage, slots=self.shop.slots))
            elif not channel.tasks.empty():
                with channel.patient():
                    channel.send(self._perform(channel.tasks.get()))
            elif not (self.shop and self.shop.work(orders)):
                channel.wait()

    def _close_shop(self) -> None:
        if self.shop:
            self.shop.close()
            self.shop = None

    def _perform(self, task: Task) -> Answer:
        if isinstance(task, Resolve):
            return Answer(resolution=resolve(task, self._blobs))
        if self.shop is None:  # The run moved on while the task was in the pipe.
            return Answer()
        if isinstance(task, Solve):
            return Answer(weights=proposal.solve(self.shop.resources, self._blobs, task.cells))
        return Answer(
            result=proposal.assemble(self.shop.resources, self._blobs, task, self.shop.job.run)
        )


def diagnose(error: Exception, shop: JobRunner | None) -> Fault:
    if isinstance(error, InputError):
        return Fault(
            cause="damage" if isinstance(error, DamagedError) else "input", message=str(error)
        )
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Fault(cause="disk", message=str(error))
    # torch's CPU allocator raises a plain RuntimeError.
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(error):
        return Fault(
            cause="memory", message="it ran out of memory", stack=shop.stack_size if shop else 1
        )
    traceback.print_exception(error)
    is_fast = (
        shop is not None
        and shop.resources.recipe.accelerated
        and shop.resources.device.type == "cuda"
    )
    return Fault(cause="crash", message=f"{type(error).__name__}: {error}", on_fast_path=is_fast)


def main() -> None:
    # systemd and Slurm signal every process of a job, and this one must stay to write the last checkpoints.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    # The moments of unused weights decay into denormals, which slow a CPU manyfold.
    torch.set_flush_denormal(True)
    gc.freeze()
    blobs = UnreportedBlobs(Path(sys.argv[1]))
    channel = Channel(blobs)
    worker = Worker(channel, blobs)
    try:
        plugins.use(map(Path, sys.argv[2:]))
        worker.serve()
    except Exception as error:  # noqa: BLE001 - every failure goes to the daemon, which decides what follows
        channel.send(diagnose(error, worker.shop))
    finally:
        os._exit(1)


if __name__ == "__main__":
    main()
