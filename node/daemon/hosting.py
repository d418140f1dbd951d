"""Runs a daemon on a thread, so that the command that started it is a client like any other."""

import asyncio
import errno
import threading
from concurrent.futures import Future
from contextlib import AsyncExitStack, suppress
from typing import Self

import uvloop

from lipnode.node.daemon.daemon import Daemon
from lipnode.node.errors import NodeError
from lipnode.node.options import NodeOptions


class Host:
    """Starts a daemon on entry, and on exit has it hand over its cells and stop."""

    def __init__(self, options: NodeOptions, serving: bool) -> None:
        self._options = options
        self._daemon = Daemon(options, serving)
        self._loop: Future[asyncio.AbstractEventLoop] = Future()
        self._ended: Future[None] = Future()
        self._thread = threading.Thread(target=self._run, name="daemon", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        self._loop.result()
        return self

    def __exit__(self, *error: object) -> None:
        # A second Ctrl-C cuts the handover short.
        while True:
            with suppress(KeyboardInterrupt):
                with suppress(RuntimeError):  # The loop has closed already.
                    self._loop.result().call_soon_threadsafe(self._daemon.leave)
                self._ended.exception()
                break
        self._ended.result()

    def _run(self) -> None:
        try:
            uvloop.run(self._live())
            self._ended.set_result(None)
        except Exception as error:  # noqa: BLE001 - raised again on the command's thread
            failure = error
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                failure = NodeError(
                    f"the disk that holds {self._options.state_dir} is full. Every stored file "
                    "is whole: free some space and repeat the command to resume"
                )
            (self._ended if self._loop.done() else self._loop).set_exception(failure)

    async def _live(self) -> None:
        async with AsyncExitStack() as stack:
            await self._daemon.start(stack)
            self._loop.set_result(asyncio.get_running_loop())
            await self._daemon.run()
