"""Questions that are put to every reachable node. One that does not answer is left out."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar

from lipnode.node.daemon.peer_client import PeerClient, PeerError
from lipnode.node.errors import DamagedError
from lipnode.node.store import log
from lipnode.node.store.formats import Checkpoint, Checkpoints, RunList, StoredRun
from lipnode.node.store.state import StateDir, TrainingStore
from lipnode.protocol.peer import Peer
from lipnode.protocol.records import Record
from lipnode.protocol.runs import Run

T = TypeVar("T")

_MOST_AT_ONCE = 32


class HeldCheckpoint(NamedTuple):
    checkpoint: Checkpoint
    # The id of a node that stores it.
    holder: str


class ClusterQueries:
    def __init__(self, peer: Peer, client: PeerClient, state: StateDir) -> None:
        self._peer = peer
        self._client = client
        self._state = state

    def own_runs(self) -> list[StoredRun]:
        """The runs that this node stores, with only the results that are whole on its disk."""
        runs = []
        for run_id, store in self._state.runs.items():
            stored = store.stored
            run = stored.run.merged(self._peer.runs.get(run_id, stored.run))
            results = {
                stage: result
                for stage, result in stored.results.items()
                if self._state.blobs.has_all(result.blobs)
            }
            runs.append(StoredRun(run=run, results=results))
        return runs

    async def runs(self) -> list[StoredRun]:
        """Every run that a reachable node stores, oldest first, with each stage's best result."""
        answers = await self._ask_all("/runs", RunList.parse)
        theirs = [stored for answer in answers.values() for stored in answer.runs]
        merged: dict[str, StoredRun] = {}
        for stored in (*self.own_runs(), *theirs):
            known = merged.get(stored.run.id, stored)
            results = dict(known.results)
            for stage, result in stored.results.items():
                if stage not in results or result.rank < results[stage].rank:
                    results[stage] = result
            merged[stored.run.id] = StoredRun(run=known.run.merged(stored.run), results=results)
        return sorted(merged.values(), key=lambda stored: stored.run.clock)

    async def find(self, run_id: str) -> Run | None:
        if run_id in self._peer.runs:
            return self._peer.runs[run_id]
        return next((each.run for each in await self.runs() if each.run.id == run_id), None)

    async def checkpoints(self, run: Run) -> dict[int, HeldCheckpoint]:
        """The furthest checkpoint of each cell in a run's training.

        Between equals the owner's wins, since it is the final one.
        """
        path = f"/runs/{run.id}/checkpoints?training={run.training}"
        answers = await self._ask_all(path, Checkpoints.parse)
        offers = [
            HeldCheckpoint(checkpoint, node)
            for node, answer in answers.items()
            for checkpoint in answer.files
        ]
        if own := await self._own_training(run):
            own_id = self._peer.record.id
            offers += [HeldCheckpoint(each, own_id) for each in own.checkpoints.values()]
        nodes = (self._peer.record, *self._peer.live())
        owned = {(node.id, claim.cell) for node in nodes for claim in node.claims}

        def rank(offer: HeldCheckpoint) -> tuple[int, int, bool]:
            cell = offer.checkpoint.cell
            return cell, offer.checkpoint.generation, (offer.holder, cell) in owned

        return {offer.checkpoint.cell: offer for offer in sorted(offers, key=rank)}

    async def log(self, run: Run) -> bytes:
        """The merged log of a run's training."""

        async def read(node: Record) -> bytes:
            path = f"/runs/{run.id}/log?training={run.training}"
            text = b""
            with suppress(PeerError):
                while part := await self._client.read(node, f"{path}&offset={len(text)}"):
                    text += part
            return text

        texts = list(await asyncio.gather(*map(read, self._peer.live())))
        if own := await self._own_training(run):
            texts.append(await asyncio.to_thread(log.read, own.log))
        return await asyncio.to_thread(log.merge, texts)

    async def _own_training(self, run: Run) -> TrainingStore | None:
        store = self._state.runs.get(run.id)
        if store is None or run.plan is None:
            return None
        return await asyncio.to_thread(store.training, run.plan)

    async def _ask_all(self, path: str, parse: Callable[[bytes], T]) -> dict[str, T]:
        answers = {}
        turns = asyncio.Semaphore(_MOST_AT_ONCE)

        async def ask(node: Record) -> None:
            async with turns:
                with suppress(PeerError, DamagedError):
                    answers[node.id] = parse(await self._client.read(node, path))

        await asyncio.gather(*map(ask, self._peer.live()))
        return answers
