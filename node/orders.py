"""What the daemon and a worker say to each other: JSON lines on the worker's standard input and output."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from lipnode.node.config.schema import Section
from lipnode.node.store.formats import Checkpoint
from lipnode.protocol.records import Claim, Result
from lipnode.protocol.runs import Resolution


class Job(Section):
    run: str
    stage: str
    plan: str
    generations: int | None
    device: str
    # The part of the device's free memory that is this worker's.
    memory_share: float
    # Lowered after running out of memory.
    largest_stack: int
    # Off after a crash in a stack or a CUDA graph, which not every GPU and driver supports.
    fast_paths: bool


class Order(Section):
    # Counts the times that a cell was handed to a worker, so that a late message cannot pass for a new one.
    tenure: int
    action: Literal["train", "hold", "release"]
    checkpoint: Checkpoint | None


class Orders(Section):
    """All that a worker should be doing. Each replaces the last."""

    kind: Literal["orders"] = "orders"
    job: Job | None = None
    cells: dict[int, Order] = Field(default_factory=dict)
    # Neighbours' weights that are on this machine, by cell and generation.
    neighbours: dict[int, dict[int, str]] = Field(default_factory=dict)
    ending: bool = False
    leaving: bool = False


class Resolve(Section):
    kind: Literal["resolve"] = "resolve"
    request: str
    lanes: int
    device: str
    cache: Path
    # The node's other workers have nothing to do until there is a plan.
    threads: int = 1


class Solve(Section):
    kind: Literal["solve"] = "solve"
    cells: tuple[Checkpoint, ...]


class Assemble(Section):
    kind: Literal["assemble"] = "assemble"
    cells: tuple[Checkpoint, ...]
    weights: dict[str, float]
    log: str


class Hello(Section):
    kind: Literal["hello"] = "hello"
    gpus: tuple[str, ...]


class Ready(Section):
    kind: Literal["ready"] = "ready"
    stage: str
    slots: int


class Progress(Section):
    kind: Literal["progress"] = "progress"
    tenure: int
    claim: Claim
    checkpoint: Checkpoint | None = None
    released: bool = False
    # The log's line, and the worker's samples a second, after a generation.
    entry: dict[str, object] | None = None
    rate: float | None = None


class Unreadable(Section):
    kind: Literal["unreadable"] = "unreadable"
    tenure: int
    checkpoint: Checkpoint
    reason: str


class Fault(Section):
    """A worker's last words."""

    kind: Literal["fault"] = "fault"
    cause: Literal["input", "memory", "disk", "damage", "crash"]
    message: str
    stack: int = 1
    on_fast_path: bool = False


class Answer(Section):
    """The outcome of a task."""

    kind: Literal["answer"] = "answer"
    resolution: Resolution | None = None
    weights: dict[str, float] = Field(default_factory=dict)
    result: Result | None = None


class Notice(Section):
    """A line for the daemon's log. An empty one shows that the worker is not hung."""

    kind: Literal["notice"] = "notice"
    message: str = ""


Task = Resolve | Solve | Assemble
Report = Hello | Ready | Progress | Unreadable | Fault | Answer | Notice

TO_WORKER: TypeAdapter[Orders | Task] = TypeAdapter(
    Annotated[Orders | Task, Field(discriminator="kind")]
)
FROM_WORKER: TypeAdapter[Report] = TypeAdapter(Annotated[Report, Field(discriminator="kind")])
