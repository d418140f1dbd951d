"""A worker process: `python -m lipnode.node.worker BLOB_FOLDER [PLUGIN...]`.

Only the daemon starts one, and it lives exactly as long as the daemon keeps its pipes open.
"""

import gc
import os
import signal
import sys
import threading
from pathlib import Path

import torch

from lipnode.node.config import plugins
from lipnode.node.errors import DamagedError
from lipnode.node.gpus import find_gpus
from lipnode.node.orders import (
    HEARTBEAT_SECONDS,
    Answer,
    Assembled,
    Hello,
    Job,
    Outdated,
    Ready,
    Resolve,
    Resolved,
    RunFailed,
    Scored,
    ScoreMixture,
    Solve,
    Solved,
    Task,
)
from lipnode.node.store.blobs import Blobs
from lipnode.node.worker import proposal
from lipnode.node.worker.channel import Channel
from lipnode.node.worker.faults import diagnose, why_nothing_was_learned
from lipnode.node.worker.heartbeat import Activity
from lipnode.node.worker.interim_score import score_mixture
from lipnode.node.worker.job_runner import JobRunner
from lipnode.node.worker.resolution import resolve
from lipnode.node.worker.unreported import UnreportedBlobs


class Worker:
    """The main loop: changes jobs when told to, answers tasks, and otherwise trains."""

    def __init__(self, blobs: Blobs, channel: Channel, activity: Activity) -> None:
        self._blobs = blobs
        self._channel = channel
        self._activity = activity
        self._runner: JobRunner | None = None

    def step(self) -> bool:
        """Do the next thing. Returns whether there was anything to do."""
        self._activity.advance()
        desired = self._channel.desired
        current_job = self._runner.job if self._runner else None
        if desired.job != current_job:
            self._change_job(desired.job)
            return True
        if not self._channel.tasks.empty():
            with self._activity.patient():
                self._channel.send(self._perform(self._channel.tasks.get()))
            return True
        return self._runner is not None and self._runner.work(desired)

    def _change_job(self, job: Job | None) -> None:
        if self._runner:
            self._runner.close()
            self._runner = None
            torch.set_num_threads(1)
        if job:
            with self._activity.patient():
                self._runner = JobRunner(job, self._blobs, self._channel, self._activity)
            self._channel.send(Ready(stage=job.stage, slots=self._runner.slots))

    def _perform(self, task: Task) -> Answer:
        if isinstance(task, Resolve):
            return Resolved(task=task.id, plan=resolve(task, self._blobs))
        if self._runner is None:
            return Outdated(task=task.id)
        resources = self._runner.resources
        if isinstance(task, Solve):
            return Solved(
                task=task.id, mixture_weights=proposal.solve(resources, self._blobs, task.cells)
            )
        if isinstance(task, ScoreMixture):
            try:
                return Scored(task=task.id, score=score_mixture(resources, self._blobs, task.cells))
            except DamagedError:  # A point on a curve is not worth the cells in memory.
                return Outdated(task=task.id)
        reason = why_nothing_was_learned(self._blobs.read(task.log))
        if reason:
            return RunFailed(task=task.id, reason=reason)
        result = proposal.assemble(resources, self._blobs, task, self._runner.job.run)
        return Assembled(task=task.id, result=result)


def _listen_then_exit(channel: Channel) -> None:
    try:
        channel.listen(sys.stdin.buffer)
    finally:
        os._exit(0)


def main() -> None:
    # systemd and Slurm signal every process of a job, and this one has checkpoints to write.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    # The moments of unused weights decay into denormals, which slow a CPU manyfold.
    torch.set_flush_denormal(True)
    gc.freeze()
    # A stray print, from a library or a user's network, must not land among the messages.
    out = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)

    blobs = UnreportedBlobs(Path(sys.argv[1]))
    channel = Channel(out, blobs)
    activity = Activity(channel.send)
    worker = Worker(blobs, channel, activity)
    threading.Thread(target=_listen_then_exit, args=(channel,), daemon=True).start()
    try:
        plugins.use(map(Path, sys.argv[2:]))
        channel.send(Hello(gpus=find_gpus()))
        threading.Thread(target=activity.beat_forever, daemon=True).start()
        while True:
            if not worker.step():
                channel.wait(HEARTBEAT_SECONDS / 2)
    except Exception as error:  # noqa: BLE001 - the daemon decides what follows any failure
        channel.send(diagnose(error, activity))
    finally:
        os._exit(1)


if __name__ == "__main__":
    main()
