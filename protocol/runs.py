"""What the cluster knows about a run.

Any node may change it, and `merged` joins any two versions in any order.
"""

import functools
import hashlib
import math
from collections.abc import Iterable, Sequence
from typing import Annotated, NamedTuple, Self

from pydantic import AliasChoices, Field, FiniteFloat

from lipnode.protocol.grid import MAX_CELLS, Grid
from lipnode.protocol.records import FailureCause, Hash, Id, Label, Message, Natural

# It also names a folder.
Name = Annotated[str, Field(pattern=r"^\w[\w .+-]{0,63}$")]
Seconds = Annotated[FiniteFloat, Field(ge=0)]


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


class PlanRef(Message):
    """Names one training of a run, and the blob of its plan (the grid, scorer and niches)."""

    blob: Hash
    rows: Annotated[int, Field(ge=1, le=MAX_CELLS)]
    columns: Annotated[int, Field(ge=1, le=MAX_CELLS)]
    # Drawn by the node that made the plan, since two that never met may make the same one.
    # The first release drew none.
    nonce: Id | None = None
    # The bit length of the highest generation. Were it finer, two rival trainings could each stay
    # ahead of the other's news.
    progress: Natural = 0
    # This training has had an agreed mixture.
    has_result: bool = False

    def model_post_init(self, context: object) -> None:
        if self.rows * self.columns > MAX_CELLS:
            raise ValueError(f"a grid has at most {MAX_CELLS} cells")

    @property
    def grid(self) -> Grid:
        return Grid(self.rows, self.columns)

    @property
    def training(self) -> Id:
        return self.nonce or self.blob[:12]

    def merged(self, other: Self) -> Self:
        """The most advanced wins, then one that has a mixture, then the lowest hash."""
        return min(
            self,
            other,
            key=lambda each: (-each.progress, not each.has_result, each.blob, each.nonce or ""),
        )


class Verdict(NamedTuple):
    """One node's finding that a run cannot train."""

    # The run's training time when it was found. Any more training shows that it was mistaken.
    trained_seconds: Seconds
    cause: FailureCause
    message: Label


class Run(Message):
    # The hash of the config without its limits and of the data, so that equal starts are one run.
    request: Hash
    attempt: Natural = 0
    name: Name
    # A Lamport clock, which orders the queue.
    clock: Natural = 0
    # The first release stored it under another name.
    plan: PlanRef | None = Field(None, validation_alias=AliasChoices("plan", "resolution"))
    trained_seconds: Seconds = 0

    # New limits, or a retry after a failure, start a new leg, which goes on from the last
    # checkpoints. A leg that is done or cancelled never reopens.
    leg: Natural = 0
    limits: Limits
    min_nodes: Natural = 1
    stop: bool = False
    cancelled: bool = False
    done: bool = False
    verdict: Verdict | None = None

    @property
    def id(self) -> Id:
        return short_hash(self.request, self.attempt)

    @property
    def training(self) -> Id | None:
        """Tells apart trainings of this run that began without knowing of each other.

        There is none until the run has a plan. It lasts through resuming and new limits, and
        changes only when two trainings meet and the other one wins.
        """
        return self.plan.training if self.plan else None

    @property
    def stage(self) -> Id:
        """Names the leg and the training. Claims and results never carry over to another stage."""
        leg = (self.request, self.attempt, self.leg, *self.limits)
        plan = self.plan
        if plan and plan.nonce:
            return short_hash(*leg, plan.blob, plan.nonce)
        return short_hash(*leg, plan and plan.blob)

    @property
    def failure(self) -> Verdict | None:
        """Why the run has failed, if it has.

        A node that is cut off may find that it cannot train a run that others are training.
        Their training time then overrules it.
        """
        if self.verdict is None or self.done or self.cancelled:
            return None
        return self.verdict if self.verdict.trained_seconds >= self.trained_seconds else None

    @property
    def is_open(self) -> bool:
        return not (self.done or self.cancelled or self.failure)

    @property
    def started(self) -> bool:
        return self.plan is not None and self.plan.progress > 0

    @property
    def ending(self) -> bool:
        """Whether cells should finish now, whatever their generation."""
        return self.stop or self.trained_seconds >= (self.limits.seconds or math.inf)

    def with_limits(self, limits: Limits, min_nodes: int) -> "Run":
        """The run's next leg."""
        return Run(
            request=self.request,
            attempt=self.attempt,
            name=self.name,
            clock=self.clock,
            plan=self.plan,
            trained_seconds=self.trained_seconds,
            leg=self.leg + 1,
            limits=limits,
            min_nodes=min_nodes,
        )

    def planned(self, plan: PlanRef) -> Self:
        return self.model_copy(update={"plan": plan})

    def reaching(self, generation: int) -> Self:
        """The run after one of its cells has trained this many generations."""
        plan = self.plan
        if plan is None or plan.progress >= generation.bit_length():
            return self
        return self.planned(plan.model_copy(update={"progress": generation.bit_length()}))

    def agreed(self) -> Self:
        plan = self.plan and self.plan.model_copy(update={"has_result": True})
        return self.model_copy(update={"done": True, "plan": plan})

    def failed(self, cause: FailureCause, message: Label, unheard_seconds: float = 0) -> Self:
        """`unheard_seconds` allows for training that has ended but may not have been heard of."""
        verdict = Verdict(self.trained_seconds + unheard_seconds, cause, message)
        return self.model_copy(update={"verdict": verdict})

    def merged(self, other: Self) -> Self:
        if self == other:
            return self
        older, newer = sorted((self, other), key=lambda run: (run.leg, run.limits.order))
        plans = [run.plan for run in (self, other) if run.plan]
        update: dict[str, object] = {
            "name": min(self.name, other.name),
            "clock": min(self.clock, other.clock),
            "trained_seconds": max(self.trained_seconds, other.trained_seconds),
            "plan": plans[0].merged(plans[-1]) if plans else None,
        }
        if (older.leg, older.limits) == (newer.leg, newer.limits):
            for field in ("min_nodes", "stop", "cancelled", "done"):
                update[field] = max(getattr(self, field), getattr(other, field))
            update["verdict"] = max(filter(None, (self.verdict, other.verdict)), default=None)
        return newer.model_copy(update=update)


def choose(current: Run | None, known: Iterable[Run]) -> Run | None:
    """The run that a node serves.

    One that is training is never interrupted; otherwise the oldest goes first.
    """
    if current and current.is_open and current.started:
        return current
    waiting = [run for run in known if run.is_open]
    return min(waiting, key=lambda run: (not run.started, run.clock, run.id), default=current)


def admit(asked: Run, again: bool, known: Sequence[Run]) -> Run:
    """The run that a command means.

    It is a new one, or the same request's latest attempt: resumed, extended or tried again.
    """
    asked = asked.model_copy(update={"clock": 1 + max((run.clock for run in known), default=0)})
    attempts = [run for run in known if run.request == asked.request]
    if not attempts:
        return asked
    newest = max(run.attempt for run in attempts)
    latest = functools.reduce(Run.merged, (run for run in attempts if run.attempt == newest))
    if latest.cancelled or (again and (latest.started or not latest.is_open)):
        return asked.model_copy(update={"attempt": newest + 1})
    if latest.failure and not latest.started:  # Its plan may be what failed.
        return asked.model_copy(update={"attempt": newest + 1})
    if latest.done:
        needs_leg = _is_extended_by(latest, asked.limits)
    else:
        needs_fewer_nodes = asked.min_nodes < latest.min_nodes and not latest.started
        needs_leg = bool(latest.failure) or latest.limits != asked.limits or needs_fewer_nodes
    return latest.with_limits(asked.limits, asked.min_nodes) if needs_leg else latest


def _is_extended_by(run: Run, limits: Limits) -> bool:
    """Whether `limits` ask for training that a finished run has not had."""
    time_is_left = run.trained_seconds < (limits.seconds or math.inf)
    if limits == run.limits or not time_is_left:
        return False
    ended_on_generations = not run.ending and run.limits.generations is not None
    return not ended_on_generations or limits.order[0] > run.limits.order[0]
