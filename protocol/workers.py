"""A node's workers as its scheduler sees them: how many, how fast, and what follows a death."""

import statistics
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from lipnode.protocol.grid import MAX_CELLS
from lipnode.protocol.records import Standby, as_label

# Deaths in a row, with no generation trained between them, after which a worker is given up.
MOST_FAILURES = 3
# A worker that lost its cells while its machine was busy would otherwise never be timed again.
SECOND_CHANCE_SECONDS = 300
_SMOOTHING = 0.3
# How many workers start before the grid is known.
_USUAL_CELLS = 12


@dataclass
class Speed:
    """What a worker can be expected to train, in samples a second."""

    _recent: float = 0
    _best: float = 0
    _timed_at: float = 0
    _is_guess: bool = True

    def note(self, samples_per_second: float, now: float) -> None:
        self._recent += (samples_per_second - self._recent) * (1 if self._is_guess else _SMOOTHING)
        self._best = max(self._best, self._recent)
        self._timed_at = now
        self._is_guess = False

    def expected(self, now: float, idle: bool) -> float:
        """0 until it has been timed. After a long rest it is the best so far, until timed again."""
        if idle and now - self._timed_at > SECOND_CHANCE_SECONDS:
            self._recent = self._best
            self._is_guess = True
        return self._recent


class Death(NamedTuple):
    """How a worker's process ended."""

    cause: Literal["input", "diverged", "memory", "damage", "crash"]
    message: str
    # How many cells it was training at once, and whether in a stack or graph on a GPU.
    stack: int = 1
    on_fast_path: bool = False


@dataclass(eq=False)
class Worker:
    """One device's worker. It outlives its processes, and keeps what their deaths have taught."""

    number: int
    # Its process has said hello, and the stage that it has loaded.
    started: bool = False
    ready_for: str | None = None
    offered_slots: int = 0
    slot_cap: int = MAX_CELLS
    stack_cap: int = MAX_CELLS
    fast_paths: bool = True
    speed: Speed = field(default_factory=Speed)
    # Until when it is taken to be training, unless it says so again.
    training_until: float = 0
    failures: int = 0
    # Set when it has been given up for this run. Its process is then not started again.
    standby: Standby | None = None
    # The number of the assignment under which it holds each cell.
    cells: dict[int, int] = field(default_factory=dict)

    @property
    def capacity(self) -> int:
        return min(self.offered_slots, self.slot_cap)

    def slots(self, stage: str) -> int:
        return self.capacity if self.ready_for == stage else 0

    def died(self, death: Death) -> str:
        """Decides how it is restarted, if at all. Returns the decision in words for the log."""
        outcome = self._decide(death)
        self.started = False
        self.ready_for = None
        self.training_until = 0
        self.cells = {}
        return outcome

    def _decide(self, death: Death) -> str:
        if death.cause == "input" or death.cause == "diverged":
            self.standby = Standby(death.cause, as_label(death.message))
            return "standing by"
        if death.cause == "memory" and death.stack > 1 and self.stack_cap > death.stack // 2:
            self.stack_cap = death.stack // 2
            return f"restarting it to train {self.stack_cap} cells at a time"
        if death.cause == "crash" and death.on_fast_path and self.fast_paths:
            self.fast_paths = False
            return "restarting it without stacks or CUDA graphs, which is slower"
        if death.cause == "memory" and len(self.cells) > 1 and self.failures:
            self.slot_cap = len(self.cells) // 2
            return f"restarting it with {self.slot_cap} slots"
        self.failures += 1
        if self.failures < MOST_FAILURES:
            return "restarting it"
        message = as_label(f"its worker keeps failing: {death.message}")
        self.standby = Standby("lost" if death.cause == "damage" else death.cause, message)
        return "giving it up for this run"


class WorkerPool:
    """The workers that should be running. Worker n uses device n."""

    def __init__(self, presumed_devices: int) -> None:
        """`presumed_devices` workers may start together before one has said what there is."""
        self._presumed_devices = presumed_devices
        self.devices: list[str] = []
        self.workers: list[Worker] = []

    def resize(self, cells: int | None) -> None:
        """Has a worker for each device that a grid of this size, or a usual one, can use."""
        wanted = min(cells or _USUAL_CELLS, len(self.devices) or self._presumed_devices)
        while len(self.workers) < wanted:
            self.workers.append(Worker(len(self.workers)))
        while len(self.workers) > wanted and not self.workers[-1].cells:
            self.workers.pop()

    def clear(self) -> None:
        """Stops every worker, which frees its memory and forgets its failures."""
        self.workers = []

    def usable(self) -> list[Worker]:
        return [worker for worker in self.workers if not worker.standby]

    @property
    def standby(self) -> Standby | None:
        """Why no worker is left, if none is."""
        return self.workers[0].standby if self.workers and not self.usable() else None

    def speeds(self, now: float) -> dict[Worker, float]:
        """Samples a second. A worker that has not been timed is taken to be like the others."""
        speeds = {each: each.speed.expected(now, idle=not each.cells) for each in self.usable()}
        typical = statistics.fmean([speed for speed in speeds.values() if speed] or [0])
        return {worker: speed or typical for worker, speed in speeds.items()}

    def planner(self) -> Worker | None:
        """The worker that makes a plan, on its own device and a GPU if it can, once it runs."""
        usable = self.usable() if self.devices else []
        best = min(usable, key=lambda worker: self.devices[worker.number] == "cpu", default=None)
        return best if best and best.started else None
