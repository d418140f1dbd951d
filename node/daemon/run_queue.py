"""The runs that a node knows of: admits and ends them, and keeps the disk abreast of the gossip."""

import asyncio
from contextlib import suppress
from typing import Literal

from lipnode.node.daemon.cluster_queries import ClusterQueries
from lipnode.node.daemon.peer_client import now
from lipnode.node.daemon.tasks import DiskThread
from lipnode.node.errors import InputError
from lipnode.node.store import atomic
from lipnode.node.store.formats import Request, Submission
from lipnode.node.store.state import REQUEST, StateDir
from lipnode.protocol import gossip
from lipnode.protocol.peer import Peer
from lipnode.protocol.runs import Run, admit

# The most training time that a crash may leave uncounted.
_SAVE_EVERY_SECONDS = 5
_MOST_OPEN = gossip.MAX_RUNS - 1


class RunQueue:
    def __init__(
        self, peer: Peer, state: StateDir, disk: DiskThread, queries: ClusterQueries
    ) -> None:
        # The ids of the runs that commands have handed to this process.
        self.submitted: set[str] = set()
        self._peer = peer
        self._state = state
        self._disk = disk
        self._queries = queries
        self._admitting = asyncio.Lock()
        self._open_list = state.root / "open"
        self._listed_open: list[str] = []
        self._listening_since = now()

    @property
    def open_ids(self) -> list[str]:
        return [run_id for run_id, run in self._peer.runs.items() if run.is_open]

    def recall(self, with_open: bool) -> None:
        """Learns the stored runs that have ended and, if asked, those that were last open."""
        resumed = []
        if with_open:
            with suppress(FileNotFoundError):
                resumed = self._open_list.read_text().split()
        runs = (store.stored.run for store in self._state.runs.values())
        self._peer.learn(run for run in runs if not run.is_open or run.id in resumed)

    def began_listening(self) -> None:
        self._listening_since = now()

    async def heard_from_cluster(self) -> None:
        """Waits a moment for peers, or a new node would take itself for the whole cluster."""
        peer = self._peer
        while not peer.live() and now() < self._listening_since + peer.timing.settle:
            await asyncio.sleep(0.05)

    async def submit(self, submission: Submission) -> Run:
        """Returns the run that a submission means and, unless it is dry, queues that run."""
        blobs = self._state.blobs
        text = await asyncio.to_thread(blobs.read, submission.request)
        request = Request.parse(text)
        asked = Run(
            request=submission.request,
            name=request.config.name,
            limits=submission.limits,
            min_nodes=submission.min_nodes,
        )
        files = [submission.request, request.data.blob, *(each.blob for each in request.ancestors)]
        with blobs.holding(files):
            await self.heard_from_cluster()
            async with self._admitting:
                known = [stored.run for stored in await self._queries.runs()]
                run = admit(asked, submission.again, [*known, *self._peer.runs.values()])
                if not submission.dry:
                    await self._enqueue(run, text)
                    blobs.shorten_leases(files)
        return run

    async def end(self, run_id: str, how: Literal["stop", "cancelled"]) -> None:
        run = self._peer.runs.get(run_id)
        if run is None or not run.is_open:
            raise InputError("that run is not open; `lipnode status` lists those that are")
        if how == "stop" and not run.started:
            raise InputError(
                f"{run.name} has not trained a generation yet; "
                "wait, or abandon it with `lipnode cancel`"
            )
        self._peer.learn([run.model_copy(update={how: True})])
        await self._disk.run(self._state.store, self._peer.runs[run_id])

    async def save(self, at_once: bool = False) -> None:
        """Stores the runs that have changed. Training time alone waits a few seconds."""
        for run_id in list(self._peer.runs):
            store = self._state.runs.get(run_id)
            stored = store.stored.run if store else None
            if stored and stored is not self._peer.runs[run_id]:
                self._peer.learn([stored])
            run = self._peer.runs[run_id]
            is_due = run.is_open if stored is None else _differs(run, stored, at_once)
            if is_due:
                await self._disk.run(self._state.store, run)
        open_ids = self.open_ids
        if open_ids != self._listed_open:
            text = "".join(f"{run_id}\n" for run_id in open_ids)
            await self._disk.run(atomic.write, self._open_list, text.encode())
            self._listed_open = open_ids

    async def _enqueue(self, run: Run, request: bytes) -> None:
        if len(self.open_ids) >= _MOST_OPEN:
            raise InputError(f"{_MOST_OPEN} runs are queued already; cancel some")
        store = await self._disk.run(self._state.store, run)
        await self._disk.run(store.keep, REQUEST, request)
        self._peer.learn([run])
        self.submitted.add(run.id)


def _differs(run: Run, stored: Run, at_once: bool) -> bool:
    if run == stored:
        return False
    if at_once or run.trained_seconds > stored.trained_seconds + _SAVE_EVERY_SECONDS:
        return True
    if (run.ending, run.is_open) != (stored.ending, stored.is_open):
        return True
    return run.model_copy(update={"trained_seconds": stored.trained_seconds}) != stored
