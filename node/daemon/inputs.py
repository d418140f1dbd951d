"""Gets what a stage trains on onto this disk: the request, the plan, the data and the scorer."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from lipnode.node.daemon.dataset import DatasetFetch
from lipnode.node.daemon.peer_client import MissingError
from lipnode.node.daemon.tasks import DiskThread
from lipnode.node.daemon.transfers import Purpose, Transfers
from lipnode.node.errors import DamagedError
from lipnode.node.store.formats import Plan, Request
from lipnode.node.store.state import REQUEST, RunStore
from lipnode.protocol.runs import Run
from lipnode.protocol.session import Layout, Phase, Session

_REPEAT = "repeat the command that began it, with its data"
_ANEW = "--again trains anew"


class RunInputs:
    def __init__(
        self, session: Session, run: Run, store: RunStore, transfers: Transfers, disk: DiskThread
    ) -> None:
        self.request: Request | None = None
        self.plan: Plan | None = None
        self._session = session
        self._run = run
        self._store = store
        self._transfers = transfers
        self._blobs = transfers.blobs
        self._disk = disk
        self._arriving: DatasetFetch | None = None

    async def fetch(self) -> None:
        """Verifies and fetches all but a dataset that is large enough to arrive niche by niche."""
        run = self._run
        with self._reporting_loss("request", _REPEAT):
            request_text = await self._document(run.request, REQUEST)
        plan_text = None
        if run.plan:
            with self._reporting_loss("plan", _ANEW, is_of_plan=True):
                name = f"plan-{run.plan.blob[:12]}.json"
                plan_text = await self._document(run.plan.blob, name)
        try:
            request = Request.parse(request_text)
            plan = Plan.parse(plan_text) if plan_text else None
        except DamagedError as error:
            self._session.request_unreadable(f"this lipnode cannot read the run: {error}")
            return
        self.request = request
        self.plan = plan
        with self._reporting_loss("starting weights", _REPEAT):
            await self._get([ancestor.blob for ancestor in request.ancestors])
        await self._begin_data(request, plan)
        if plan:
            with self._reporting_loss("scorer or niches", _ANEW, is_of_plan=True):
                await self._get(plan.blobs)
        self._session.inputs_arrived(_layout(plan) if plan else None)

    async def fetch_data(self) -> None:
        if self._arriving:
            with self._reporting_loss("data", _REPEAT), self._reporting_deletion():
                await self._arriving.whole()
        self._session.data_arrived()

    async def fetch_niche(self, number: int) -> None:
        if self._arriving and self.plan:
            with self._reporting_deletion():
                await self._arriving.niche(self.plan.niches[number])
        self._session.niche_arrived(number)

    def audit(self) -> None:
        """Has everything verified and fetched again if a file has gone."""
        if self._session.phase not in (Phase.PLANNING, Phase.TRAINING) or not self.request:
            return
        expected = [self._run.request, *(ancestor.blob for ancestor in self.request.ancestors)]
        if self._session.has_data:
            expected.append(self.request.data.blob)
        if self._run.plan and self.plan:
            expected += [self._run.plan.blob, *self.plan.blobs]
        if not self._blobs.has_all(expected):
            self._session.inputs_damaged()

    async def _begin_data(self, request: Request, plan: Plan | None) -> None:
        data = request.data
        if self._session.has_data or await asyncio.to_thread(self._blobs.is_sound, data.blob):
            self._session.data_arrived()
            return
        if self._arriving is None or not self._blobs.unfinished(data.blob).exists():
            self._arriving = DatasetFetch(self._transfers, self._disk, data, self._run.id)
        comes_by_niche = plan is not None and all(niche.portions for niche in plan.niches)
        # With no holder in sight, the loss is found and reported here, before any cell is taken.
        has_holder = any(node.has_data for node in self._transfers.client.live_peers())
        if not (comes_by_niche and has_holder):
            await self.fetch_data()

    async def _document(self, blob: str, name: str) -> bytes:
        """Reads a blob that names others, and keeps a copy of it in the run's folder."""
        if not await asyncio.to_thread(self._blobs.is_sound, blob):
            await self._disk.run(self._store.restore, name)
            await self._get([blob])
        text = await self._disk.run(self._blobs.read, blob)
        await self._disk.run(self._store.keep, name, text)
        return text

    async def _get(self, blobs: Sequence[str]) -> None:
        unsound = [
            blob for blob in blobs if not await asyncio.to_thread(self._blobs.is_sound, blob)
        ]
        stage = self._session.stage
        holders = self._transfers.client.live_peers(prefer=lambda node: node.stage == stage)
        await self._transfers.fetch(unsound, holders, Purpose.DATA)

    @contextmanager
    def _reporting_loss(self, what: str, remedy: str, is_of_plan: bool = False) -> Iterator[None]:
        try:
            yield
        except MissingError:
            message = f"no live node has a sound copy of the run's {what}; {remedy}"
            self._session.files_missing(message, is_of_plan)
            raise

    @contextmanager
    def _reporting_deletion(self) -> Iterator[None]:
        """Workers that mapped a deleted file would find holes where the next niches belong."""
        try:
            yield
        except DamagedError:
            self._session.inputs_damaged()
            self._session.restart_workers()
            raise


def _layout(plan: Plan) -> Layout:
    neighbours = [plan.neighbours(cell) for cell in range(plan.grid.size)]
    return Layout(plan.grid, neighbours, plan.cell_niches)
