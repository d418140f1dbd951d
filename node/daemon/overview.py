"""Describes the cluster as this node sees it."""

from collections.abc import Mapping, Set
from typing import NamedTuple

from lipnode import __version__
from lipnode.node.status import CellStatus, NodeStatus, ResultStatus, RunState, RunStatus, Status
from lipnode.node.store.formats import Plan
from lipnode.node.store.state import StateDir
from lipnode.protocol import gossip
from lipnode.protocol.agreement import all_finished
from lipnode.protocol.peer import Peer
from lipnode.protocol.records import Claim, Record
from lipnode.protocol.runs import Run


class Activity(NamedTuple):
    """What a node knows of itself beyond its record."""

    # Both of the stage that it serves.
    plan: Plan | None
    waiting: str
    workers: int
    submitted: Set[str]
    bytes_fetched: Mapping[str, int]


def describe(peer: Peer, state: StateDir, activity: Activity, run_id: str | None) -> Status:
    run = peer.runs.get(run_id) if run_id else peer.run
    live = [peer.record, *sorted(peer.live(), key=lambda record: (record.name, record.id))]
    present = {record.machine for record in live}
    lost = {
        record.machine: record
        for record in peer.gone()
        if not record.left and record.machine not in present
    }
    queue = sorted(
        (other for other in peer.runs.values() if other.is_open and other is not run),
        key=lambda r: r.clock,
    )
    return {
        "version": 1,
        "lipnode": __version__,
        "protocol": gossip.VERSION,
        "workers": activity.workers,
        "nodes": [_node(record, True) for record in live]
        + [_node(record, False) for record in lost.values()],
        "run": _run(peer, state, activity, run) if run else None,
        "queue": [_run(peer, state, activity, other) for other in queue],
        "bytes_fetched": dict(activity.bytes_fetched),
        "events": [],
    }


def _node(record: Record, live: bool) -> NodeStatus:
    return {
        "id": record.id,
        "machine": record.machine,
        "name": record.name,
        "live": live,
        "addresses": list(record.addresses),
        "devices": record.devices,
        "slots": record.slots,
        "cells": [claim.cell for claim in record.claims] if live else [],
        "samples_per_second": record.samples_per_second,
        "standby": record.standby.cause if record.standby else None,
        "trouble": record.standby.message if record.standby else "",
    }


def _run(peer: Peer, state_dir: StateDir, activity: Activity, run: Run) -> RunStatus:
    members = [record for record in (peer.record, *peer.live()) if record.stage == run.stage]
    is_served = peer.record.stage == run.stage
    plan = activity.plan if is_served else None
    cells, state = _cells(run, members, plan), _state(run, members)
    if state == "queued" and (peer.run is None or peer.run.id == run.id or not peer.run.is_open):
        state = "waiting"  # This node is about to take it up.
    waiting = activity.waiting if is_served else ""
    if state == "queued" and peer.run:
        waiting = f"the cluster is busy with {peer.run.name} ({peer.run.id})"
    if state == "training" and run.ending:
        waiting = waiting or "scoring the generators for the mixture"
    progress, seconds_left = _progress(run, cells, members, plan)
    return {
        "id": run.id,
        "name": run.name,
        "request": run.request,
        "training": run.training,
        "plan": run.plan.blob if run.plan else None,
        "state": state,
        "waiting": waiting,
        "failure": run.failure.message if run.failure else "",
        "failure_cause": run.failure.cause if run.failure else None,
        "grid": run.plan.grid if run.plan else None,
        "generations": run.limits.generations,
        "time_limit": run.limits.seconds,
        "trained_seconds": round(run.trained_seconds, 2),
        "progress": 1 if state in ("agreeing", "done") else progress,
        "seconds_left": seconds_left if state == "training" else None,
        "scorer": plan.scorer_name if plan else None,
        "cells": cells,
        "result": _result(peer, state_dir, run),
        "submitted_here": run.id in activity.submitted,
    }


def _state(run: Run, members: list[Record]) -> RunState:
    if run.failure:
        return "failed"
    if not run.is_open:
        return "cancelled" if run.cancelled else "done"
    if not members:
        return "queued"
    if any(member.result for member in members) or (
        run.plan and all_finished(run.plan.grid, members)
    ):
        return "agreeing"
    return "training" if any(member.claims for member in members) else "waiting"


def _cells(run: Run, members: list[Record], plan: Plan | None) -> list[CellStatus]:
    held = [(member, claim) for member in members for claim in member.claims]
    held.sort(key=lambda pair: (pair[1].generation, pair[0].id))
    owners: dict[int, tuple[Record | None, Claim]] = {
        claim.cell: (member, claim) for member, claim in held
    }
    cells: list[CellStatus] = []
    for cell in range(run.plan.grid.size if run.plan else 0):
        owner, claim = owners.get(cell, (None, Claim(cell)))
        cells.append(
            {
                "cell": cell,
                "niche": plan.cell_niches[cell] if plan else None,
                "owner": owner.id if owner else None,
                "machine": owner.machine if owner else None,
                "node": owner.name if owner else None,
                "generation": claim.generation,
                "score": claim.score,
                "finished": claim.finished,
            }
        )
    return cells


def _progress(
    run: Run, cells: list[CellStatus], members: list[Record], plan: Plan | None
) -> tuple[float, float | None]:
    """The part that is done and the seconds that are left, by whichever limit comes first."""
    generations, seconds = run.limits
    parts = [0.0]
    seconds_left = []
    if seconds:
        parts.append(run.trained_seconds / seconds)
        seconds_left.append(seconds - run.trained_seconds)
    if generations and cells:
        wanted = generations * len(cells)
        trained = sum(min(cell["generation"], generations) for cell in cells)
        parts.append(trained / wanted)
        speed = sum(member.samples_per_second for member in members)
        if plan and speed:
            seconds_left.append((wanted - trained) * plan.config.samples_per_generation / speed)
    return min(1, max(parts)), round(max(0, min(seconds_left)), 1) if seconds_left else None


def _result(peer: Peer, state: StateDir, run: Run) -> ResultStatus | None:
    store = state.runs.get(run.id)
    result = store.stored.results.get(run.stage) if store else None
    if result is None:
        return None
    # Those that left with a result in hand took part in the agreement too.
    others = [*peer.live(), *(record for record in peer.gone() if record.left and record.result)]
    held = [result, *(record.result for record in others if record.stage == run.stage)]
    return {
        "mixture": result.mixture,
        "picture": result.picture,
        "log": result.log,
        "score": result.score,
        "cells": result.cells,
        "agreed_by": held.count(result),
        "members": len(held),
    }
