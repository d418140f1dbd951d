"""Keeps what a feed says fresh, and shapes it for the page."""

import functools
import threading
import time
from typing import Any

from lipnode.cli import wording
from lipnode.cli.dashboard.feed import Cursor, Feed, View, manifest_of
from lipnode.cli.dashboard.gallery import Gallery
from lipnode.cli.dashboard.history import History
from lipnode.cli.dashboard.refreshing import Reading, Refreshed
from lipnode.cli.dashboard.trend import trend_of
from lipnode.node.errors import InputError, NodeError
from lipnode.node.status import RunStatus, distinct_names, has_ended

# Figures older than this are marked as stale. A folder's account is written less often.
_STALE_SECONDS = 4
_STALE_FOLDER_SECONDS = 12
_STALE_CURVES_SECONDS = 30
# So many runs keep their history and samples while others are looked at.
_RUNS_KEPT = 4


class Board:
    def __init__(self, feed: Feed) -> None:
        self.feed = feed
        self._view = Refreshed(feed.view, seconds=0.5, patience=0.5)
        self._stored = Refreshed(feed.stored_runs, seconds=2, patience=0.2, rest=10)
        # Each run as it was when last in view, and when that was.
        self._last_seen: dict[str, tuple[RunStatus, float]] = {}
        self._accounts: dict[str, RunStatus] = {}
        self._machines = _Machines()
        self._watching = threading.Lock()
        self._watches = functools.lru_cache(_RUNS_KEPT)(functools.partial(RunWatch, self))

    def state(self, run_id: str | None) -> dict[str, Any]:
        """The cluster, and the chosen run: by default the one in training, or else the latest."""
        reading = self._view.get()
        view = reading.value
        if view is None:
            return {
                "stale": _staleness(reading),
                "run": None,
                "runs": [],
                "nodes": [],
                "events": [],
            }
        status, runs = view.status, self._runs(view)
        run = runs.get(run_id or "") or next(iter(runs.values()), None)
        run = self.watch(run["id"]).completed(run) if run else None
        for node in status["nodes"]:
            self._machines.note(node["machine"], node["name"])
        for machine, name in self._trainers(view, run).items():
            self._machines.note(machine, name)
        return {
            "stale": _staleness(reading),
            "note": view.note,
            "whyRunsAreMissing": self._stored.get().error,
            "isLive": view.is_live,
            "runs": [_summary(each) for each in runs.values()],
            "run": run and run | {"headline": wording.headline(run)},
            "nodes": [node | {"line": wording.node_line(node)} for node in status["nodes"]],
            "machines": self._machines.described(),
            "events": status["events"],
        }

    def read_ahead(self) -> None:
        """Start on the log of the run that the page will open with."""

        def read() -> None:
            if run := self.state(None)["run"]:
                self.watch(run["id"]).details()

        threading.Thread(target=read, daemon=True).start()

    def watch(self, run_id: str) -> "RunWatch":
        with self._watching:
            return self._watches(run_id)

    def account(self, run_id: str) -> RunStatus:
        """One run with its cells. Those of a run that is not in view are asked for once."""
        view = self._view.get().value
        listed = self._runs(view).get(run_id) if view else None
        if listed is None:
            raise InputError(f"no reachable node stores the run {run_id}")
        if listed["scorer"] or not _is_idle(listed):
            return listed
        known = self._accounts.get(run_id)
        if known is None or _stage(known) != _stage(listed):
            known = self._accounts[run_id] = self.feed.account(run_id)
        return known

    def machines_by_name(self) -> dict[str, str]:
        view = self._view.get().value
        return {node["name"]: node["machine"] for node in view.status["nodes"]} if view else {}

    def _runs(self, view: View) -> dict[str, RunStatus]:
        """The run being served, the queue, and then the others from the newest."""
        status, stored, now = view.status, self._stored.get(), time.monotonic()
        runs = {run["id"]: run for run in (status["run"], *status["queue"]) if run}
        self._last_seen.update({run_id: (run, now) for run_id, run in runs.items()})
        for run in reversed(stored.value or []):
            seen, seen_at = self._last_seen.get(run["id"], (run, now))
            # The list of stored runs may be older than the view that this one has just left.
            runs.setdefault(run["id"], seen if now - seen_at < stored.age else run)
        return runs

    def _trainers(self, view: View, run: RunStatus | None) -> dict[str, str]:
        """The machines that a run's cells and log name, some of which may have gone."""
        if run is None:
            return {}
        names = self.watch(run["id"]).names
        names |= {c["machine"]: c["node"] for c in run["cells"] if c["machine"] and c["node"]}
        known = {node["name"] for node in view.status["nodes"]}
        return {machine: name for machine, name in names.items() if machine not in known}


class RunWatch:
    """What is gathered about one run while it is looked at."""

    def __init__(self, board: Board, run_id: str) -> None:
        self._board, self._feed, self._run_id = board, board.feed, run_id
        self.gallery = Gallery(board.feed, functools.partial(board.account, run_id))
        self._details = Refreshed(self._gather, seconds=1, patience=2, rest=5)
        self._history = History()
        self._cursor: Cursor = {}
        self._logged: object = None
        self._run: RunStatus | None = None
        self._manifest = functools.lru_cache(1)(lambda key: manifest_of(self._feed.generators(key)))

    @property
    def names(self) -> dict[str, str]:
        return dict(self._history.names)

    def details(self) -> dict[str, Any]:
        """The curves, the trend and the mixture's members."""
        reading = self._details.get()
        is_late = reading.value and reading.age > _STALE_CURVES_SECONDS
        error = reading.error or ("a node is slow to answer" if is_late else "")
        return {"error": error, "details": reading.value}

    def completed(self, run: RunStatus) -> RunStatus:
        """A run that nobody works on, with the cells that its log and checkpoints tell of."""
        known = self._run
        if not (known and _is_idle(run) and _stage(known) == _stage(run)):
            return run
        held = {cell["cell"]: cell for cell in run["cells"] if cell["owner"]}
        cells = [held.get(cell["cell"], cell) for cell in known["cells"]]
        return known | {"cells": cells}

    def _gather(self) -> dict[str, Any]:
        run = self._board.account(self._run_id)
        # A result comes with the log that stands, in which lost generations have no part.
        logged = (run["training"], run["result"] and run["result"]["log"])
        if logged != self._logged:
            self._history, self._cursor, self._logged = History(), {}, logged
        for text in self._feed.new_lines(run, self._cursor):
            self._history.add(text)
        if _is_idle(run):
            run = run | {"cells": [self._history.completed(cell) for cell in run["cells"]]}
        self._run = run
        curves = self._history.curves(run["cells"], self._board.machines_by_name())
        return curves | {"trend": trend_of(curves), "result": self._result(run)}

    def _result(self, run: RunStatus) -> dict[str, Any] | None:
        if (key := self._feed.mixture_key(run)) is None:
            return None
        try:
            manifest = self._manifest(key)
        except (InputError, NodeError) as error:
            return {"error": str(error)}
        members = [
            {name: member.get(name) for name in ("cell", "generation", "weight")}
            for member in manifest["members"]
        ]
        return {"members": members, "score": manifest.get("score")}


class _Machines:
    """Numbers the machines in the order they were first seen, so that each keeps its colour."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}

    def note(self, machine: str, name: str) -> None:
        self._names[machine] = name

    def described(self) -> dict[str, dict[str, object]]:
        names = distinct_names(self._names.copy())
        return {
            machine: {"name": name, "number": number}
            for number, (machine, name) in enumerate(names.items())
        }


def _is_idle(run: RunStatus) -> bool:
    return has_ended(run) or run["state"] == "interrupted"


def _stage(run: RunStatus) -> tuple[object, ...]:
    """What changes whenever a run that nobody works on has become another."""
    mixture = run["result"] and run["result"]["mixture"]
    return run["state"], run["training"], run["generations"], run["time_limit"], mixture


def _summary(run: RunStatus) -> dict[str, object]:
    return {
        "id": run["id"],
        "name": run["name"],
        "state": run["state"],
        "progress": run["progress"],
        "score": run["result"]["score"] if run["result"] else None,
    }


def _staleness(reading: Reading[View]) -> dict[str, object] | None:
    """How old the figures are and why, unless they are fresh."""
    is_late = reading.age > _STALE_SECONDS and (reading.value is None or reading.value.is_live)
    if reading.error or is_late:
        seconds = round(reading.age) if reading.value else None
        return {"seconds": seconds, "reason": reading.error or "the daemon does not answer"}
    if reading.value and reading.value.silence > _STALE_FOLDER_SECONDS:
        reason = "nothing writes to this folder; the run was interrupted, or goes on elsewhere"
        return {"seconds": round(reading.value.silence), "reason": reason}
    return None
