"""Progress as it happens: a live panel on a terminal, and plain lines anywhere else."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from lipnode.cli import wording
from lipnode.node.status import Status

logger = logging.getLogger(__name__)

_LINE_EVERY_SECONDS = 10


class View(Protocol):
    def show(self, status: Status) -> None: ...
    def stop(self) -> None: ...


class Lines:
    def __init__(self) -> None:
        self._said: object = None
        self._said_at = 0.0

    def show(self, status: Status) -> None:
        run = status["run"]
        gist = run and (run["id"], run["state"], run["waiting"], run["failure"])
        due = (
            run
            and run["state"] == "training"
            and time.monotonic() > self._said_at + _LINE_EVERY_SECONDS
        )
        if (
            run
            and (run["state"] not in ("queued", "waiting") or run["waiting"] or run["failure"])
            and (gist != self._said or due)
        ):
            self._said, self._said_at = gist, time.monotonic()
            scores = sorted(cell["score"] for cell in run["cells"] if cell["score"] is not None)
            spread = (
                f"; cells' FID {wording.score(scores[0])} to {wording.score(scores[-1])}"
                if due and scores
                else ""
            )
            logger.info("%s%s", wording.headline(run), spread)

    def stop(self) -> None:
        """Lines leave nothing to put away."""


@contextmanager
def open_view() -> Iterator[View]:
    view: View = Lines()
    if sys.stderr.isatty():
        from lipnode.cli.panel import Panel

        view = Panel()
    try:
        yield view
    finally:
        view.stop()
