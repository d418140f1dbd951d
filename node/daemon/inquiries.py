"""Questions that are put to every reachable node. One that does not answer is left out."""

import asyncio
from collections.abc import Callable, Sequence
from typing import TypeVar

from lipnode.node.daemon.context import Context
from lipnode.node.daemon.links import LinkError
from lipnode.node.errors import DamagedError
from lipnode.node.store import log
from lipnode.node.store.formats import Checkpoint, Checkpoints, RunList, StoredRun
from lipnode.protocol.records import Record, Result

T = TypeVar("T")


async def ask_all(
    context: Context, nodes: Sequence[Record], path: str, parse: Callable[[bytes], T]
) -> dict[str, T]:
    answers, turns = {}, asyncio.Semaphore(32)

    async def ask(node: Record) -> None:
        async with turns:
            try:
                answers[node.id] = parse(await context.links.read(node, path))
            except (LinkError, DamagedError):
                return

    await asyncio.gather(*map(ask, nodes))
    return answers


def own_runs(context: Context) -> list[StoredRun]:
    """With only the results that are whole on this disk."""
    return [
        StoredRun(
            run=stored.run.merged(context.peer.runs.get(run_id, stored.run)),
            results={
                stage: r
                for stage, r in stored.results.items()
                if all(blob in context.blobs for blob in r.blobs)
            },
        )
        for run_id, stored in (
            (run_id, store.stored) for run_id, store in context.state.runs.items()
        )
    ]


async def all_runs(context: Context) -> list[StoredRun]:
    """Every run that a reachable node stores, oldest first, with the best result of each stage."""
    answers = await ask_all(context, context.peer.live(), "/runs", RunList.parse)
    merged: dict[str, StoredRun] = {}
    for stored in (
        *own_runs(context),
        *(stored for answer in answers.values() for stored in answer.runs),
    ):
        known = merged.get(stored.run.id, stored)
        results: dict[str, Result] = dict(known.results)
        for stage, result in stored.results.items():
            results[stage] = min(result, results.get(stage, result), key=lambda each: each.rank)
        merged[stored.run.id] = StoredRun(run=known.run.merged(stored.run), results=results)
    return sorted(merged.values(), key=lambda stored: stored.run.clock)


async def all_checkpoints(context: Context, run_id: str) -> dict[int, tuple[Checkpoint, str]]:
    """The furthest checkpoint of each cell, with its holder. Between equals the owner's wins: it is the final one."""
    peer, store = context.peer, context.state.runs.get(run_id)
    resolution = store and store.stored.run.resolution
    path = f"/runs/{run_id}/checkpoints?plan={resolution.blob if resolution else ''}"
    offers = {
        node: answer.files
        for node, answer in (await ask_all(context, peer.live(), path, Checkpoints.parse)).items()
    }
    offers[peer.record.id] = tuple(store.checkpoints().values()) if store else ()
    owned = {
        (record.id, claim.cell) for record in (peer.record, *peer.live()) for claim in record.claims
    }
    ranked = sorted(
        ((files, node) for node, offer in offers.items() for files in offer),
        key=lambda pair: (pair[0].cell, pair[0].generation, (pair[1], pair[0].cell) in owned),
    )
    return {files.cell: (files, node) for files, node in ranked}


async def whole_log(context: Context, run_id: str) -> bytes:
    async def read(node: Record) -> bytes:
        text = b""
        try:
            while part := await context.links.read(node, f"/runs/{run_id}/log?offset={len(text)}"):
                text += part
        except LinkError:
            pass
        return text

    texts = list(await asyncio.gather(*map(read, context.peer.live())))
    if store := context.state.runs.get(run_id):
        texts.append(await asyncio.to_thread(log.read, store.log))
    return await asyncio.to_thread(log.merge, texts)
