"""Puts the score of a run's whole mixture in its log, now and then, while it trains."""

from functools import partial

from lipnode.node.daemon.process import WorkerProcess
from lipnode.node.daemon.results import RunResults
from lipnode.node.daemon.tasks import KeyedTasks
from lipnode.node.orders import Progress
from lipnode.node.store.log_line import MixtureScore
from lipnode.protocol.records import Claim
from lipnode.protocol.runs import Run

# Each score asks every node for its checkpoints, so they get rarer as the run grows.
_LEAST_SECONDS = 1
_GROWTH = 1.02


class MixtureCurve:
    """The work falls to the node that trains the last cell, which has its turn last."""

    def __init__(self, results: RunResults, tasks: KeyedTasks) -> None:
        self._results = results
        self._tasks = tasks
        self._due_at_seconds = 0.0
        self._unlogged: MixtureScore | None = None

    def note(self, run: Run, saved: Claim, worker: WorkerProcess) -> None:
        """A cell has stored a checkpoint. Has the mixture scored, if that is due."""
        assert run.plan
        is_last_cell = saved.cell == run.plan.grid.size - 1
        if is_last_cell and not saved.finished and run.trained_seconds >= self._due_at_seconds:
            self._due_at_seconds = _GROWTH * run.trained_seconds + _LEAST_SECONDS
            self._tasks.start("mixture score", partial(self._score, worker))

    def annotated(self, report: Progress) -> Progress:
        """The report, with any new score in its log line."""
        if report.line is None or self._unlogged is None:
            return report
        line = report.line.model_copy(update={"mixture": self._unlogged})
        self._unlogged = None
        return report.model_copy(update={"line": line})

    async def _score(self, worker: WorkerProcess) -> None:
        self._unlogged = await self._results.score_so_far(worker)
