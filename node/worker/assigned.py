"""A cell for as long as it is assigned to one worker."""

import time
from dataclasses import dataclass, field

from lipnode.node.cell.state import Cell, Centre
from lipnode.node.store.formats import Checkpoint


@dataclass
class AssignedCell:
    assignment: int
    cell: Cell
    # The generation before, while neighbours may still ask for it.
    previous: Centre | None = None
    trained_at: float = field(default_factory=time.monotonic)
    saved_at: float = field(default_factory=time.monotonic)
    # How many of its generations on this worker diverged.
    divergences: int = 0
    # Only the checkpoint writer's thread uses these two.
    checkpoint: Checkpoint | None = None
    published: dict[int, str] = field(default_factory=dict)
