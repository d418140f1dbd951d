"""What the cluster knows about a run. Any node may change it, and `merged` joins any two versions in any order."""

import functools
import hashlib
import math
from collections.abc import Iterable, Sequence
from typing import Annotated, NamedTuple, Self

from pydantic import Field, FiniteFloat

from lipnode.protocol.grid import MAX_CELLS, Grid
from lipnode.protocol.records import Hash, Id, Message, Natural

# It also names a folder.
Name = Annotated[str, Field(pattern=r"^\w[\w .+-]{0,63}$")]


@functools.lru_cache(4096, typed=True)
def short_hash(*parts: object) -> str:
    return hashlib.sha256("/".join(map(str, parts)).encode()).hexdigest()[:12]


class Limits(NamedTuple):
    """The first that is reached ends the run."""

    generations: Natural | None = None
    seconds: Annotated[FiniteFloat, Field(gt=0)] | None = None

    @property
    def order(self) -> tuple[float, float]:
        return (
            math.inf if self.generations is None else self.generations,
            self.seconds or math.inf,
        )


class Resolution(Message):
    """What a starter worked out for itself (the grid, the scorer, the shares), as a blob."""

    blob: Hash
    rows: Annotated[int, Field(ge=1, le=MAX_CELLS)]
    columns: Annotated[int, Field(ge=1, le=MAX_CELLS)]
    # The bit length of the highest generation. Were it finer, two rivals could each stay ahead of the other's news.
    progress: Natural = 0

    def model_post_init(self, context: object) -> None:
        if self.rows * self.columns > MAX_CELLS:
            raise ValueError(f"a grid has at most {MAX_CELLS} cells")

    @property
    def grid(self) -> Grid:
        return Grid(self.rows, self.columns)

    def merged(self, other: Self) -> Self:
        """The most advanced wins, then the lowest hash."""
        return min(self, other, key=lambda each: (-each.progress, each.blob))


class Run(Message):
    # The hash of the config without its limits and of the data, so that equal starts are one run.
    request: Hash
    attempt: Natural = 0
    name: Name
    # A Lamport clock, which orders the queue.
    clock: Natural = 0
    resolution: Resolution | None = None
    trained_seconds: Annotated[FiniteFloat, Field(ge=0)] = 0

    # New limits start a new leg, which goes on from the last checkpoints. A leg that has ended never reopens.
    leg: Natural = 0
    limits: Limits
    min_nodes: Natural = 1
    stop: bool = False
    cancelled: bool = False
    done: bool = False

    @property
    def id(self) -> Id:
        return short_hash(self.request, self.attempt)

    @property
    def stage(self) -> Id:
        """Names the leg and the resolution. Claims and results never carry over from one stage to another."""
        return short_hash(
            self.request,
            self.attempt,
            self.leg,
            *self.limits,
            self.resolution and self.resolution.blob,
        )

    @property
    def is_open(self) -> bool:
        return not (self.done or self.cancelled)

    @property
    def started(self) -> bool:
        return self.resolution is not None and self.resolution.progress > 0

    @property
    def ending(self) -> bool:
        """Whether cells should finish now, whatever their generation."""
        return self.stop or self.trained_seconds >= (self.limits.seconds or math.inf)

    def with_limits(self, limits: Limits, min_nodes: int) -> Self:
        fresh = {"stop": False, "cancelled": False, "done": False}
        return self.model_copy(
            update={"leg": self.leg + 1, "limits": limits, "min_nodes": min_nodes, **fresh}
        )

    def merged(self, other: Self) -> Self:
        if self == other:
            return self
        older, newer = sorted((self, other), key=lambda run: (run.leg, run.limits.order))
        resolutions = [run.resolution for run in (self, other) if run.resolution]
        update: dict[str, object] = {
            "name": min(self.name, other.name),
            "clock": min(self.clock, other.clock),
            "trained_seconds": max(self.trained_seconds, other.trained_seconds),
            "resolution": resolutions[0].merged(resolutions[-1]) if resolutions else None,
        }
        if (older.leg, older.limits) == (newer.leg, newer.limits):
            for field in ("min_nodes", "stop", "cancelled", "done"):
                update[field] = max(getattr(self, field), getattr(other, field))
        return newer.model_copy(update=update)


def choose(current: Run | None, known: Iterable[Run]) -> Run | None:
    """The run that a node serves. One that is training is never interrupted; otherwise the oldest goes first."""
    if current and current.is_open and current.started:
        return current
    waiting = [run for run in known if run.is_open]
    return min(waiting, key=lambda run: (not run.started, run.clock, run.id), default=current)


def admit(asked: Run, again: bool, known: Sequence[Run]) -> Run:
    """The run that a command means: a new one, or the same request's latest attempt, resumed or extended."""
    asked = asked.model_copy(update={"clock": 1 + max((run.clock for run in known), default=0)})
    attempts = [run for run in known if run.request == asked.request]
    if not attempts:
        return asked
    newest = max(run.attempt for run in attempts)
    latest = functools.reduce(Run.merged, (run for run in attempts if run.attempt == newest))
    if latest.cancelled or (again and (latest.started or latest.done)):
        return asked.model_copy(update={"attempt": newest + 1})
    if latest.done:
        changed = _is_extended_by(latest, asked.limits)
    else:
        changed = latest.limits != asked.limits or (
            asked.min_nodes < latest.min_nodes and not latest.started
        )
    return latest.with_limits(asked.limits, asked.min_nodes) if changed else latest


def _is_extended_by(run: Run, limits: Limits) -> bool:
    """Whether `limits` ask for training that a finished run has not had."""
    time_is_left = run.trained_seconds < (limits.seconds or math.inf)
    if limits == run.limits or not time_is_left:
        return False
    ended_on_generations = not run.ending and run.limits.generations is not None
    return not ended_on_generations or limits.order[0] > run.limits.order[0]
