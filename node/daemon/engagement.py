"""A node's work on one stage of one run: getting what it needs, and meeting the protocol's duties."""

import asyncio
import logging
from contextlib import suppress
from functools import partial

from lipnode.node.daemon import finale
from lipnode.node.daemon.chores import Chores
from lipnode.node.daemon.context import Context
from lipnode.node.daemon.crew import Crew, Worker
from lipnode.node.daemon.dataset import DatasetFetch
from lipnode.node.daemon.links import LinkError, MissingError
from lipnode.node.daemon.roster import Roster
from lipnode.node.errors import DamagedError
from lipnode.node.orders import DesiredState, Fault, Progress, Resolve, Resolved, Unreadable
from lipnode.node.store.formats import Checkpoints, Plan, Request
from lipnode.node.store.state import RunStore
from lipnode.protocol.agreement import best_result
from lipnode.protocol.records import Claim, Copy, Record
from lipnode.protocol.runs import Run
from lipnode.protocol.steward import Duties

logger = logging.getLogger(__name__)


class Engagement:
    def __init__(self, context: Context, crew: Crew, store: RunStore, run: Run) -> None:
        self.stage, self.run_id = run.stage, run.id
        self.plan: Plan | None = None
        self.duties = Duties()
        self._context, self._crew, self._store = context, crew, store
        self._chores = Chores(context.fail)
        self._request: Request | None = None
        self._roster: Roster | None = None
        self._arriving: DatasetFetch | None = None
        self._prepared = False
        self._trouble = ""
        self._neighbours: dict[int, dict[int, str]] = {}
        crew.listener = self._hear
        for worker in crew.workers:
            worker.cells = {}
            worker.process.order(DesiredState())

    async def open(self) -> None:
        if result := self._store.stored.results.get(self.stage):
            with suppress(DamagedError):
                for blob in result.blobs:
                    await asyncio.to_thread(self._context.blobs.verified, blob)
                self._context.peer.update(result=result)

    async def close(self) -> None:
        self._crew.listener = None
        await self._chores.close()

    @property
    def blobs_in_use(self) -> set[str]:
        weights = {blob for claim in self._context.peer.record.claims for blob in claim.weights}
        weights.update(blob for offers in self._neighbours.values() for blob in offers.values())
        return weights | {self._request.data.blob} if self._request else weights

    async def step(self) -> None:
        context, crew = self._context, self._crew
        self._offer_slots()
        self.duties = duties = context.steward.review()
        run = context.peer.runs[self.run_id]
        if run.stage != self.stage:
            return None
        if duties.wanted_result:
            self._chores.start(
                "result", partial(finale.accept, context, self._store, run, duties.wanted_result)
            )
        if self._needs_no_worker(run):
            return await crew.dismiss()
        crew.hire(run.resolution.grid.size if run.resolution else None)
        if not self._prepared and not self._trouble:
            self._chores.start("prepare", partial(self._prepare, run))
        if duties.resolve and crew.devices:
            self._chores.start("resolve", partial(self._resolve, run))
        if self._roster and self._prepared:
            members = {member.id: member for member in context.steward.members()}
            self._follow_neighbours(list(members.values()))
            if self._arriving:
                self._await_niches(self._arriving, duties)
            self._roster.direct(run, duties, self._neighbours)
            for cell, (holder, copy) in duties.fetch.items():
                self._chores.start(
                    ("checkpoint", cell),
                    partial(self._fetch_checkpoint, run, members[holder], copy),
                )
            if duties.propose:
                self._chores.start(
                    "result", partial(finale.propose, context, crew, self._store, run)
                )

    async def audit(self) -> None:
        """Stop advertising what is no longer whole on this disk."""
        context = self._context
        if (result := context.peer.record.result) and not all(
            blob in context.blobs for blob in result.blobs
        ):
            context.peer.update(result=None)
        for files in self._store.checkpoints().values() if self._roster else ():
            if self._roster and not all(blob in context.blobs for blob in files.blobs):
                await self._roster.discard(files, "one of its files is missing or damaged")
        if (
            self._request
            and context.peer.record.has_data
            and self._request.data.blob not in context.blobs
        ):
            self._prepare_again()

    def _needs_no_worker(self, run: Run) -> bool:
        context = self._context
        if context.paused and not any(not claim.finished for claim in context.peer.record.claims):
            return True
        return run.cancelled or (run.done and best_result(context.steward.members()) is not None)

    def _offer_slots(self) -> None:
        context, crew = self._context, self._crew
        working = [worker for worker in crew.workers if not worker.trouble]
        slots = sum(map(crew.slots, working))
        if not all(map(crew.slots, working)):
            # Wait for all the workers at first, and keep the cells of one that is only restarting.
            kept = sum(
                crew.slots(worker) or min(worker.offered_slots, worker.slot_cap)
                for worker in working
            )
            slots = kept if context.peer.record.slots else 0
        slots = 0 if context.leaving or context.paused else min(slots, context.options.slots)
        trouble = "paused" if context.paused else self._trouble or crew.trouble
        context.peer.update(
            slots=slots, rate=float(f"{sum(map(crew.rate, working)):.3g}"), trouble=trouble
        )

    async def _hear(self, worker: Worker, report: Progress | Unreadable | Fault) -> None:
        if self._roster:
            await self._roster.hear(worker, report)

    def _prepare_again(self) -> None:
        self._chores.cancel("data")
        self._prepared, self._arriving = False, None
        self._context.peer.update(has_data=False)

    async def _prepare(self, run: Run) -> None:
        context, store = self._context, self._store
        request = await self._document(run.request, "request.json")
        planned = (
            await self._document(run.resolution.blob, f"plan-{run.resolution.blob[:12]}.json")
            if run.resolution
            else None
        )
        try:
            self._request, self.plan = (
                Request.parse(request),
                Plan.parse(planned) if planned else None,
            )
        except DamagedError as error:
            self._trouble = " ".join(f"this lipnode cannot read the run: {error}".split())[:300]
            return logger.warning("standing by: %s", self._trouble)
        data = self._request.data
        await context.transfers.fetch(
            [each.blob for each in self._request.ancestors], context.holders(), "data"
        )
        if data.blob in context.blobs:
            await asyncio.to_thread(context.blobs.verified, data.blob)
            context.peer.update(has_data=True)
        elif self.plan and all(niche.portions for niche in self.plan.niches):
            self._arriving = DatasetFetch(context, data)
            self._arriving.make_room()
        else:
            await self._fetch_data(DatasetFetch(context, data))
        if self.plan:
            await context.transfers.fetch(
                self.plan.blobs, context.holders(lambda node: node.slots), "data"
            )
            await context.on_disk(store.checkpoints)
            self._roster = self._roster or Roster(
                context, self._crew, store, self.plan, self._prepare_again
            )
        self._prepared = True
        context.changed.set()

    async def _fetch_data(self, fetch: DatasetFetch) -> None:
        await fetch.whole()
        self._arriving = None
        self._context.peer.update(has_data=True)
        self._context.changed.set()

    def _await_niches(self, fetch: DatasetFetch, duties: Duties) -> None:
        """While the data arrives, a cell is held until its own niche is here."""
        assert self.plan
        self._chores.start("data", partial(self._fetch_data, fetch))
        for cell in {*duties.train, *duties.restore}:
            if (niche := self.plan.niche(cell)) not in fetch.niches:
                self._chores.start(niche, partial(fetch.niche, niche))
                duties.train.discard(cell)
                duties.restore.pop(cell, None)
                duties.waiting = "fetching the data"

    async def _document(self, blob: str, name: str) -> bytes:
        context = self._context
        await context.transfers.fetch(
            [blob], context.holders(lambda node: node.stage == self.stage), "data"
        )
        text = await context.on_disk(context.blobs.read, blob)
        await context.on_disk(self._store.keep, name, text)
        return text

    async def _resolve(self, run: Run) -> None:
        context = self._context
        nodes = [context.peer.record, *context.peer.live()]
        lanes, device = (
            sum(node.lanes for node in nodes if not node.trouble),
            max(self._crew.devices),
        )
        threads = self._crew.devices.count(device)
        task = Resolve(
            request=run.request,
            lanes=lanes,
            device=device,
            cache=context.state.root,
            threads=threads,
        )
        answer = await self._crew.ask(task, ready=False)
        if isinstance(answer, Resolved):
            context.peer.learn([run.model_copy(update={"resolution": answer.resolution})])
            context.changed.set()

    def _follow_neighbours(self, members: list[Record]) -> None:
        """Fetch each neighbour's newest weights. Those of a cell that nobody holds any more are let go."""
        assert self.plan
        around = {
            other
            for claim in members[0].claims
            if not claim.finished
            for other in self.plan.neighbours(claim.cell)
        }
        claims = [
            (claim, member) for member in members for claim in member.claims if claim.cell in around
        ]
        newest = {
            claim.cell: (claim, member)
            for claim, member in sorted(claims, key=lambda pair: pair[0].generation)
        }
        self._neighbours = {
            cell: offers for cell, offers in self._neighbours.items() if cell in newest
        }
        for cell, (claim, owner) in newest.items():
            if claim.weights and claim.weights != tuple(self._neighbours.get(cell, {}).values()):
                self._chores.start(("weights", cell), partial(self._fetch_weights, claim, owner))

    async def _fetch_weights(self, claim: Claim, owner: Record) -> None:
        context = self._context
        await context.transfers.fetch(
            claim.weights, [owner] if owner.id != context.peer.record.id else [], "neighbours"
        )
        self._neighbours[claim.cell] = {
            claim.generation - age: blob for age, blob in enumerate(claim.weights)
        }
        context.changed.set()

    async def _fetch_checkpoint(self, run: Run, holder: Record, copy: Copy) -> None:
        assert self._roster
        assert run.resolution
        context = self._context
        try:
            path = f"/runs/{run.id}/checkpoints?plan={run.resolution.blob}&cell={copy.cell}"
            offered = Checkpoints.parse(await context.links.read(holder, path)).files
            files = next(
                (
                    each
                    for each in offered
                    if each.cell == copy.cell and each.generation >= copy.generation
                ),
                None,
            )
            if files is None or files.state in self._roster.refused:
                raise MissingError("it has no such checkpoint")
            with context.transfers.pinning(files.blobs):
                await context.transfers.fetch(files.blobs, [holder], "checkpoints")
                await context.on_disk(self._store.add_checkpoint, files)
        except (MissingError, DamagedError) as error:
            context.steward.unusable(holder.id, copy)
            raise LinkError(str(error)) from error
        self._roster.advertise_copies()
        context.changed.set()
