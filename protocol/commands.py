"""What a scheduler asks of its driver: background tasks, and orders for each worker.

Commands describe what is wanted now, and are repeated until the driver reports that it is done.
A driver runs one task for each `key` at a time, and may drop one that fails.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from lipnode.protocol.records import Claim, Copy, Record, Result
from lipnode.protocol.workers import Worker


class _Single:
    """A task of which one runs at a time."""

    @property
    def key(self) -> Hashable:
        return type(self).__name__


@dataclass(frozen=True)
class Open(_Single):
    """Look up what the disk holds of this stage. Report with `Session.opened`."""


@dataclass(frozen=True)
class FetchInputs(_Single):
    """Verify the request, the plan and their files, and fetch those that are missing.

    Report with `inputs_arrived`, `files_missing` or `request_unreadable`.
    """


@dataclass(frozen=True)
class FetchData(_Single):
    """Fetch the rest of a dataset that arrives niche by niche. Report with `data_arrived`."""


@dataclass(frozen=True)
class MakePlan(_Single):
    """Have a worker make the run's plan, or write its lost files anew. Report with `planned`."""

    worker: Worker
    # How many cells the cluster can train at full speed.
    lanes: int


@dataclass(frozen=True)
class FetchNiche:
    """Fetch one niche's samples ahead of the rest. Report with `niche_arrived`."""

    niche: int

    @property
    def key(self) -> Hashable:
        return ("niche", self.niche)


@dataclass(frozen=True)
class FetchWeights:
    """Fetch the weights that a neighbour has published. Report with `weights_arrived`."""

    owner: Record
    claim: Claim

    @property
    def key(self) -> Hashable:
        return ("weights", self.claim.cell)


@dataclass(frozen=True)
class FetchCheckpoint:
    """Fetch and store a checkpoint. Report with `checkpoint_stored` or `checkpoint_refused`."""

    holder: Record
    copy: Copy

    @property
    def key(self) -> Hashable:
        return ("checkpoint", self.copy.cell)


@dataclass(frozen=True)
class FetchResult:
    """Fetch and store a result. Report with `result_stored`."""

    result: Result
    key = "result"


@dataclass(frozen=True)
class Propose:
    """Have a worker build the mixture, and store it. Report with `result_stored` or `fail`."""

    worker: Worker
    # The checkpoints that it is built from must be at least this far on.
    claims: tuple[Claim, ...]
    key = "result"


Task = (
    Open
    | FetchInputs
    | FetchData
    | MakePlan
    | FetchNiche
    | FetchWeights
    | FetchCheckpoint
    | FetchResult
    | Propose
)


class CellOrder(NamedTuple):
    # New each time that a cell is handed to a worker, so that a late report is known as one.
    assignment: int
    action: Literal["train", "hold", "release"]
    # The worker may be behind the stored checkpoint, and so must be told of it.
    needs_checkpoint: bool


class WorkerOrders(NamedTuple):
    cells: dict[int, CellOrder]
    # The blobs of neighbours' weights that are on this machine, by cell and generation.
    neighbours: dict[int, dict[int, str]]


@dataclass
class Commands:
    tasks: list[Task] = field(default_factory=list)
    # With None, a worker should load no job. One that is left out keeps its last orders.
    orders: dict[Worker, WorkerOrders | None] = field(default_factory=dict)
