"""The rules that settle a contested cell, who proposes the mixture, and which mixture stands."""

from collections.abc import Sequence

from lipnode.protocol.grid import Grid
from lipnode.protocol.records import Claim, Record, Result


def outranks(rival: Claim, rival_id: str, own: Claim, own_id: str) -> bool:
    """Progress decides. With a term counter, an isolated node would adopt everything and win with stale weights."""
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
    """Whether the live are half of the run's machines or fewer. One that said goodbye is not missing."""
    present = {record.machine for record in live}
    missing = {record.machine for record in dead if not record.left} - present
    return len(present) <= len(missing)
