"""How far a run is towards its limit, and each cell's share of the time that is left."""

import math
from collections.abc import Callable, Collection
from typing import NamedTuple

from lipnode.protocol.runs import Limits

# The daemon's figure for the training time is at most this old, while the run trains.
_STALE_SECONDS = 1.0
# From this generation on, one more or less makes too little difference to cut a generation short.
_MANY_GENERATIONS = 10
# The part of the first turn that is kept for scoring and saving, before those have been timed.
_USUAL_OVERHEAD = 0.2


class RunClock:
    """Follows the training time that the daemon reports, and counts on between its reports."""

    def __init__(
        self, limits: Limits, reported: Callable[[], float], now: Callable[[], float]
    ) -> None:
        self._limits = limits
        self._reported = reported
        self._now = now
        self._last_report = reported()
        self._reported_at = now()

    def trained_seconds(self) -> float:
        report = self._reported()
        if report != self._last_report:
            self._last_report = report
            self._reported_at = self._now()
        return report + min(self._now() - self._reported_at, _STALE_SECONDS)

    def seconds_left(self) -> float:
        return max(0.0, (self._limits.seconds or math.inf) - self.trained_seconds())

    def fraction_done(self, generation: float) -> float:
        """How far the run is towards the nearer of its limits, from 0 to 1.

        `generation` is how many the cell has trained, and may include part of the one under way.
        """
        by_generation = generation / (self._limits.generations or math.inf)
        by_time = self.trained_seconds() / (self._limits.seconds or math.inf)
        return min(1.0, max(by_generation, by_time))


class Allowance(NamedTuple):
    """For how many seconds a stack takes steps in one turn."""

    # Even if the time runs out meanwhile.
    least: float = 0
    most: float = math.inf


class TimeShares:
    """Cells that take turns on one device split the time that is left evenly.

    A round gives each cell one turn. Until the last round, every share is longer than a generation.
    """

    def __init__(self, clock: RunClock) -> None:
        self._clock = clock
        self._had_turn: set[int] = set()
        self._first_share = 0.0
        self._overhead_seconds: float | None = None

    def allowance(
        self, stack: Collection[int], cells: Collection[int], generation: int
    ) -> Allowance:
        """Start the turn of `stack`, which is among the `cells` that share the device."""
        if not self._had_turn.isdisjoint(stack):
            self._had_turn.clear()
        turns = math.ceil(len(set(cells) - self._had_turn) / len(stack))
        share = self._clock.seconds_left() / turns
        if not self._had_turn:
            self._first_share = share
        self._had_turn.update(stack)
        if generation >= _MANY_GENERATIONS or share == math.inf:
            return Allowance()
        # Scoring may take more than was foreseen, and a cell with no training would spoil the
        # mixture. So in a first generation the limit gives way.
        least = self._first_share / 2 if generation == 0 else 0
        if turns == 1:
            return Allowance(least)
        overhead = self._overhead_seconds
        if overhead is None:
            overhead = _USUAL_OVERHEAD * share
        return Allowance(least, max(least, share - overhead))

    def note_overhead(self, seconds: float) -> None:
        """Note what the last turn took beside its steps: selecting, scoring and saving."""
        self._overhead_seconds = seconds
