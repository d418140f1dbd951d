"""One worker process, from its start to its death."""

import asyncio
import itertools
import os
import signal
import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from lipnode.node.daemon.peer_client import PeerError
from lipnode.node.orders import FROM_WORKER, Answer, DesiredState, Fault, Heartbeat, Report, Task

# Importing torch from a cold network disk can take minutes.
_START_SECONDS = 600
# How often a silent worker is looked at. A longer gap means that the daemon itself was frozen.
_WATCH_SECONDS = 1
_REAP_SECONDS = 2
# A worker raises its number of threads itself, for the networks that gain by it.
_ENVIRONMENT = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


class WorkerProcess:
    def __init__(self, cpu_only: bool = False) -> None:
        self._environment = os.environ | _ENVIRONMENT
        if cpu_only:
            # The worker then leaves the GPUs' driver alone, which may be broken or hung.
            self._environment["CUDA_VISIBLE_DEVICES"] = ""
        self._process: asyncio.subprocess.Process | None = None
        self._desired: DesiredState | None = None
        self._task_ids = itertools.count()
        self._asked: dict[int, asyncio.Future[Answer]] = {}
        self._last_beat = Heartbeat()

    async def run(
        self, paths: Sequence[Path], hang_seconds: float, hear: Callable[[Report], Awaitable[None]]
    ) -> Fault:
        """Starts the process and passes on its reports. Returns how it died."""
        process = self._process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "lipnode.node.worker", *map(str, paths)),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env=self._environment,
            limit=2**26,
            # Out of Ctrl-C's reach. A whole new session would also escape `nice`, where Linux
            # schedules by session.
            preexec_fn=os.setpgrp,
        )
        try:
            return await self._watch(process, hang_seconds, hear)
        finally:
            self._process = None
            for asked in self._asked.values():
                if not asked.done():
                    asked.set_exception(PeerError("the worker died"))
            with suppress(ProcessLookupError):
                process.kill()
            with suppress(TimeoutError):  # A process that is stuck in a driver may never be reaped.
                async with asyncio.timeout(_REAP_SECONDS):
                    await process.wait()

    def desire(self, state: DesiredState) -> None:
        if state != self._desired and self._send(state):
            self._desired = state

    async def ask(self, task: Task) -> Answer:
        task_id = next(self._task_ids)
        if not self._send(task.model_copy(update={"id": task_id})):
            raise PeerError("the worker is not running")
        self._asked[task_id] = asyncio.Future()
        try:
            return await self._asked[task_id]
        finally:
            del self._asked[task_id]

    async def _watch(
        self,
        process: asyncio.subprocess.Process,
        hang_seconds: float,
        hear: Callable[[Report], Awaitable[None]],
    ) -> Fault:
        assert process.stdout
        patience: float = _START_SECONDS
        stalled_seconds = 0.0
        while stalled_seconds < patience:
            looked_at = time.monotonic()
            line = await _next_line(process.stdout)
            stalled_seconds += min(time.monotonic() - looked_at, 2 * _WATCH_SECONDS)
            if line is None:
                continue
            if not line.endswith(b"\n"):
                if await process.wait() == -signal.SIGKILL:
                    return self._fault("memory", "it was killed, most likely for memory")
                return self._fault("crash", f"it ended with status {process.returncode}")
            report = FROM_WORKER.validate_json(line)
            if isinstance(report, Fault):
                return report
            if isinstance(report, Heartbeat):
                self._last_beat = report
            else:
                patience = hang_seconds
            if not isinstance(report, Heartbeat) or report.advanced:
                stalled_seconds = 0
            if isinstance(report, Answer):
                self._deliver(report)
            else:
                await hear(report)
        return self._fault("crash", f"it hung for {patience:.0f} s")

    def _deliver(self, answer: Answer) -> None:
        asked = self._asked.get(answer.task)
        if asked and not asked.done():
            asked.set_result(answer)

    def _fault(self, cause: Literal["memory", "crash"], message: str) -> Fault:
        """Speaks for a worker that died without a word, from what it last said it was doing."""
        beat = self._last_beat
        return Fault(cause=cause, message=message, stack=beat.stack, on_fast_path=beat.on_fast_path)

    def _send(self, message: DesiredState | Task) -> bool:
        if not self._process or not self._process.stdin or self._process.stdin.is_closing():
            return False
        self._process.stdin.write(message.model_dump_json().encode() + b"\n")
        return True


async def _next_line(stream: asyncio.StreamReader) -> bytes | None:
    """None if no whole line has come within `_WATCH_SECONDS`."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_WATCH_SECONDS):
            return await stream.readline()
    return None
