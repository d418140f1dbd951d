"""Trains a run to its end: what `lipnode start RUN` does."""

import logging
from pathlib import Path

from lipnode.api import following, run_folder
from lipnode.api.client import Client, DaemonGoneError
from lipnode.api.following import FolderWriter, OpenView
from lipnode.api.hosting import LocalDaemon
from lipnode.api.results import Delivery
from lipnode.api.submitting import PreparedRun, Wish, explain_admission
from lipnode.node.options import NodeOptions
from lipnode.protocol.runs import Run

logger = logging.getLogger(__name__)


def train_to_end(
    wish: Wish, out: Path | None, options: NodeOptions, open_view: OpenView
) -> Delivery:
    """Submits a run to this machine's daemon, or to one of its own, and follows it."""
    config = wish.config()
    if config is None and out is None and Path(wish.run).expanduser().is_dir():
        out = Path(wish.run).expanduser()
    with LocalDaemon(options) as daemon:
        prepared = PreparedRun.of(wish, config, daemon.client)
        writer = FolderWriter(daemon.client, out, wish.again)
        run = None
        try:
            while True:
                try:
                    if run is None:
                        run = _admit(daemon.client, prepared, out)
                    elif daemon.client.status(run.id)["run"] is None:
                        prepared.repeated().submit(daemon.client)
                    return following.follow(writer, run.id, open_view)
                except DaemonGoneError:
                    if not daemon.replace(run.id if run else None):
                        raise
                    writer.client = daemon.client
        finally:
            writer.release_if_unused()


def _admit(client: Client, prepared: PreparedRun, out: Path | None) -> Run:
    run_folder.check(out, prepared.submission.request)
    run = prepared.submit(client)
    explain_admission(client, run)
    if not run.done:
        logger.info("%s %s (%s)", "resuming" if run.started else "starting", run.name, run.id)
    return run
