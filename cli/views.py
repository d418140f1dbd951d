"""Progress as it happens: a live panel on a terminal, and plain lines anywhere else."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from lipnode.cli import wording
from lipnode.node.status import Status

if TYPE_CHECKING:
    from lipnode.api.following import View

logger = logging.getLogger(__name__)

_LINE_EVERY_SECONDS = 10


class Lines:
    """Logs a line when a run's state changes, and every few seconds while it trains."""

    def __init__(self) -> None:
        self._last_state: object = None
        self._next_line = 0.0

    def show(self, status: Status) -> None:
        run = status["run"]
        if run is None:
            return
        if run["state"] in ("queued", "waiting") and not (run["waiting"] or run["failure"]):
            return
        state = (run["id"], run["state"], run["waiting"], run["failure"])
        is_due = run["state"] == "training" and time.monotonic() > self._next_line
        if state == self._last_state and not is_due:
            return
        self._last_state = state
        self._next_line = time.monotonic() + _LINE_EVERY_SECONDS
        line = wording.headline(run)
        scores = [cell["score"] for cell in run["cells"] if cell["score"] is not None]
        if is_due and len(scores) == 1:
            line += f"; FID {wording.score(scores[0])}"
        elif is_due and scores:
            line += f"; cells' FID {wording.score(min(scores))} to {wording.score(max(scores))}"
        logger.info("%s", line)


@contextmanager
def open_view() -> Iterator["View"]:
    if not sys.stderr.isatty():
        yield Lines()
        return
    from lipnode.cli.panel import Panel

    panel = Panel()
    try:
        yield panel
    finally:
        panel.stop()
