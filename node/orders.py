"""What the daemon and a worker say to each other, as JSON lines on the worker's pipes.

The daemon sends the state that it wants, and tasks. The worker sends reports, and one answer to
each task.
"""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from lipnode.node.config.schema import Section
from lipnode.node.devices import Gpu
from lipnode.node.store.formats import Checkpoint
from lipnode.node.store.log_line import LogLine, MixtureScore
from lipnode.protocol.records import Claim, Result
from lipnode.protocol.runs import Limits, PlanRef

HEARTBEAT_SECONDS = 0.5


class Job(Section):
    """One stage of one run, on one device. When it changes, the worker starts afresh."""

    run: str
    stage: str
    plan: str
    limits: Limits
    device: str
    # The most threads that it may train on.
    threads: int = 1
    # The part of the device's free memory that is this worker's.
    memory_share: float
    # Lowered after running out of memory.
    largest_stack: int
    # Off after a crash in a stack or a CUDA graph, which not every GPU and driver supports.
    fast_paths: bool


class CellCommand(Section):
    # New each time that a cell is handed to a worker, so that a late report is known as one.
    assignment: int
    action: Literal["train", "hold", "release"]
    checkpoint: Checkpoint | None


class DesiredState(Section):
    """All that a worker should be doing. Each replaces the last."""

    kind: Literal["desired"] = "desired"
    job: Job | None = None
    cells: dict[int, CellCommand] = Field(default_factory=dict)
    # The blobs of neighbours' weights that are on this machine, by cell and generation.
    neighbours: dict[int, dict[int, str]] = Field(default_factory=dict)
    # The run's training time. It may be a second old: the worker counts on from it.
    trained_seconds: float = 0
    # Cells are to finish now, because the time is up or the run was stopped.
    ending: bool = False
    # The node is giving up its cells, because it is stopping or paused.
    leaving: bool = False


class _Task(Section):
    # Repeated in the answer.
    id: int = 0


class Resolve(_Task):
    """Turn a request into a plan. The answer is `Resolved`."""

    kind: Literal["resolve"] = "resolve"
    request: str
    lanes: int
    device: str
    cache: Path
    # The node's other workers have nothing to do until there is a plan.
    threads: int = 1
    # The run's time limit, which sizes its networks.
    seconds: float | None = None


class Solve(_Task):
    """Choose the mixture's weights. The answer is `Solved` or `Outdated`."""

    kind: Literal["solve"] = "solve"
    cells: tuple[Checkpoint, ...]


class Assemble(_Task):
    """Write and score the mixture. The answer is `Assembled`, `RunFailed` or `Outdated`."""

    kind: Literal["assemble"] = "assemble"
    cells: tuple[Checkpoint, ...]
    mixture_weights: dict[str, float]
    log: str


class ScoreMixture(_Task):
    """Score the grid as it is now. The answer is `Scored` or `Outdated`."""

    kind: Literal["score-mixture"] = "score-mixture"
    cells: tuple[Checkpoint, ...]


class _Answer(Section):
    task: int


class Resolved(_Answer):
    kind: Literal["resolved"] = "resolved"
    plan: PlanRef


class Solved(_Answer):
    kind: Literal["solved"] = "solved"
    # By the blob of each generator that is worth including.
    mixture_weights: dict[str, float]


class Assembled(_Answer):
    kind: Literal["assembled"] = "assembled"
    result: Result


class Scored(_Answer):
    kind: Literal["scored"] = "scored"
    score: MixtureScore


class RunFailed(_Answer):
    """The run has no result worth keeping, and no other node would find one."""

    kind: Literal["run-failed"] = "run-failed"
    reason: str


class Outdated(_Answer):
    """The worker's job ended while the task was on its way."""

    kind: Literal["outdated"] = "outdated"


class Hello(Section):
    """A worker's first report."""

    kind: Literal["hello"] = "hello"
    gpus: tuple[Gpu, ...]


class Ready(Section):
    """The job is loaded, and the worker can hold this many cells."""

    kind: Literal["ready"] = "ready"
    stage: str
    slots: int


class Progress(Section):
    """A cell was restored, trained for a generation, released or finished."""

    kind: Literal["progress"] = "progress"
    assignment: int
    claim: Claim
    checkpoint: Checkpoint | None = None
    released: bool = False
    line: LogLine | None = None
    # Of the whole worker, when the generation was long enough to tell.
    samples_per_second: float | None = None


class Unreadable(Section):
    """A cell's checkpoint is damaged, and the worker has let the cell go."""

    kind: Literal["unreadable"] = "unreadable"
    assignment: int
    checkpoint: Checkpoint
    reason: str


class Heartbeat(Section):
    """Sent every `HEARTBEAT_SECONDS` from a thread of its own, and before a risky step."""

    kind: Literal["heartbeat"] = "heartbeat"
    # The work has moved on since the last heartbeat. A worker whose work never does is hung.
    advanced: bool = True
    # It was busy training cells since the last heartbeat. Only then does the run's time count.
    training: bool = False
    # What it is doing, for the `Fault` of a worker that dies or hangs without sending one.
    stack: int = 1
    on_fast_path: bool = False


class Fault(Section):
    """Why a worker is about to exit."""

    kind: Literal["fault"] = "fault"
    # Neither "input" nor "diverged" gets better with another try on this node.
    cause: Literal["input", "diverged", "memory", "disk", "damage", "crash"]
    message: str
    # How many cells it was training at once, and whether in a stack or graph on a GPU.
    stack: int = 1
    on_fast_path: bool = False


class Notice(Section):
    """A warning for the daemon's log."""

    kind: Literal["notice"] = "notice"
    message: str


Task = Resolve | Solve | Assemble | ScoreMixture
Answer = Resolved | Solved | Assembled | Scored | RunFailed | Outdated
Report = Hello | Ready | Progress | Unreadable | Heartbeat | Fault | Notice | Answer

TO_WORKER: TypeAdapter[DesiredState | Task] = TypeAdapter(
    Annotated[DesiredState | Task, Field(discriminator="kind")]
)
FROM_WORKER: TypeAdapter[Report] = TypeAdapter(Annotated[Report, Field(discriminator="kind")])
