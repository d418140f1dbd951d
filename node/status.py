"""The shape of `GET /status` and `lipnode status --json`."""

from typing import Literal, TypedDict

RunState = Literal["queued", "waiting", "training", "agreeing", "done", "cancelled"]


class NodeStatus(TypedDict):
    id: str
    name: str
    live: bool
    addresses: list[str]
    devices: str
    slots: int
    cells: list[int]
    samples_per_second: float
    trouble: str


class CellStatus(TypedDict):
    cell: int
    niche: int | None
    owner: str | None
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
    plan: str | None
    state: RunState
    waiting: str
    # Set when every node of the run has given up.
    failure: str
    grid: tuple[int, int] | None
    generations: int | None
    time_limit: float | None
    trained_seconds: float
    progress: float
    seconds_left: float | None
    scorer: str | None
    cells: list[CellStatus]
    result: ResultStatus | None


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
