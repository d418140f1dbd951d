"""The rules that settle a contested cell, a run's mixture, and why a run cannot train."""

from collections.abc import Sequence

from lipnode.protocol.grid import Grid
from lipnode.protocol.records import PAUSED, Claim, FailureCause, Record, Result

# A node that got further with a run says more about it than one that could not even load it.
_MOST_TELLING_FIRST: tuple[FailureCause, ...] = ("diverged", "memory", "crash", "lost", "input")


def outranks(rival: Claim, rival_id: str, own: Claim, own_id: str) -> bool:
    """Whether a rival's claim beats one's own.

    Progress decides. With a term counter, an isolated node would adopt everything and then win
    with stale weights.
    """
    return (rival.generation, rival_id) > (own.generation, own_id)


def all_finished(grid: Grid, members: Sequence[Record]) -> bool:
    claims = [claim for member in members for claim in member.claims]
    return (
        all(claim.finished for claim in claims)
        and len({claim.cell for claim in claims}) >= grid.size
    )


def proposer(members: Sequence[Record]) -> str | None:
    return min((member.id for member in members if member.slots), default=None)


def best_result(members: Sequence[Record]) -> Result | None:
    return min(
        (member.result for member in members if member.result),
        key=lambda result: result.rank,
        default=None,
    )


def is_unanimous(members: Sequence[Record]) -> bool:
    results = {member.result for member in members}
    return len(results) == 1 and None not in results


def is_minority(live: Sequence[Record], dead: Sequence[Record]) -> bool:
    """Whether the live are half of the run's machines or fewer, of those that have not left."""
    present = {record.machine for record in live}
    missing = {record.machine for record in dead if not record.left} - present
    return len(present) <= len(missing)


def most_telling_fault(members: Sequence[Record]) -> tuple[Record, FailureCause, str] | None:
    """The member whose reason for standing by best explains why the run cannot train."""
    for cause in _MOST_TELLING_FIRST:
        for member in members:
            if member.standby and member.standby.cause == cause:
                return member, cause, member.standby.message
    return None


def paused_trainers(members: Sequence[Record]) -> list[Record]:
    """The paused members whose checkpoints show that they can train the run."""
    return [member for member in members if member.standby == PAUSED and member.copies]


def awaited(live: Sequence[Record], dead: Sequence[Record], cause: FailureCause) -> list[Record]:
    """The silent machines whose return would save a run that the live ones cannot train."""
    present = {record.machine for record in live}
    silent = [record for record in dead if not record.left and record.machine not in present]
    if cause == "lost":
        return [record for record in silent if record.has_data]
    return [record for record in silent if record.slots and record.copies]
