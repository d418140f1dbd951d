"""One worker process, from its start to its death."""

import asyncio
import os
import signal
import sys
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from lipnode.node.daemon.links import LinkError
from lipnode.node.orders import FROM_WORKER, Answer, DesiredState, Fault, Heartbeat, Report, Task

# Importing torch from a cold network disk can take minutes.
_START_SECONDS = 600
# One worker for each core beats many threads on matrices this small.
_ENVIRONMENT = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


class WorkerProcess:
    def __init__(self) -> None:
        self._process: asyncio.subprocess.Process | None = None
        self._orders: DesiredState | None = None
        self._asked: deque[asyncio.Future[Answer]] = deque()

    async def run(
        self, paths: Sequence[Path], hang_seconds: float, hear: Callable[[Report], Awaitable[None]]
    ) -> Fault:
        """Returns how it died."""
        process = self._process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "lipnode.node.worker", *map(str, paths)),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env=os.environ | _ENVIRONMENT,
            limit=2**26,
            # Out of Ctrl-C's reach. A whole new session would also escape `nice`, where Linux schedules by session.
            preexec_fn=os.setpgrp,
        )
        assert process.stdout
        last = Heartbeat()
        advanced_at = time.monotonic()

        def died(cause: Literal["memory", "crash"], message: str) -> Fault:
            return Fault(
                cause=cause, message=message, stack=last.stack, on_fast_path=last.on_fast_path
            )

        try:
            patience: float = _START_SECONDS
            while (line := await _line(process.stdout, patience)).endswith(b"\n"):
                patience, report = hang_seconds, FROM_WORKER.validate_json(line)
                if isinstance(report, Fault):
                    return report
                if isinstance(report, Heartbeat):
                    last = report
                if not isinstance(report, Heartbeat) or report.advanced:
                    advanced_at = time.monotonic()
                elif time.monotonic() - advanced_at > hang_seconds:
                    raise TimeoutError
                if not isinstance(report, Answer):
                    await hear(report)
                elif not (asked := self._asked.popleft()).done():
                    asked.set_result(report)
            if await process.wait() == -signal.SIGKILL:
                return died("memory", "it was killed, most likely for memory")
            return died("crash", f"it ended with status {process.returncode}")
        except TimeoutError:
            return died("crash", f"it hung for {patience:.0f} s")
        finally:
            self._process = None
            for asked in self._asked:
                if not asked.done():
                    asked.set_exception(LinkError("the worker died"))
            with suppress(ProcessLookupError):
                process.kill()
            with suppress(TimeoutError):  # A process that is stuck in a driver may never be reaped.
                async with asyncio.timeout(2):
                    await process.wait()

    def order(self, orders: DesiredState) -> None:
        if orders != self._orders and self._send(orders):
            self._orders = orders

    async def ask(self, task: Task) -> Answer:
        if not self._send(task):
            raise LinkError("the worker is not running")
        asked = asyncio.Future[Answer]()
        self._asked.append(asked)
        return await asked

    def _send(self, message: DesiredState | Task) -> bool:
        if not self._process or not self._process.stdin or self._process.stdin.is_closing():
            return False
        self._process.stdin.write(message.model_dump_json().encode() + b"\n")
        return True


async def _line(stream: asyncio.StreamReader, seconds: float) -> bytes:
    async with asyncio.timeout(seconds):
        return await stream.readline()
