"""Scores and proposes a run's mixture, and takes on one that another node proposed."""

import asyncio
import logging
from collections.abc import Iterable

from lipnode.node.daemon.cluster_queries import ClusterQueries, HeldCheckpoint
from lipnode.node.daemon.peer_client import PeerError
from lipnode.node.daemon.process import WorkerProcess
from lipnode.node.daemon.tasks import DiskThread, settle_all
from lipnode.node.daemon.transfers import Purpose, Transfers
from lipnode.node.orders import Assemble, Assembled, RunFailed, Scored, ScoreMixture, Solve, Solved
from lipnode.node.store import log
from lipnode.node.store.log_line import MixtureScore
from lipnode.node.store.state import RunStore
from lipnode.protocol.records import Claim, Result
from lipnode.protocol.runs import Run
from lipnode.protocol.session import Session

logger = logging.getLogger(__name__)


class RunResults:
    def __init__(
        self,
        session: Session,
        run: Run,
        store: RunStore,
        transfers: Transfers,
        queries: ClusterQueries,
        disk: DiskThread,
    ) -> None:
        self._session = session
        self._run = run
        self._store = store
        self._transfers = transfers
        self._blobs = transfers.blobs
        self._queries = queries
        self._disk = disk

    async def stored(self) -> Result | None:
        """This stage's result, if it is whole on this disk."""
        result = self._store.stored.results.get(self._run.stage)
        is_sound = map(self._blobs.is_sound, result.blobs if result else ())
        return result if await asyncio.to_thread(all, is_sound) else None

    async def accept(self, result: Result) -> None:
        """Fetches and stores a result, and only then has it advertised."""
        holders = self._transfers.client.live_peers(prefer=lambda node: node.result == result)
        with self._blobs.holding(result.blobs):
            await self._transfers.fetch(result.blobs, holders, Purpose.RESULT)
            await self._disk.run(self._save, result)
        self._session.result_stored(result)

    async def propose(self, worker: WorkerProcess, claims: Iterable[Claim]) -> None:
        """Builds the mixture from checkpoints that are at least as far on as the claims."""
        # A node that has moved on to another run may still store a result, and then that stands.
        for stored in await self._queries.runs():
            if self._run.stage in stored.results:
                return await self.accept(stored.results[self._run.stage])
        held = await self._queries.checkpoints(self._run)
        reached = {cell: each.checkpoint.generation for cell, each in held.items()}
        if not held or any(reached.get(claim.cell, -1) < claim.generation for claim in claims):
            raise PeerError("a finished cell's owner did not answer")
        with self._blobs.holding(blob for each in held.values() for blob in each.checkpoint.blobs):
            await self._build(worker, list(held.values()))

    async def score_so_far(self, worker: WorkerProcess) -> MixtureScore | None:
        """The score of the cells' latest checkpoints together, if every cell has one in reach."""
        assert self._run.plan
        held = list((await self._queries.checkpoints(self._run)).values())
        if len(held) < self._run.plan.grid.size:
            return None
        profiles = [(each.checkpoint.snapshots[-1].profile, each.holder) for each in held]
        with self._blobs.holding(blob for blob, _ in profiles):
            await settle_all(self._fetch([blob], holder) for blob, holder in profiles)
            answer = await worker.ask(ScoreMixture(cells=tuple(each.checkpoint for each in held)))
        return answer.score if isinstance(answer, Scored) else None

    async def _build(self, worker: WorkerProcess, held: list[HeldCheckpoint]) -> None:
        cells = tuple(each.checkpoint for each in held)
        await settle_all(map(self._fetch_profiles, held))
        solved = await worker.ask(Solve(cells=cells))
        if not isinstance(solved, Solved):
            return
        await settle_all(self._fetch_generators(each, solved) for each in held)
        lines = await self._disk.run(self._blobs.put, [await self._queries.log(self._run)])
        with self._blobs.holding([lines]):
            answer = await worker.ask(
                Assemble(cells=cells, mixture_weights=solved.mixture_weights, log=lines)
            )
            if isinstance(answer, RunFailed):
                self._session.fail("diverged", answer.reason)
            elif isinstance(answer, Assembled):
                counts = (len(solved.mixture_weights), answer.result.cells)
                logger.info("proposing a mixture of %d generators from %d cells", *counts)
                await self.accept(answer.result)

    async def _fetch_profiles(self, held: HeldCheckpoint) -> None:
        profiles = [snapshot.profile for snapshot in held.checkpoint.snapshots]
        await self._fetch([held.checkpoint.preview, *profiles], held.holder)

    async def _fetch_generators(self, held: HeldCheckpoint, solved: Solved) -> None:
        generators = [snapshot.generator for snapshot in held.checkpoint.snapshots]
        await self._fetch(
            [blob for blob in generators if blob in solved.mixture_weights], held.holder
        )

    async def _fetch(self, blobs: list[str], holder: str) -> None:
        holders = self._transfers.client.live_peers(prefer=lambda node: node.id == holder)
        await self._transfers.fetch(blobs, holders, Purpose.PROPOSAL)

    def _save(self, result: Result) -> None:
        assert self._run.plan
        for blob in result.blobs:
            self._blobs.verified(blob)
        self._store.save(self._run, result)
        # Other nodes' lines are kept here too, to outlast those nodes if the run is extended.
        path = self._store.training(self._run.plan).log
        known = log.index(log.read(path))
        lines = log.index(self._blobs.read(result.log))
        log.append(path, b"".join(line for key, line in lines.items() if key not in known))
