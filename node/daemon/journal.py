"""What has happened in the cluster, found by comparing successive views of it. It does no I/O."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from lipnode.node.status import (
    CellStatus,
    Event,
    EventKind,
    NodeStatus,
    RunStatus,
    Status,
    distinct_names,
    has_ended,
)

_MOST_EVENTS = 100
_MOST_CELLS_NAMED = 8
_NEWS_OF_STATE = {
    "queued": "was queued",
    "training": "began training",
    "done": "finished",
    "cancelled": "was cancelled",
}


class _Change(NamedTuple):
    kind: EventKind
    text: str
    run: str | None = None
    cells: tuple[int, ...] = ()


class Journal:
    """Adds memory to `view`, which describes the present cluster and the run with a given id."""

    def __init__(self, view: Callable[[str | None], Status]) -> None:
        self._view = view
        self._events: deque[Event] = deque(maxlen=_MOST_EVENTS)
        self._nodes: dict[str, NodeStatus] = {}
        # Every machine ever seen, so that an event can name one that has gone.
        self._names: dict[str, str] = {}
        self._runs: dict[str, RunStatus] = {}
        # For each run, its cells as their last owners described them.
        self._held: dict[str, dict[int, CellStatus]] = defaultdict(dict)

    def status(self, run_id: str | None = None) -> Status:
        """The view with the events. An ended run keeps its cells when their owners move on."""
        status = self._view(run_id)
        status["events"] = list(self._events)
        run = status["run"]
        if run and has_ended(run) and (known := self._runs.get(run["id"])):
            held = self._held[run["id"]] if known["plan"] == run["plan"] else {}
            run["scorer"] = run["scorer"] or known["scorer"]
            run["cells"] = [
                cell if cell["owner"] else held.get(cell["cell"], cell) for cell in run["cells"]
            ]
        return status

    def observe(self, time: float) -> list[Event]:
        """Look at the cluster, and return what has happened since the last look."""
        status = self._view(None)
        self._names |= {node["machine"]: node["name"] for node in status["nodes"]}
        names = distinct_names(self._names)
        changes = list(self._node_changes(status["nodes"], names))
        for run in self._runs_to_watch(status):
            changes += self._run_changes(run)
            changes += self._moves(run, names)
            self._runs[run["id"]] = run
        events = [
            Event(time=round(time, 3), kind=kind, text=text, run=run_id, cells=list(cells))
            for kind, text, run_id, cells in changes
        ]
        self._events.extend(events)
        return events

    def _node_changes(self, nodes: list[NodeStatus], names: dict[str, str]) -> Iterator[_Change]:
        before, self._nodes = self._nodes, {node["id"]: node for node in nodes}
        present = {node["machine"] for node in nodes if node["live"]}
        for old in before.values():
            if old["live"] and old["id"] not in self._nodes and old["machine"] not in present:
                yield _Change("leave", f"{names[old['machine']]} left")
        for place, node in enumerate(nodes):
            name, earlier = names[node["machine"]], before.get(node["id"])
            if earlier is None:
                # The first is the node that looks on.
                if node["live"] and place > 0:
                    yield _Change("join", f"{name} joined")
            elif earlier["live"] and not node["live"]:
                yield _Change("death", f"{name} stopped answering")
            elif node["live"] and not earlier["live"]:
                yield _Change("join", f"{name} joined again, after a silence or a split")
            was_standing_by = earlier["trouble"] if earlier else ""
            if node["live"] and node["trouble"] not in ("", was_standing_by):
                yield _Change("failure", f"{name} stands by: {node['trouble']}")

    def _runs_to_watch(self, status: Status) -> list[RunStatus]:
        """Those in view, after any that has ended and gone from view since the last look."""
        in_view = {run["id"]: run for run in (status["run"], *status["queue"]) if run}
        runs = []
        for run_id, known in list(self._runs.items()):
            if run_id in in_view or has_ended(known):
                continue
            if run := self.status(run_id)["run"]:
                runs.append(run)
            else:
                del self._runs[run_id]
        return [*runs, *in_view.values()]

    def _run_changes(self, run: RunStatus) -> Iterator[_Change]:
        known, title = self._runs.get(run["id"]), f"{run['name']} ({run['id']})"
        if run["failure"] and (known is None or known["failure"] != run["failure"]):
            yield _Change("failure", f"{title} failed: {run['failure']}", run["id"])
        if run["state"] in _NEWS_OF_STATE and (known is None or known["state"] != run["state"]):
            yield _Change("run", f"{title} {_NEWS_OF_STATE[run['state']]}", run["id"])
        if known and known["plan"] and known["plan"] != run["plan"] and run["grid"]:
            self._held[run["id"]].clear()
            rows, columns = run["grid"]
            yield _Change("run", f"{title} has a new plan, of {rows}x{columns} cells", run["id"])

    def _moves(self, run: RunStatus, names: dict[str, str]) -> Iterator[_Change]:
        held = self._held[run["id"]]
        moved: dict[tuple[str, str], list[int]] = defaultdict(list)
        for cell in run["cells"]:
            if not (taker := cell["machine"]):
                continue
            giver = held.get(cell["cell"], cell)["machine"]
            if giver and giver != taker:
                moved[giver, taker].append(cell["cell"])
            held[cell["cell"]] = cell
        for (giver, taker), cells in moved.items():
            text = f"{_listed(cells)} moved from {names[giver]} to {names[taker]}"
            yield _Change("move", text, run["id"], tuple(cells))


def _listed(cells: list[int]) -> str:
    if len(cells) > _MOST_CELLS_NAMED:
        return f"{len(cells)} cells"
    return f"{'cell' if len(cells) == 1 else 'cells'} {', '.join(map(str, cells))}"
