"""The protocol's waits, in seconds of a node's own monotonic clock."""

import math
from typing import NamedTuple


class Timing(NamedTuple):
    # One peer is called in each round.
    round: float = 0.5
    # Silence after which a peer is dead. Raising it delays adoption; lowering it duplicates work
    # after a hiccup.
    dead_after: float = 8.0
    # How long the members must be unchanged before a node acts on them, and a result unanimous
    # before it is agreed.
    settle: float = 2.0
    # The further wait of a node that sees half of the run's machines or fewer, since it may be the
    # one cut off.
    minority_wait: float = 30.0
    # How long a run that could start waits for live nodes that are still loading it.
    latecomers: float = 10.0
    # How long a dead peer's addresses are still probed.
    forget_after: float = 86400.0

    def for_members(self, count: int) -> "Timing":
        """News takes about log n rounds to spread, so the waits that depend on it grow alike."""
        extra = self.round * max(0, math.ceil(math.log2(count)) - 3)
        return self._replace(dead_after=self.dead_after + 2 * extra, settle=self.settle + extra)

    def between_versions(self, count: int) -> float:
        """The least time between two versions of a record that differ only in progress.

        Every version reaches every node, so this keeps a node's traffic flat as the cluster grows.
        """
        return self.round * (count // 10)
