"""Proposing a mixture, and taking on one that another node proposed."""

import logging

from lipnode.node.daemon import inquiries
from lipnode.node.daemon.context import Context
from lipnode.node.daemon.crew import Crew
from lipnode.node.daemon.links import LinkError
from lipnode.node.daemon.transfers import settle_all
from lipnode.node.errors import NodeError
from lipnode.node.orders import Assemble, Assembled, RunFailed, Solve, Solved
from lipnode.node.store import log
from lipnode.node.store.formats import Checkpoint
from lipnode.node.store.state import RunStore
from lipnode.protocol.records import Result
from lipnode.protocol.runs import Run

logger = logging.getLogger(__name__)


async def accept(context: Context, store: RunStore, run: Run, result: Result) -> None:
    """A result is advertised only once it is whole on this disk."""
    with context.transfers.pinning(result.blobs):
        await context.transfers.fetch(
            result.blobs, context.holders(lambda node: node.result == result), "result"
        )
        await context.on_disk(_store_result, context, store, run, result)
    context.peer.update(result=result)
    context.changed.set()


def _store_result(context: Context, store: RunStore, run: Run, result: Result) -> None:
    context.blobs.verified(result.mixture)
    store.save(run, (run.stage, result))
    # Other nodes' lines are kept here too, so that they outlast those nodes if the run is extended.
    known, lines = log.index(log.read(store.log)), log.index(context.blobs.read(result.log))
    log.append(store.log, b"".join(line for key, line in lines.items() if key not in known))


async def propose(context: Context, crew: Crew, store: RunStore, run: Run) -> None:
    """A node that has moved on to another run may still store a result, and then that one stands."""
    found = [
        each.results[run.stage]
        for each in await inquiries.all_runs(context)
        if run.stage in each.results
    ]
    if found:
        return await accept(context, store, run, found[0])
    best = await inquiries.all_checkpoints(context, run.id)
    claims = [claim for member in context.steward.members() for claim in member.claims]
    if not best or any(
        c.cell not in best or best[c.cell][0].generation < c.generation for c in claims
    ):
        raise LinkError("a finished cell's owner did not answer")
    cells = tuple(files for files, _ in best.values())

    async def gather(files: Checkpoint, blobs: list[str]) -> None:
        await context.transfers.fetch(
            blobs, context.holders(lambda node: node.id == best[files.cell][1]), "proposal"
        )

    with context.transfers.pinning(blob for files in cells for blob in files.blobs):
        await settle_all(
            gather(each, [each.preview, *(s.profile for s in each.snapshots)]) for each in cells
        )
        solved = await crew.ask(Solve(cells=cells), ready=True)
        if not isinstance(solved, Solved):
            return None
        weights = solved.weights
        await settle_all(
            gather(each, [s.generator for s in each.snapshots if s.generator in weights])
            for each in cells
        )
        lines = await context.on_disk(
            context.blobs.put, [await inquiries.whole_log(context, run.id)]
        )
        with context.transfers.pinning([lines]):
            answer = await crew.ask(Assemble(cells=cells, weights=weights, log=lines), ready=True)
            if isinstance(answer, RunFailed):
                raise NodeError(answer.reason)
            if isinstance(answer, Assembled):
                result = answer.result
                logger.info(
                    "proposing a mixture of %d generators from %d cells", len(weights), result.cells
                )
                await accept(context, store, run, result)
