"""Puts a node's parts together, and has the scheduler review them until it is time to leave."""

import asyncio
import logging
import random
import secrets
import socket
import ssl
import time
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path

from aiohttp import web

from lipnode.node import trust
from lipnode.node.cgroups import usable_cores
from lipnode.node.daemon import monitoring, overview
from lipnode.node.daemon.api import Api
from lipnode.node.daemon.cluster_queries import ClusterQueries
from lipnode.node.daemon.journal import Journal
from lipnode.node.daemon.peer_client import PeerClient, now
from lipnode.node.daemon.presence import Presence, listen
from lipnode.node.daemon.run_queue import RunQueue
from lipnode.node.daemon.session_driver import SessionDriver
from lipnode.node.daemon.supervisor import WorkerSupervisor
from lipnode.node.daemon.tasks import DiskThread, KeyedTasks, Wakeup
from lipnode.node.daemon.transfers import Transfers
from lipnode.node.devices import choose_devices, may_use_gpu
from lipnode.node.errors import InputError
from lipnode.node.options import NodeOptions
from lipnode.node.orders import Progress, Unreadable
from lipnode.node.status import Status
from lipnode.node.store import atomic
from lipnode.node.store.state import StateDir
from lipnode.protocol.peer import Peer
from lipnode.protocol.records import Record
from lipnode.protocol.runs import short_hash
from lipnode.protocol.scheduler import Capacity, Scheduler
from lipnode.protocol.timing import Timing
from lipnode.protocol.workers import Worker

logger = logging.getLogger(__name__)

# Of the ten seconds that a node has after a signal.
_HANDOVER_SECONDS = 7.5
_GOODBYE_SECONDS = 1
_MOST_GOODBYES = 8
_TIDY_EVERY_SECONDS = 5
_SHORTEST_REST_SECONDS = 0.02
_REST_PER_REVIEW = 9


def new_peer(options: NodeOptions) -> Peer:
    """A new member of the cluster, for this machine."""
    record = Record(
        id=secrets.token_hex(6),
        machine=short_hash(socket.gethostname(), options.state_dir.resolve()),
        name=options.name,
        lanes=options.workers or usable_cores(),
    )
    # Without a key there is nobody to wait for.
    timing = Timing(minority_wait=options.minority_wait) if options.key else Timing(settle=0)
    return Peer(record, timing, random.Random(), now())


class Daemon:
    """With `serving`, it takes up the runs that were open when its state was last used."""

    def __init__(self, options: NodeOptions, serving: bool) -> None:
        self._options = options
        self._serving = serving
        self._wakeup = Wakeup()
        self._tasks = KeyedTasks(self._wakeup)
        self._journal = Journal(self._overview)
        self._driver: SessionDriver | None = None
        self._reviewing = asyncio.Lock()
        self._leave_by: float | None = None

    async def start(self, stack: AsyncExitStack) -> None:
        """Opens the state directory and the sockets. They are put on `stack` to be closed."""
        options = self._options
        key = options.key
        stack.enter_context(options.locked())
        tls = trust.tls_context(key, server=False) if key else None
        self._assemble(stack, tls)
        self._queue.recall(with_open=self._serving)
        await self._start_workers()
        api = Api(
            self, self._peer, self._state, self._disk, self._transfers, self._queries, self._queue
        )
        runner = await _set_up(stack, api.application())
        if key and tls:
            await self._open_port(stack, runner, key, tls)
        else:
            logger.info(
                "working alone; to form a cluster, run `lipnode init` and copy the key to each "
                "machine"
            )
        stack.push_async_callback(self._tasks.close)
        await self._open_socket(stack, runner)
        if options.metrics:
            metrics = await _set_up(stack, monitoring.metrics_application(self.describe))
            listener = stack.enter_context(listen(options.metrics, "--metrics"))
            await web.SockSite(metrics, listener).start()
        self._queue.began_listening()
        monitoring.notify("READY=1")

    async def run(self) -> None:
        self._tasks.start("gossip", self._gossip)
        self._tasks.start("tidy", self._tidy)
        self._tasks.start("watchdog", partial(monitoring.feed_watchdog, self.describe))
        try:
            while True:
                started = time.thread_time()
                async with self._reviewing:
                    await self._review()
                if self._may_leave():
                    return await self._queue.save(at_once=True)
                # A review of a large grid takes long, and must leave the core to the workers.
                rest = _REST_PER_REVIEW * (time.thread_time() - started)
                await asyncio.sleep(min(max(rest, _SHORTEST_REST_SECONDS), self._peer.timing.round))
                await self._wakeup.wait(self._peer.timing.round / 2)
        finally:
            await self._say_goodbye()

    def leave(self) -> None:
        """Checkpoints, hands over and stops. Asked twice, it stops at once."""
        self._leave_by = now() + (0 if self._scheduler.leaving else _HANDOVER_SECONDS)
        self._scheduler.leaving = True
        monitoring.notify("STOPPING=1")
        self.wake()

    def wake(self) -> None:
        self._wakeup.wake()

    def set_paused(self, paused: bool) -> None:
        self._scheduler.paused = paused

    def describe(self, run_id: str | None = None) -> Status:
        return self._journal.status(run_id)

    async def forget(self, run_id: str) -> None:
        """Deletes a run that has ended from this node."""
        async with self._reviewing:
            run = self._peer.runs.get(run_id)
            if run and run.is_open:
                raise InputError(
                    f"{run.name} is still open; "
                    "end it first with `lipnode stop` or `lipnode cancel`"
                )
            if self._driver and self._driver.session.run_id == run_id:
                await self._close_driver()
            self._scheduler.forget(run_id)
            await self._disk.run(self._state.remove, run_id, self._blobs_in_use())

    def _assemble(self, stack: AsyncExitStack, tls: ssl.SSLContext | None) -> None:
        options = self._options
        self._state = StateDir(options.state_dir)
        self._peer = new_peer(options)
        # On a CPU, workers start together, so that their imports of torch overlap.
        presumed_devices = 1 if may_use_gpu(options) else len(choose_devices(options, ()))
        self._scheduler = Scheduler(self._peer, Capacity(presumed_devices, options.slots))
        self._disk = DiskThread()
        stack.callback(self._disk.close)
        self._client = PeerClient(self._peer, tls)
        stack.push_async_callback(self._client.close)
        self._transfers = Transfers(self._client, self._state.blobs)
        stack.push_async_callback(self._transfers.close)
        self._queries = ClusterQueries(self._peer, self._client, self._state)
        self._queue = RunQueue(self._peer, self._state, self._disk, self._queries)
        self._workers = WorkerSupervisor(
            self._scheduler, options, self._state.blobs.folder, self._wakeup, self._hear_of_cell
        )
        stack.push_async_callback(self._workers.close)
        stack.push_async_callback(self._close_driver)

    async def _start_workers(self) -> None:
        """Has a command's workers load while it packs the data, and checks any GPU named."""
        scheduler = self._scheduler
        names_gpu = any(device != "cpu" for device in self._options.device)
        scheduler.starts_workers_early = not self._serving
        if names_gpu or not self._serving:
            scheduler.pool.resize(None)
        self._workers.match_pool()
        while names_gpu and not scheduler.pool.devices:
            await self._wakeup.wait(1)
            self._workers.match_pool()

    async def _open_port(
        self, stack: AsyncExitStack, runner: web.AppRunner, key: Path, tls: ssl.SSLContext
    ) -> None:
        listener = stack.enter_context(listen(self._options.listen))
        server_tls = trust.tls_context(key, server=True)
        await web.SockSite(runner, listener, ssl_context=server_tls).start()
        presence = Presence(
            self._options,
            self._peer,
            self._client,
            self._tasks,
            listener,
            trust.fingerprint(tls),
            self._scheduler.addresses_changed,
        )
        stack.push_async_callback(presence.close)
        self._tasks.start("presence", presence.keep)

    async def _open_socket(self, stack: AsyncExitStack, runner: web.AppRunner) -> None:
        path = self._options.runtime_stem().with_suffix(".sock")
        await web.UnixSite(runner, path).start()
        # Its folder decides who gets this far: the user alone, or a service's group.
        path.chmod(0o660)
        stack.callback(path.unlink, missing_ok=True)
        await self._disk.run(atomic.write, self._options.socket_note, bytes(path))

    async def _review(self) -> None:
        scheduler = self._scheduler
        await self._queue.save()
        commands = scheduler.review()
        self._workers.match_pool()
        session = scheduler.session
        if self._driver and self._driver.session is session:
            self._driver.carry_out(commands)
        elif session:
            await self._close_driver()
            await self._disk.run(self._state.store, session.run)
            self._driver = SessionDriver(
                scheduler,
                self._workers,
                self._state,
                self._disk,
                self._transfers,
                self._queries,
                self._wakeup,
            )
            self.wake()

    async def _close_driver(self) -> None:
        driver, self._driver = self._driver, None
        if driver:
            await driver.close()

    async def _hear_of_cell(self, worker: Worker, report: Progress | Unreadable) -> None:
        if self._driver:
            await self._driver.hear(worker, report)

    def _may_leave(self) -> bool:
        if self._leave_by is None:
            return False
        return now() > self._leave_by or self._scheduler.is_handed_over()

    async def _gossip(self) -> None:
        peer = self._peer
        while True:
            targets = peer.tick(now())
            targets += [node for node in peer.live() if node.id in self._scheduler.rivals]
            for node in targets:
                self._tasks.start(("gossip", node.id), partial(self._client.call, node))
            for event in self._journal.observe(time.time()):
                if event["kind"] in ("join", "leave", "death"):
                    logger.info("%s", event["text"])
            await asyncio.sleep(peer.timing.round)

    async def _tidy(self) -> None:
        while True:
            due = now() + _TIDY_EVERY_SECONDS
            await asyncio.sleep(_TIDY_EVERY_SECONDS)
            if now() > due + _TIDY_EVERY_SECONDS:
                continue  # It was frozen, and has yet to read the reports that name new blobs.
            if self._driver:
                await self._driver.audit()
            cap = self._options.disk_cap
            await self._disk.run(
                self._state.collect, self._blobs_in_use(), self._queue.open_ids, cap
            )

    def _blobs_in_use(self) -> set[str]:
        return self._state.blobs.held | (self._driver.blobs_in_use if self._driver else set())

    def _overview(self, run_id: str | None) -> Status:
        driver = self._driver
        is_driving = driver is not None and driver.session is self._scheduler.session
        activity = overview.Activity(
            plan=driver.inputs.plan if driver and is_driving else None,
            waiting=self._scheduler.waiting,
            workers=self._workers.running,
            submitted=self._queue.submitted,
            bytes_fetched=self._transfers.bytes_fetched,
        )
        return overview.describe(self._peer, self._state, activity, run_id)

    async def _say_goodbye(self) -> None:
        self._scheduler.say_goodbye()
        told = self._client.live_peers()[:_MOST_GOODBYES]
        with suppress(TimeoutError):
            async with asyncio.timeout(_GOODBYE_SECONDS):
                await asyncio.gather(*map(self._client.call, told))


async def _set_up(stack: AsyncExitStack, application: web.Application) -> web.AppRunner:
    runner = web.AppRunner(
        application,
        access_log=None,
        shutdown_timeout=0.2,
        keepalive_timeout=30,
        read_bufsize=2**20,
        auto_decompress=False,
    )
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    return runner
