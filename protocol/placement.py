"""Which node trains which cell: pure functions of the records, so that nodes with one view reach one answer."""

import bisect
import heapq
import statistics
from collections.abc import Sequence

from lipnode.protocol.grid import Grid
from lipnode.protocol.records import Copy, Record

# A cell moves only if that cuts its time per generation to this part, so that noise in the rates moves nothing.
MOVE_GAIN = 0.75
# The most generations by which a replica lags. A checkpoint is twice a generation's traffic: this adds a sixth.
REPLICA_LAG = 12


def orphans(grid: Grid, members: Sequence[Record]) -> list[int]:
    claimed = {claim.cell for member in members for claim in member.claims}
    return [cell for cell in grid.snake() if cell not in claimed]


def adoptions(grid: Grid, members: Sequence[Record]) -> dict[str, list[int]]:
    """The unclaimed cells that each node should take, as stretches of the snake so that neighbours stay together."""
    return deal(orphans(grid, members), members)


def deal(cells: Sequence[int], members: Sequence[Record]) -> dict[str, list[int]]:
    loads = _Loads(members)
    quotas = dict.fromkeys(sorted(member.id for member in members), 0)
    for _ in cells:
        if (node := loads.best()) is None:
            break
        loads.add_to_best()
        quotas[node] += 1
    remaining = iter(cells)
    return {
        node: [next(remaining) for _ in range(quota)] for node, quota in quotas.items() if quota
    }


def releases(grid: Grid, members: Sequence[Record]) -> dict[str, list[int]]:
    """The cells that each node should give up, because another would train them much sooner."""
    loads = _Loads(members)
    order = {cell: place for place, cell in enumerate(grid.snake())}
    held = {
        member.id: sorted(
            (claim.cell for claim in member.claims if not claim.finished),
            key=lambda c: order.get(c, 0),
        )
        for member in members
    }
    released: dict[str, list[int]] = {}
    while (target := loads.best()) is not None:
        source = max(held, key=lambda node: (len(held[node]) / loads.rates[node], node))
        if loads.time_with_one_more(target) >= MOVE_GAIN * len(held[source]) / loads.rates[source]:
            break
        released.setdefault(source, []).append(held[source].pop())
        loads.add_to_best()
    return released


def replicas_due(node: Record, members: Sequence[Record]) -> list[tuple[str, Copy]]:
    """The checkpoints that a node should copy now. It backs up the node before it in the ring of ids."""
    able = sorted({member.id for member in members if member.slots} | {node.id})
    stored, due = dict(node.copies), []
    for member in members:
        successor = able[bisect.bisect(able, member.id) % len(able)]
        if member.id == node.id or successor != node.id:
            continue
        claims = {claim.cell: claim for claim in member.claims}
        for copy in member.copies:
            behind, claim = copy.generation - stored.get(copy.cell, 0), claims.get(copy.cell)
            # Early replicas come sooner, so that at most half of the work is ever at stake.
            lag = (
                1
                if not claim or claim.finished
                else min(REPLICA_LAG, max(1, stored.get(copy.cell, 0)))
            )
            if behind >= lag and (claim or is_sole_copy(member, copy, members)):
                due.append((member.id, copy))
    return due


def is_sole_copy(holder: Record, copy: Copy, members: Sequence[Record]) -> bool:
    """Whether a node that trains no more is the only one with a checkpoint this far on."""
    return not holder.slots and not any(
        other.cell == copy.cell and other.generation >= copy.generation
        for member in members
        if member.id != holder.id
        for other in member.copies
    )


class _Loads:
    """The nodes with a free slot, ordered by how long a generation would take there with one more cell."""

    def __init__(self, members: Sequence[Record]) -> None:
        typical = statistics.median([member.rate for member in members if member.rate] or [1.0])
        self.rates = {member.id: member.rate or typical for member in members}
        self._slots = {member.id: member.slots for member in members}
        # A finished cell takes no time and no memory.
        self._counts = {
            member.id: sum(not claim.finished for claim in member.claims) for member in members
        }
        self._free: list[tuple[float, str]] = []
        for node in self._counts:
            self._offer(node)

    def time_with_one_more(self, node: str) -> float:
        return (self._counts[node] + 1) / self.rates[node]

    def best(self) -> str | None:
        return self._free[0][1] if self._free else None

    def add_to_best(self) -> None:
        _, node = heapq.heappop(self._free)
        self._counts[node] += 1
        self._offer(node)

    def _offer(self, node: str) -> None:
        if self._counts[node] < self._slots[node]:
            heapq.heappush(self._free, (self.time_with_one_more(node), node))
