"""Follows runs through a daemon's status, keeps their folders up to date, and shows their progress."""

import logging
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from lipnode.api import results
from lipnode.api.client import Client
from lipnode.api.run_folder import PICTURE, RunFolder
from lipnode.cli.views import open_view
from lipnode.node.errors import InputError, NodeError
from lipnode.node.status import RunStatus, Status, has_ended
from lipnode.node.store.formats import Plan
from lipnode.protocol.runs import Limits

if TYPE_CHECKING:  # It brings numpy and Pillow, which a daemon that only serves does without.
    from lipnode.api.submitting import Proposal

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
_IDLE_POLL_SECONDS = 1
_PICTURE_SECONDS = 10
# How long every node must have given up before the run is taken to have failed: another may be about to join.
_FAILURE_SECONDS = 3
_LOST_SECONDS = 120


class Follower:
    def __init__(self, client: Client, folder: RunFolder) -> None:
        self._client, self._folder = client, folder
        self._plans: dict[str, Plan] = {}
        self._log_offset = 0
        self._pictured_at = 0.0

    def update(self, status: Status, run: RunStatus) -> None:
        if not (run["plan"] and run["scorer"]) or run["result"]:
            return
        if run["plan"] not in self._plans:
            self._plans[run["plan"]] = Plan.parse(self._client.blob(run["plan"]))
        plan, hardware = (
            self._plans[run["plan"]],
            {n["name"]: n["devices"] for n in status["nodes"] if n["devices"]},
        )
        self._folder.describe(plan, Limits(run["generations"], run["time_limit"]), hardware)
        text = self._client.read(f"/runs/{run['id']}/log?offset={self._log_offset}")
        self._log_offset += len(text)
        self._folder.append(text)
        if (
            any(cell["generation"] for cell in run["cells"])
            and time.monotonic() > self._pictured_at + _PICTURE_SECONDS
        ):
            self._pictured_at = time.monotonic()
            with suppress(
                InputError
            ):  # A preview that has just been replaced, or whose holder has just gone.
                self._folder.write(PICTURE, results.Cluster(self._client).previews(run["id"], plan))

    def finish(self, run: RunStatus) -> bool:
        """Returns whether the mixture could be had."""
        source = results.Cluster(self._client)
        stored = results.find(source, run["id"])
        if stored.result is None:
            return False
        plan = results.deliver(source, stored.run, stored.result, self._folder)
        held, samples = run["result"], 10 * plan.config.score_samples
        agreement = (
            f"agreed by {held['agreed_by']} of {held['members']}" if held else "as agreed earlier"
        )
        logger.info(
            "FID %.4g on %s with %d samples, %s",
            stored.result.score,
            plan.scorer_name,
            samples,
            agreement,
        )
        results.announce(self._folder, plan)
        return True


def follow_own(client: Client, proposal: "Proposal", out: Path | None) -> None:
    expected = proposal.submit(dry=True)
    folder = RunFolder.claim(out, expected.name, expected.id, expected.request)
    run = proposal.submit()
    if run.id != expected.id:
        folder = RunFolder.claim(out, run.name, run.id, run.request)
    if run.done:
        logger.info(
            "this run has finished already; pass --again to train anew, or a higher limit to extend it"
        )
    else:
        logger.info(
            "%s %s (%s) in %s",
            "resuming" if run.started else "starting",
            run.name,
            run.id,
            folder.path,
        )
    try:
        last = _follow(client, run.id, Follower(client, folder), is_own=True)
    finally:
        folder.release_if_unused()
    if last["state"] == "cancelled":
        raise NodeError(f"{run.name} was cancelled")
    if last["state"] == "failed":
        raise (InputError if last["failure_cause"] == "input" else NodeError)(last["failure"])
    if last["failure"]:
        if not last["trained_seconds"]:  # It would stand at the head of the queue for good.
            client.read(f"/runs/{run.id}/cancel", "POST")
        raise (NodeError if "keeps failing" in last["failure"] else InputError)(last["failure"])


def serve(client: Client, out: Path | None, exit_when_idle: bool) -> None:
    logger.info("waiting for a run")
    followed = None
    while True:
        status = client.status()
        run = status["run"]
        if run and (not has_ended(run) or (run["id"], run["state"]) != followed):
            logger.info("serving %s (%s)", run["name"], run["id"])
            last = _follow(client, run["id"], _serving_follower(client, run, out), is_own=False)
            followed = (last["id"], last["state"])
        elif followed and exit_when_idle and not status["queue"]:
            return
        else:
            time.sleep(_IDLE_POLL_SECONDS)


def _serving_follower(client: Client, run: RunStatus, out: Path | None) -> Follower | None:
    """A node that serves must go on serving, whatever is wrong with its folder."""
    name, identity = run["name"], (run["id"], run["request"])
    for path in (out, out and out / f"{name}-{run['id']}"):
        try:
            return Follower(client, RunFolder.claim(path, name, *identity))
        except InputError:
            continue
        except OSError as error:
            logger.warning(
                "writing no run folder (%s); `lipnode result` fetches the mixture", error
            )
            break
    return None


def _follow(client: Client, run_id: str, follower: Follower | None, is_own: bool) -> RunStatus:
    """Until the run ends. A serving node also lets go of one that it no longer serves."""
    failed_at = ended_at = None
    with open_view() as view:
        while True:
            status, now = client.status(run_id), time.monotonic()
            run = status["run"]
            if run is None:
                raise NodeError("the run was removed")
            view.show(status)
            try:
                if run["state"] == "done":
                    view.stop()
                    ended_at = ended_at or now
                    if follower is None or follower.finish(run):
                        return run
                    if now > ended_at + _LOST_SECONDS:
                        raise NodeError(
                            "the run has ended and no reachable node holds its mixture; --again trains anew"
                        )
                    time.sleep(_IDLE_POLL_SECONDS)
                elif follower:
                    follower.update(status, run)
            except (OSError, InputError, NodeError) as error:
                if is_own:
                    raise
                logger.warning("no longer writing the run folder: %s", error)
                follower = None
            failed_at = (failed_at or now) if run["failure"] and is_own else None
            has_failed = failed_at and (
                len(status["nodes"]) == 1 or now > failed_at + _FAILURE_SECONDS
            )
            if (
                run["state"] in ("cancelled", "failed")
                or has_failed
                or (run["state"] == "queued" and not is_own)
            ):
                return run
            time.sleep(_POLL_SECONDS if is_own else _IDLE_POLL_SECONDS / 2)
