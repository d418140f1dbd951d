"""Which node trains which cell, and which backs it up.

These are pure functions of the records, so that nodes with one view reach one answer. A node
places cells on its own workers with the same `deal` and `moves`.
"""

import bisect
import heapq
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from lipnode.protocol.grid import Grid
from lipnode.protocol.records import Copy, Record

# A cell moves only if that cuts its time per generation to this part, so that noise in the speeds
# moves nothing.
MOVE_GAIN = 0.75
# The most generations by which a replica lags. A checkpoint is twice a generation's traffic, so
# this adds a sixth.
REPLICA_LAG = 12


class Load(NamedTuple):
    """A node or a worker, as a place for cells."""

    id: str
    slots: int
    # Zero before it is known.
    samples_per_second: float
    # Without the finished ones, which take no time and no memory.
    cells: tuple[int, ...]

    @classmethod
    def of(cls, node: Record) -> "Load":
        cells = tuple(claim.cell for claim in node.claims if not claim.finished)
        return cls(node.id, node.slots, node.samples_per_second, cells)


def orphans(grid: Grid, members: Sequence[Record]) -> list[int]:
    claimed = {claim.cell for member in members for claim in member.claims}
    return [cell for cell in grid.snake() if cell not in claimed]


def adoptions(grid: Grid, members: Sequence[Record]) -> dict[str, list[int]]:
    """The unclaimed cells that each node should take."""
    return deal(orphans(grid, members), [Load.of(member) for member in members])


def releases(grid: Grid, members: Sequence[Record]) -> dict[str, list[int]]:
    """The cells that each node should give up."""
    return moves(grid, [Load.of(member) for member in members])


def deal(cells: Sequence[int], loads: Sequence[Load]) -> dict[str, list[int]]:
    """Shares out cells by speed, in stretches of their order so that neighbours stay together."""
    vacancies = _Vacancies(loads)
    quotas = dict.fromkeys(sorted(load.id for load in loads), 0)
    for _ in cells:
        best = vacancies.best()
        if best is None:
            break
        vacancies.fill_best()
        quotas[best] += 1
    remaining = iter(cells)
    return {
        place: [next(remaining) for _ in range(quota)] for place, quota in quotas.items() if quota
    }


def moves(grid: Grid, loads: Sequence[Load]) -> dict[str, list[int]]:
    """The cells that each place should give up, because another would train them much sooner."""
    vacancies = _Vacancies(loads)
    order = {cell: rank for rank, cell in enumerate(grid.snake())}
    held = {load.id: sorted(load.cells, key=lambda cell: order.get(cell, 0)) for load in loads}

    def generation_time(place: str) -> float:
        return len(held[place]) / vacancies.speeds[place]

    released: dict[str, list[int]] = {}
    while (target := vacancies.best()) is not None:
        source = max(held, key=lambda place: (generation_time(place), place))
        if vacancies.time_with_one_more(target) >= MOVE_GAIN * generation_time(source):
            break
        released.setdefault(source, []).append(held[source].pop())
        vacancies.fill_best()
    return released


def replicas_due(node: Record, members: Sequence[Record]) -> list[tuple[Record, Copy]]:
    """The checkpoints that a node should copy now. It backs up those before it in a ring of ids."""
    able = sorted({member.id for member in members if member.slots} | {node.id})
    stored = dict(node.copies)
    due = []
    for member in members:
        successor = able[bisect.bisect(able, member.id) % len(able)]
        if member.id == node.id or successor != node.id:
            continue
        claims = {claim.cell: claim for claim in member.claims}
        for copy in member.copies:
            claim = claims.get(copy.cell)
            here = stored.get(copy.cell, 0)
            lag = 1
            if claim and not claim.finished:
                # Early replicas come sooner, so that at most half of the work is ever at stake.
                lag = min(REPLICA_LAG, max(1, here))
            if copy.generation >= here + lag and (claim or is_sole_copy(member, copy, members)):
                due.append((member, copy))
    return due


def is_sole_copy(holder: Record, copy: Copy, members: Sequence[Record]) -> bool:
    """Whether a node that trains no more is the only one with a checkpoint this far on."""
    return not holder.slots and not any(
        other.cell == copy.cell and other.generation >= copy.generation
        for member in members
        if member.id != holder.id
        for other in member.copies
    )


class _Vacancies:
    """The places with a free slot, by how long a generation would take there with one more cell."""

    def __init__(self, loads: Sequence[Load]) -> None:
        known = [load.samples_per_second for load in loads if load.samples_per_second]
        typical = statistics.median(known or [1.0])
        self.speeds = {load.id: load.samples_per_second or typical for load in loads}
        self._slots = {load.id: load.slots for load in loads}
        self._counts = {load.id: len(load.cells) for load in loads}
        self._free: list[tuple[float, str]] = []
        for place in self._counts:
            self._offer(place)

    def time_with_one_more(self, place: str) -> float:
        return (self._counts[place] + 1) / self.speeds[place]

    def best(self) -> str | None:
        return self._free[0][1] if self._free else None

    def fill_best(self) -> None:
        _, place = heapq.heappop(self._free)
        self._counts[place] += 1
        self._offer(place)

    def _offer(self, place: str) -> None:
        if self._counts[place] < self._slots[place]:
            heapq.heappush(self._free, (self.time_with_one_more(place), place))
