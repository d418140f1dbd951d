"""The shape of `GET /status` and `lipnode status --json`."""

from collections import Counter
from collections.abc import Mapping
from typing import Literal, TypedDict

# No daemon says "interrupted": that is a stored run which is open, and which no node has taken up.
RunState = Literal[
    "queued", "waiting", "training", "agreeing", "done", "cancelled", "failed", "interrupted"
]
EventKind = Literal["join", "leave", "death", "move", "run", "failure"]


class NodeStatus(TypedDict):
    id: str
    # The same across restarts, and different for two daemons on one host.
    machine: str
    name: str
    live: bool
    addresses: list[str]
    devices: str
    slots: int
    cells: list[int]
    samples_per_second: float
    # Why it takes no part: "paused" or one of `protocol.records.FailureCause`, and in words.
    standby: str | None
    trouble: str


class CellStatus(TypedDict):
    cell: int
    niche: int | None
    # The id, machine and name of the node that holds it, or that did when the run ended.
    owner: str | None
    machine: str | None
    node: str | None
    generation: int
    score: float | None
    finished: bool


class ResultStatus(TypedDict):
    mixture: str
    picture: str
    log: str
    score: float
    cells: int
    agreed_by: int
    members: int


class RunStatus(TypedDict):
    id: str
    name: str
    request: str
    # Tells apart trainings of this run that never met: see `protocol.runs.Run.training`.
    training: str | None
    plan: str | None
    state: RunState
    waiting: str
    # Why a run has failed, in words and as one of `protocol.records.FailureCause`.
    failure: str
    failure_cause: str | None
    grid: tuple[int, int] | None
    generations: int | None
    time_limit: float | None
    trained_seconds: float
    progress: float
    seconds_left: float | None
    scorer: str | None
    cells: list[CellStatus]
    result: ResultStatus | None
    # A command handed the run to the node that answered, since that node started.
    submitted_here: bool


class Event(TypedDict):
    # Seconds since the epoch, on the node that answered.
    time: float
    kind: EventKind
    text: str
    # None for what happened to a node.
    run: str | None
    cells: list[int]


class Status(TypedDict):
    version: int
    lipnode: str
    protocol: int
    # Worker processes on the node that answered.
    workers: int
    # The node that answered comes first.
    nodes: list[NodeStatus]
    run: RunStatus | None
    queue: list[RunStatus]
    bytes_fetched: dict[str, int]
    # What the node that answered has seen happen, oldest first.
    events: list[Event]


def has_ended(run: RunStatus) -> bool:
    return run["state"] in ("done", "cancelled", "failed")


def distinct_names(names: Mapping[str, str]) -> dict[str, str]:
    """Each machine's name, with the start of its id where several machines have the same one."""
    counts = Counter(names.values())
    return {
        machine: name if counts[name] == 1 else f"{name} #{machine[:4]}"
        for machine, name in names.items()
    }
