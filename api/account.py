"""The account of a run where no daemon gives it: in its run folder, or from what is stored of it.

It has the shape of `lipnode status --json`, so that the dashboard shows all three alike.
"""

import json
from collections.abc import Iterable
from pathlib import Path

import msgspec

from lipnode import __version__
from lipnode.api.run_folder import STATUS
from lipnode.node.status import CellStatus, ResultStatus, RunState, RunStatus, Status, has_ended
from lipnode.node.store import atomic
from lipnode.node.store.formats import Checkpoint, Plan, StoredRun
from lipnode.protocol import gossip
from lipnode.protocol.runs import Run

_MOST_EVENTS = 500


def read(folder: Path) -> Status | None:
    """What a run folder last heard of its run. None if it has no readable account."""
    try:
        return msgspec.json.decode((folder / STATUS).read_bytes(), type=Status)
    except (FileNotFoundError, ValueError):
        return None


def save(folder: Path, status: Status) -> None:
    """Store the status of a folder's run, keeping what only an earlier account knew."""
    run, earlier = status["run"], read(folder)
    assert run
    events = [event for event in status["events"] if event["run"] in (None, run["id"])]
    if earlier and earlier["run"]:
        if _knows_the_end_better(earlier["run"], run):
            return
        since = events[0]["time"] if events else float("inf")
        events = [event for event in earlier["events"] if event["time"] < since] + events
    stored = status | {"queue": [], "events": events[-_MOST_EVENTS:]}
    atomic.write(folder / STATUS, json.dumps(stored).encode())


def _knows_the_end_better(earlier: RunStatus, later: RunStatus) -> bool:
    """Only a daemon that saw a run end knows who held its cells."""
    endings = [
        (run["state"], run["result"] and run["result"]["mixture"]) for run in (earlier, later)
    ]
    owned = [sum(bool(cell["owner"]) for cell in run["cells"]) for run in (earlier, later)]
    return has_ended(later) and endings[0] == endings[1] and owned[0] > owned[1]


def without_nodes(run: RunStatus | None) -> Status:
    """The status of a cluster in which nothing is running."""
    return {
        "version": 1,
        "lipnode": __version__,
        "protocol": gossip.VERSION,
        "workers": 0,
        "nodes": [],
        "run": run,
        "queue": [],
        "bytes_fetched": {},
        "events": [],
    }


def of_stored(
    stored: StoredRun, plan: Plan | None = None, checkpoints: Iterable[Checkpoint] = ()
) -> RunStatus:
    """A run that no node is working on. Its cells are listed only if its plan is given."""
    run = stored.run
    cells = unheld_cells(plan.cell_niches if plan else ())
    for checkpoint in checkpoints if plan else ():
        cells[checkpoint.cell]["generation"] = checkpoint.generation
        cells[checkpoint.cell]["score"] = checkpoint.snapshots[-1].score
    return {
        "id": run.id,
        "name": run.name,
        "request": run.request,
        "training": run.training,
        "plan": run.plan.blob if run.plan else None,
        "state": _state(run),
        "waiting": "",
        "failure": run.failure.message if run.failure else "",
        "failure_cause": run.failure.cause if run.failure else None,
        "grid": run.plan.grid if run.plan else None,
        "generations": run.limits.generations,
        "time_limit": run.limits.seconds,
        "trained_seconds": round(run.trained_seconds, 2),
        "progress": float(run.done),
        "seconds_left": None,
        "scorer": plan.scorer_name if plan else None,
        "cells": cells,
        "result": _result(stored),
        "submitted_here": False,
    }


def unheld_cells(niches: Iterable[int]) -> list[CellStatus]:
    """A cell for each niche number, of which nothing more is known."""
    return [
        CellStatus(
            cell=cell,
            niche=niche,
            owner=None,
            machine=None,
            node=None,
            generation=0,
            score=None,
            finished=False,
        )
        for cell, niche in enumerate(niches)
    ]


def _state(run: Run) -> RunState:
    if run.cancelled:
        return "cancelled"
    if run.done:
        return "done"
    return "failed" if run.failure else "interrupted"


def _result(stored: StoredRun) -> ResultStatus | None:
    """Who agreed on it is not stored, so nobody is counted."""
    if (result := stored.result) is None:
        return None
    return {
        "mixture": result.mixture,
        "picture": result.picture,
        "log": result.log,
        "score": result.score,
        "cells": result.cells,
        "agreed_by": 0,
        "members": 0,
    }
