"""Shows a cluster through one of its daemons or, while none runs, what the last one stored."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import suppress

from lipnode.api import account, results, runs
from lipnode.api import client as clients
from lipnode.api.client import Client
from lipnode.cli.dashboard.feed import Cursor, Moment, TrainingData, View, follow_file, gather_from
from lipnode.node.errors import InputError, NodeError
from lipnode.node.options import NodeOptions
from lipnode.node.status import RunStatus
from lipnode.node.store.formats import Checkpoint, Plan, Snapshot

# A daemon that is silent for so long is given up, and another is looked for.
_ANSWER_SECONDS = 5
_TRANSFER_SECONDS = 60


class ClusterFeed:
    """When its daemon goes, it looks for another."""

    def __init__(self, options: NodeOptions) -> None:
        self._options = options
        self._connected: runs.Source | None = None
        self._status = account.without_nodes(None)
        self._plan = functools.lru_cache(8)(lambda blob: Plan.parse(self._source.blob(blob)))

    def view(self) -> View:
        if isinstance(self._connected, Client):
            with suppress(NodeError):
                return self._view_through(self._connected)
        source = runs.open_source(self._options)
        if isinstance(source, Client):
            return self._view_through(source)
        self._connected = source
        self._status = account.without_nodes(None) | {"events": self._status["events"]}
        note = f"No daemon is running. These runs are stored in {self._options.state_dir}."
        return View(self._status, is_live=False, note=note)

    def stored_runs(self) -> list[RunStatus]:
        stored = sorted(self._source.runs(), key=lambda each: each.run.clock)
        return [account.of_stored(each) for each in stored]

    def account(self, run_id: str) -> RunStatus:
        source = self._source
        run = source.status(run_id)["run"] if isinstance(source, Client) else None
        if run and any(cell["owner"] for cell in run["cells"]):
            return run
        stored = runs.find(source, run_id)
        if stored.run.plan is None:
            return account.of_stored(stored)
        plan = self._plan(stored.run.plan.blob)
        return account.of_stored(stored, plan, source.checkpoints(run_id))

    def new_lines(self, run: RunStatus, cursor: Cursor) -> Iterator[bytes]:
        source = self._source
        if run["result"]:
            if run["result"]["log"] not in cursor:
                yield source.blob(run["result"]["log"])
                cursor[run["result"]["log"]] = 1
        elif isinstance(source, runs.Disk):
            store = source.state.runs.get(run["id"])
            if store and store.stored.run.plan:
                path = store.training(store.stored.run.plan).log
                yield from follow_file(path, cursor, path)
        elif isinstance(source, Client):
            for node in self._status["nodes"]:
                # A node may have gone since, or never have stored this run.
                with suppress(InputError, NodeError):
                    if node["live"]:
                        yield from _follow_node(source, run["id"], node["id"], cursor)

    def mixture_key(self, run: RunStatus) -> str | None:
        return run["result"]["mixture"] if run["result"] else None

    def moments(self, run: RunStatus, cell: int | None) -> Sequence[Moment]:
        if run["plan"] is None:
            return []
        checkpoints = [
            each for each in self._source.checkpoints(run["id"]) if cell in (None, each.cell)
        ]
        found = _moments(checkpoints, self._plan(run["plan"])) if checkpoints else []
        if cell is None and len(checkpoints) < len(run["cells"]) and run["result"]:
            # With nodes gone, what is left would not show the mixture as it was.
            found = []
        if (key := self.mixture_key(run)) and (cell is None or not found):
            found.append(Moment(None, ((key, 1),)))
        return found

    def generators(self, key: str) -> bytes:
        return self._source.blob(key)

    def picture(self, run: RunStatus) -> bytes:
        source = self._source
        if run["result"]:
            return source.blob(run["result"]["picture"])
        if run["plan"] is None:
            raise InputError("this run has made no picture")
        return results.previews(source, run["id"], self._plan(run["plan"]))

    def data(self, run: RunStatus) -> TrainingData:
        plan = self._plan(run["plan"])

        def gather(numbers: bytes, start: int, width: int) -> bytes:
            source = self._source
            try:
                if isinstance(source, runs.Disk):
                    path = source.state.blobs.path(plan.data.blob)
                    return gather_from(path, numbers, start, width)
                assert isinstance(source, Client)
                return source.rows(plan.data.blob, numbers, start, width)
            except (InputError, FileNotFoundError) as error:
                raise InputError("the training data is not on the node that answers") from error

        def niche(cell: int) -> bytes | None:
            blob = plan.niche(cell).rows
            return self._source.blob(blob) if blob else None

        return TrainingData(gather, niche)

    @property
    def _source(self) -> runs.Source:
        if self._connected is None:
            raise clients.unreachable(self._options)
        return self._connected

    def _view_through(self, client: Client) -> View:
        self._status = client.with_timeout(_ANSWER_SECONDS).status()
        self._connected = client.with_timeout(_TRANSFER_SECONDS)
        return View(self._status, is_live=True)


def _follow_node(client: Client, run_id: str, node: str, cursor: Cursor) -> Iterator[bytes]:
    while part := client.node_log(run_id, node, cursor.get(node, 0)):
        cursor[node] = cursor.get(node, 0) + len(part)
        yield part


def _moments(checkpoints: Sequence[Checkpoint], plan: Plan) -> list[Moment]:
    """For each generation that is kept, every cell's last snapshot until then, if all have one.

    Cells keep different generations, so a moment goes by their mean.
    """
    weights = [plan.share_of(each.cell) for each in checkpoints]
    first = max(each.snapshots[0].generation for each in checkpoints)
    kept = {snapshot.generation for each in checkpoints for snapshot in each.snapshots}
    moments = {}
    for until in sorted(generation for generation in kept if generation >= first):
        chosen = [_last_until(each.snapshots, until) for each in checkpoints]
        mean = sum(snapshot.generation for snapshot in chosen) // len(chosen)
        generators = [snapshot.generator for snapshot in chosen]
        moments[mean] = Moment(mean, tuple(zip(generators, weights, strict=True)))
    return list(moments.values())


def _last_until(snapshots: Sequence[Snapshot], generation: int) -> Snapshot:
    return next(each for each in reversed(snapshots) if each.generation <= generation)
