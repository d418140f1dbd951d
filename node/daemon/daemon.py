"""The daemon's life: start, a review of its duties each round and whenever something changes, and goodbye."""

import asyncio
import logging
import random
import time
from contextlib import AsyncExitStack, suppress
from functools import partial

from aiohttp import web

from lipnode.node import trust
from lipnode.node.daemon import monitoring, overview
from lipnode.node.daemon.api import Api
from lipnode.node.daemon.chores import Chores
from lipnode.node.daemon.context import Context
from lipnode.node.daemon.crew import Crew
from lipnode.node.daemon.engagement import Engagement
from lipnode.node.daemon.journal import Journal
from lipnode.node.daemon.links import now
from lipnode.node.daemon.presence import Presence, listen
from lipnode.node.errors import InputError
from lipnode.node.options import NodeOptions
from lipnode.node.status import Status
from lipnode.node.store import atomic
from lipnode.protocol.runs import Run

logger = logging.getLogger(__name__)

# Of the ten seconds that a node has after a signal.
_HANDOVER_SECONDS = 7.5
_GOODBYE_SECONDS = 1
_SAVE_EVERY_SECONDS = 5
_TIDY_EVERY_SECONDS = 5
_BLOB_GRACE_SECONDS = 45
_SHORTEST_REVIEW_SECONDS = 0.02


class Daemon:
    """With `serving`, it takes up the runs that were open when this state directory was last used."""

    def __init__(self, options: NodeOptions, serving: bool) -> None:
        self._options, self._serving = options, serving
        self._engagement: Engagement | None = None
        self._open_runs = ""
        self._reviewing = asyncio.Lock()
        self._journal = Journal(self._overview)
        self._leave_by: float | None = None

    async def start(self, stack: AsyncExitStack) -> None:
        """What it opens is put on `stack`, and so closes in reverse."""
        options, key = self._options, self._options.key
        stack.enter_context(options.locked())
        tls = trust.tls_context(key, server=False) if key else None
        self.context = context = Context(options, tls)
        stack.push_async_callback(context.close)
        self._chores, self._crew = Chores(context.fail), Crew(context)
        stack.push_async_callback(self._crew.dismiss)
        stack.push_async_callback(self._disengage)
        self._recall_runs()
        if not self._serving or any(device != "cpu" for device in options.device):
            self._crew.hire(None)  # Importing torch overlaps with packing the data.

        api = Api(context, self._describe, self._forget)
        runner = web.AppRunner(
            api.application(),
            access_log=None,
            shutdown_timeout=0.2,
            keepalive_timeout=30,
            read_bufsize=2**20,
            auto_decompress=False,
        )
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        if any(device != "cpu" for device in options.device):
            await self._await_devices()
        if key and tls:
            listener = stack.enter_context(listen(options.listen))
            await web.SockSite(
                runner, listener, ssl_context=trust.tls_context(key, server=True)
            ).start()
            presence = Presence(context, self._chores, listener, trust.fingerprint(tls))
            stack.push_async_callback(presence.close)
            self._chores.start("presence", presence.keep)
        else:
            logger.info(
                "working alone; to form a cluster, run `lipnode init` and copy the key to each machine"
            )
        stack.push_async_callback(self._chores.close)
        socket = options.runtime_stem().with_suffix(".sock")
        await web.UnixSite(runner, socket).start()
        socket.chmod(
            0o660
        )  # Its folder decides who gets this far: the user alone, or a service's group.
        stack.callback(socket.unlink, missing_ok=True)
        await context.on_disk(atomic.write, options.socket_note, bytes(socket))
        if options.metrics:
            metrics = web.AppRunner(
                monitoring.metrics_application(self._describe),
                access_log=None,
                shutdown_timeout=0.2,
            )
            await metrics.setup()
            stack.push_async_callback(metrics.cleanup)
            await web.SockSite(
                metrics, stack.enter_context(listen(options.metrics, "--metrics"))
            ).start()
        context.started_at = now()
        monitoring.notify("READY=1")

    def leave(self) -> None:
        """Checkpoint, hand over and stop. Asked twice, stop at once."""
        self._leave_by = now() + (0 if self.context.leaving else _HANDOVER_SECONDS)
        self.context.leaving = True
        monitoring.notify("STOPPING=1")
        self.context.changed.set()

    async def run(self) -> None:
        context = self.context
        self._chores.start("gossip", self._gossip)
        self._chores.start("tidy", self._tidy)
        self._chores.start("watchdog", partial(monitoring.feed_watchdog, self._describe))
        try:
            while not context.failure:
                context.changed.clear()
                async with self._reviewing:
                    await self._review()
                if self._leave_by is not None and (
                    now() > self._leave_by or context.steward.is_handed_over()
                ):
                    return await self._save_runs(at_once=True)
                await asyncio.sleep(_SHORTEST_REVIEW_SECONDS)
                with suppress(TimeoutError):
                    async with asyncio.timeout(context.peer.timing.round / 2):
                        await context.changed.wait()
            raise context.failure
        finally:
            await self._say_goodbye()

    def _describe(self, run_id: str | None = None) -> Status:
        return self._journal.status(run_id)

    def _overview(self, run_id: str | None) -> Status:
        return overview.describe(self.context, self._engagement, run_id, len(self._crew.workers))

    async def _forget(self, run_id: str) -> None:
        context = self.context
        async with self._reviewing:
            if (run := context.peer.runs.get(run_id)) and run.is_open:
                raise InputError(
                    f"{run.name} is still open; end it first with `lipnode stop` or `lipnode cancel`"
                )
            if context.peer.record.run == run_id:
                await self._disengage()
                context.steward.begin(None)
            context.peer.runs.pop(run_id, None)
            await context.on_disk(context.state.remove, run_id, self._blobs_in_use())

    def _blobs_in_use(self) -> set[str]:
        return set(self.context.transfers.pinned) | (
            self._engagement.blobs_in_use if self._engagement else set()
        )

    async def _await_devices(self) -> None:
        while not self._crew.devices_known.is_set():
            if self.context.failure:
                raise self.context.failure
            await self.context.changed.wait()
            self.context.changed.clear()

    def _recall_runs(self) -> None:
        state, resumed = self.context.state, []
        if self._serving:
            with suppress(FileNotFoundError):
                resumed = (state.root / "open").read_text().split()
        runs = (store.stored.run for store in state.runs.values())
        self.context.peer.learn(run for run in runs if not run.is_open or run.id in resumed)

    async def _gossip(self) -> None:
        context = self.context
        while True:
            targets = context.peer.tick(now())
            rivals = self._engagement.duties.rivals if self._engagement else ()
            for record in (
                *targets,
                *(record for record in context.peer.live() if record.id in rivals),
            ):
                self._chores.start(("gossip", record.id), partial(context.links.call, record))
            for event in self._journal.observe(time.time()):
                if event["kind"] in ("join", "leave", "death"):
                    logger.info("%s", event["text"])
            await asyncio.sleep(context.peer.timing.round)

    async def _review(self) -> None:
        context = self.context
        await self._save_runs()
        run = context.peer.run if context.leaving else context.steward.follow()
        engagement = self._engagement
        if run and not context.leaving and (engagement is None or engagement.stage != run.stage):
            await self._disengage()
            if engagement and (engagement.run_id != run.id or self._crew.trouble):
                await self._crew.dismiss()
            context.steward.begin(run)
            self._engagement = Engagement(
                context, self._crew, await context.on_disk(context.state.store, run), run
            )
            await self._engagement.open()
        if self._engagement:
            await self._engagement.step()
        elif self._serving:
            context.peer.update(trouble="paused" if context.paused else "")
            await self._crew.dismiss()

    async def _disengage(self) -> None:
        if self._engagement:
            engagement, self._engagement = self._engagement, None
            await engagement.close()

    async def _save_runs(self, at_once: bool = False) -> None:
        """Training time alone is saved only every few seconds."""
        context = self.context
        for run_id in list(context.peer.runs):
            store = context.state.runs.get(run_id)
            stored = store.stored.run if store else None
            if stored and stored is not context.peer.runs[run_id]:
                context.peer.learn([stored])
            run = context.peer.runs[run_id]
            if (stored or run.is_open) and _differs(
                run, stored, 0 if at_once else _SAVE_EVERY_SECONDS
            ):
                await context.on_disk(context.state.store, run)
        open_runs = "".join(
            f"{run_id}\n" for run_id, run in context.peer.runs.items() if run.is_open
        )
        if open_runs != self._open_runs:
            await context.on_disk(atomic.write, context.state.root / "open", open_runs.encode())
            self._open_runs = open_runs

    async def _tidy(self) -> None:
        context = self.context
        while True:
            await asyncio.sleep(_TIDY_EVERY_SECONDS)
            if self._engagement:
                await self._engagement.audit()
            in_use = self._blobs_in_use()
            open_runs = [run_id for run_id, run in context.peer.runs.items() if run.is_open]
            await context.on_disk(
                context.state.collect,
                in_use,
                open_runs,
                self._options.disk_cap,
                _BLOB_GRACE_SECONDS,
            )

    async def _say_goodbye(self) -> None:
        context = self.context
        context.peer.update(left=True, claims=(), slots=0)
        live = context.peer.live()
        with suppress(TimeoutError):
            async with asyncio.timeout(_GOODBYE_SECONDS):
                await asyncio.gather(
                    *map(context.links.call, random.sample(live, min(len(live), 8)))
                )


def _differs(run: Run, stored: Run | None, seconds: float) -> bool:
    if run == stored:
        return False
    if (
        stored is None
        or run.trained_seconds > stored.trained_seconds + seconds
        or run.ending != stored.ending
    ):
        return True
    return run.model_copy(update={"trained_seconds": stored.trained_seconds}) != stored
