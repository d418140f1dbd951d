"""Follows runs through a daemon's status, and keeps their folders up to date."""

import logging
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Protocol

from lipnode.api import account, results, run_folder, runs
from lipnode.api.client import Client
from lipnode.api.results import Delivery
from lipnode.api.run_folder import PICTURE, Owner, RunFolder
from lipnode.node.errors import InputError, NodeError
from lipnode.node.status import RunStatus, Status, has_ended
from lipnode.node.store.formats import Plan
from lipnode.protocol.runs import Limits

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
_SERVING_POLL_SECONDS = 0.5
_IDLE_POLL_SECONDS = 1
_PICTURE_SECONDS = 10
_ACCOUNT_SECONDS = 3
# How long a run may have ended without any reachable node holding its mixture.
_LOST_SECONDS = 120
_NO_FOLDER = "writing no run folder (%s); `lipnode result` fetches the mixture"


class View(Protocol):
    """Shows a run's progress."""

    def show(self, status: Status) -> None: ...


OpenView = Callable[[], AbstractContextManager[View]]


class FolderWriter:
    """Copies what a daemon knows of a run into its folder."""

    def __init__(self, client: Client, out: Path | None, again: bool = False) -> None:
        self.client = client
        self._out = out
        self._again = again
        self._folder: RunFolder | None = None
        self._plans: dict[str, Plan] = {}
        self._log_offset = 0
        self._next_picture = 0.0
        self._next_account = 0.0

    def update(self, status: Status, run: RunStatus) -> None:
        """Writes the description, the new lines of the log and, now and then, the rest."""
        if not (run["plan"] and run["scorer"]) or run["state"] == "done":
            return
        folder = self._folder_of(run)
        if has_ended(run) or time.monotonic() > self._next_account:
            self._next_account = time.monotonic() + _ACCOUNT_SECONDS
            account.save(folder.path, status)
        if run["result"]:
            return
        if run["plan"] not in self._plans:
            self._plans[run["plan"]] = Plan.parse(self.client.blob(run["plan"]))
        plan = self._plans[run["plan"]]
        hardware = {node["name"]: node["devices"] for node in status["nodes"] if node["devices"]}
        folder.describe(plan, Limits(run["generations"], run["time_limit"]), hardware)
        text = self.client.own_log(run["id"], self._log_offset)
        self._log_offset += len(text)
        folder.append(text)
        has_samples = any(cell["generation"] for cell in run["cells"])
        if has_samples and time.monotonic() > self._next_picture:
            self._next_picture = time.monotonic() + _PICTURE_SECONDS
            # A preview may just have been replaced, or its holder may just have gone.
            with suppress(InputError):
                folder.write(PICTURE, results.previews(self.client, run["id"], plan))

    def finish(self, run: RunStatus) -> Delivery:
        """Writes the mixture of a run that is done."""
        deadline = time.monotonic() + _LOST_SECONDS
        stored = runs.find(self.client, run["id"])
        while stored.result is None:
            if time.monotonic() > deadline:
                raise NodeError(
                    "the run has ended and no reachable node holds its mixture; --again trains anew"
                )
            time.sleep(_IDLE_POLL_SECONDS)
            stored = runs.find(self.client, run["id"])
        folder = self._folder_of(run)
        delivery = results.deliver(self.client, stored, stored.result, folder)
        status = self.client.status(run["id"])
        if status["run"] and status["run"]["result"]:
            account.save(folder.path, status)
        agreement = "as agreed earlier"
        if held := run["result"]:
            agreement = f"agreed by {held['agreed_by']} of {held['members']}"
        real_fid = results.real_fid(delivery.mixture)
        logger.info(
            "FID %.4g%s on %s with %d samples, %s",
            stored.result.score,
            "" if real_fid is None else f" (real pictures score {real_fid:.2g})",
            delivery.plan.scorer_name,
            10 * delivery.plan.config.score_samples,
            agreement,
        )
        return delivery

    def release_if_unused(self) -> None:
        if self._folder:
            self._folder.release_if_unused()

    def _folder_of(self, run: RunStatus) -> RunFolder:
        """A run has its training once it has a plan, and another if it meets one that wins."""
        assert run["training"]
        assert run["plan"]
        owner = Owner.of(run["id"], run["request"], run["training"], run["plan"])
        if self._folder is None or self._folder.owner != owner:
            self._folder = run_folder.claim(self._out, run["name"], owner, self._again)
            self._log_offset = 0
            logger.info("writing %s", self._folder.path)
        elif self._folder.keep_apart():
            self._log_offset = 0
        return self._folder


def follow(writer: FolderWriter, run_id: str, open_view: OpenView) -> Delivery:
    """Follows a run to its end, and raises an error unless that is a mixture."""
    client = writer.client
    with open_view() as view:
        while True:
            status = client.status(run_id)
            run = status["run"]
            if run is None:
                raise NodeError("the run was removed")
            view.show(status)
            if run["state"] == "done":
                break
            writer.update(status, run)
            if run["state"] == "cancelled":
                raise NodeError(f"{run['name']} was cancelled")
            if run["state"] == "failed":
                raise (InputError if run["failure_cause"] == "input" else NodeError)(run["failure"])
            time.sleep(_POLL_SECONDS)
    return writer.finish(run)


def serve(
    client: Client,
    out: Path | None,
    exit_when_idle: bool,
    open_view: OpenView,
    announce: Callable[[Delivery], None],
) -> None:
    """Follows each run that the daemon serves."""
    logger.info("waiting for a run")
    followed = None
    while True:
        status = client.status()
        run = status["run"]
        if run and not (has_ended(run) and (run["id"], run["state"]) == followed):
            logger.info("serving %s (%s)", run["name"], run["id"])
            run = _serve_run(client, run, out, open_view, announce)
            followed = (run["id"], run["state"])
        elif followed and exit_when_idle and not status["queue"]:
            return
        else:
            time.sleep(_IDLE_POLL_SECONDS)


def _serve_run(
    client: Client,
    run: RunStatus,
    out: Path | None,
    open_view: OpenView,
    announce: Callable[[Delivery], None],
) -> RunStatus:
    """Follows a run until it ends or goes back in the queue, whatever befalls its folder."""
    writer: FolderWriter | None = FolderWriter(client, out)
    with open_view() as view:
        while True:
            status = client.status(run["id"])
            if status["run"] is None:
                return run
            run = status["run"]
            view.show(status)
            try:
                if writer:
                    writer.update(status, run)
            except (OSError, InputError, NodeError) as error:
                logger.warning(_NO_FOLDER, error)
                writer = None
            if has_ended(run) or run["state"] == "queued":
                break
            time.sleep(_SERVING_POLL_SECONDS)
    try:
        if writer and run["state"] == "done":
            announce(writer.finish(run))
        elif writer:
            writer.release_if_unused()
    except (OSError, InputError, NodeError) as error:
        logger.warning(_NO_FOLDER, error)
    return run
