"""Turns a peer's view into decisions, once a round.

`review` changes the node's own record and run where that is all there is to do, and returns the rest as duties.
Duties describe what is wanted now and are repeated until they are met, so a driver that fails at one need only
try again. It reports back through the other methods.
"""

import math
from dataclasses import dataclass, field

from lipnode.protocol import agreement, placement
from lipnode.protocol.grid import Grid
from lipnode.protocol.peer import Peer
from lipnode.protocol.records import Claim, Copy, Record, Result
from lipnode.protocol.runs import Run, choose


@dataclass
class Duties:
    resolve: bool = False
    train: set[int] = field(default_factory=set)
    # Checkpoint these cells, then `drop` them.
    release: set[int] = field(default_factory=set)
    # A stored checkpoint that is ahead of the cell: go on from there.
    restore: dict[int, Copy] = field(default_factory=dict)
    # Checkpoints to fetch, by cell, with their holder.
    fetch: dict[int, tuple[str, Copy]] = field(default_factory=dict)
    # Peers to gossip with at once.
    rivals: set[str] = field(default_factory=set)
    propose: bool = False
    wanted_result: Result | None = None
    # Why no progress is being made, in words for the user.
    waiting: str = ""


class Steward:
    def __init__(self, peer: Peer) -> None:
        self.peer = peer
        self._releasing: set[int] = set()
        self._unusable: set[tuple[str, Copy]] = set()
        self._view: object = None
        self._view_since = peer.now
        self._unanimous_since = math.inf

    def members(self) -> list[Record]:
        """The live nodes at this node's stage of the run, itself first."""
        own = self.peer.record
        return [own, *(record for record in self.peer.live() if record.stage == own.stage)]

    def follow(self) -> Run | None:
        """The run that this node should serve. If its stage is new, the driver ends its work and calls `begin`."""
        return choose(self.peer.run, self.peer.runs.values())

    def begin(self, run: Run | None) -> None:
        cleared = {
            "has_data": False,
            "slots": 0,
            "trouble": "",
            "claims": (),
            "copies": (),
            "result": None,
        }
        self.peer.update(run=run and run.id, stage=run and run.stage, **cleared)
        self._releasing.clear()
        self._unusable.clear()

    def review(self) -> Duties:
        duties, run = Duties(), self.peer.run
        if run is None or run.stage != self.peer.record.stage:
            return duties
        members = self.members()
        settled = self._is_settled(run, members)
        if run.cancelled:
            self.peer.update(claims=())
        elif run.resolution is None:
            self._await_resolution(run, members, duties)
        elif run.done or agreement.best_result(members):
            self._agree(run, members, settled, duties)
        else:
            self._tend_cells(run, run.resolution.grid, members, settled, duties)
        return duties

    def advanced(self, claim: Claim) -> None:
        """A cell that this node owns has reached a generation."""
        claims, run = self.peer.record.claims, self.peer.run
        self.peer.update(claims=tuple(claim if own.cell == claim.cell else own for own in claims))
        if run and run.resolution and run.stage == self.peer.record.stage:
            self._amend(
                resolution=run.resolution.model_copy(
                    update={"progress": claim.generation.bit_length()}
                )
            )

    def drop(self, cell: int) -> None:
        self._releasing.discard(cell)
        self.peer.update(
            claims=tuple(claim for claim in self.peer.record.claims if claim.cell != cell)
        )

    def unusable(self, holder: str, copy: Copy) -> None:
        """A peer's checkpoint proved damaged, so it is no longer waited for."""
        self._unusable.add((holder, copy))

    def is_handed_over(self) -> bool:
        """Whether a node without slots can leave and take nothing with it that a live peer could still get."""
        members, run = self.members(), self.peer.run
        own, *others = members
        if own.result:
            return not others or any(
                other.result and other.result.rank <= own.result.rank for other in others
            )
        if any(not claim.finished for claim in own.claims):
            return False
        can_pass_on = run is not None and run.is_open and any(other.slots for other in others)
        return not can_pass_on or not any(
            placement.is_sole_copy(own, copy, members) for copy in own.copies
        )

    def _amend(self, **fields: object) -> None:
        if run := self.peer.run:
            self.peer.learn([run.model_copy(update=fields)])

    def _is_settled(self, run: Run, members: list[Record]) -> bool:
        peer = self.peer
        view = {(member.id, bool(member.slots)) for member in members}
        if view != self._view:
            self._view, self._view_since = view, peer.now
        wait = peer.timing.settle
        if not run.stop and agreement.is_minority(
            members, [gone for gone in peer.gone() if gone.run == run.id]
        ):
            wait += peer.timing.minority_wait
        return peer.now >= max(self._view_since + wait, peer.observing_until)

    def _await_resolution(self, run: Run, members: list[Record], duties: Duties) -> None:
        if len(members) < run.min_nodes:  # An automatic grid must count them all.
            duties.waiting = f"{len(members)} of {run.min_nodes} nodes are here"
            return
        able = [member.id for member in members if member.has_data and not member.trouble]
        duties.resolve = min(able, default=None) == self.peer.record.id
        duties.waiting = "preparing the scorer" if able else "no live node is ready with the data"

    def _tend_cells(
        self, run: Run, grid: Grid, members: list[Record], settled: bool, duties: Duties
    ) -> None:
        self._settle_contests(members, duties)
        if settled:
            duties.waiting = self._place(run, grid, self.members())
        elif placement.orphans(grid, members):
            duties.waiting = "looking for other machines"
        members = self.members()
        own = members[0]
        active = [claim.cell for claim in own.claims if not claim.finished]
        self._releasing.update(active[own.slots :])
        duties.release = self._releasing & set(active)
        if own.slots:
            duties.fetch = {
                copy.cell: (holder, copy) for holder, copy in placement.replicas_due(own, members)
            }
        contested = {
            claim.cell
            for member in members
            if member.id in duties.rivals
            for claim in member.claims
        }
        best = self._best_copies(members)
        for claim in own.claims:
            holder, copy = best.get(claim.cell, (own.id, Copy(claim.cell, 0)))
            if claim.cell in duties.release or claim.cell in contested:
                continue
            if copy.generation > claim.generation and holder != own.id:
                duties.fetch[claim.cell] = (holder, copy)
            elif copy.generation > claim.generation:
                duties.restore[claim.cell] = copy
            elif not claim.finished:
                duties.train.add(claim.cell)
        duties.fetch = {
            cell: source for cell, source in duties.fetch.items() if source not in self._unusable
        }
        duties.propose = (
            settled
            and agreement.all_finished(grid, members)
            and agreement.proposer(members) == own.id
        )

    def _settle_contests(self, members: list[Record], duties: Duties) -> None:
        """Yield to any claim that is ahead. A cell that is ahead pauses until its rival has heard and yielded."""
        own, *others = members
        held = {claim.cell: claim for claim in own.claims}
        for other in others:
            for claim in other.claims:
                if claim.cell in held:
                    duties.rivals.add(other.id)
                    if agreement.outranks(claim, other.id, held[claim.cell], own.id):
                        self.drop(claim.cell)

    def _place(self, run: Run, grid: Grid, members: list[Record]) -> str:
        own = members[0]
        if not placement.orphans(grid, members):
            if not run.ending and not self._releasing:
                self._releasing.update(placement.releases(grid, members).get(own.id, ()))
            return ""
        ready, slots = (
            sum(bool(member.slots) for member in members),
            sum(member.slots for member in members),
        )
        if not (run.started or run.stop or any(member.claims for member in members)):
            if ready < run.min_nodes:
                return (
                    f"{ready} of {run.min_nodes} nodes are ready"
                    if run.min_nodes > 1
                    else "loading"
                )
            if slots < grid.size:
                return f"the grid has {grid.size} cells and the ready nodes have {slots} slots"
        adopted = placement.adoptions(grid, members)
        if own.id in adopted:
            self.peer.update(claims=(*own.claims, *map(Claim, adopted[own.id])))
        return "" if adopted else "some cells have no node with a free slot"

    def _best_copies(self, members: list[Record]) -> dict[int, tuple[str, Copy]]:
        """The furthest checkpoint of each cell that this node owns, preferring its own."""
        owned = {claim.cell for claim in members[0].claims}
        best: dict[int, tuple[str, Copy]] = {}
        for member in members:
            for copy in member.copies:
                usable = copy.cell in owned and (member.id, copy) not in self._unusable
                if usable and (
                    copy.cell not in best or copy.generation > best[copy.cell][1].generation
                ):
                    best[copy.cell] = (member.id, copy)
        return best

    def _agree(self, run: Run, members: list[Record], settled: bool, duties: Duties) -> None:
        peer, best = self.peer, agreement.best_result(members)
        own = members[0]
        # Unfinished cells are of no use beside a result, and if its holders die they are adopted again.
        peer.update(claims=tuple(claim for claim in own.claims if claim.finished))
        if best is None:
            duties.propose = settled and agreement.proposer(members) == own.id
            duties.waiting = "the run has ended, and no live node holds its mixture"
        elif best != own.result:
            duties.wanted_result = best
        # A node in trouble may never manage to store the result, and must not keep the others waiting.
        voters = [member for member in members if member.result or not member.trouble]
        if not agreement.is_unanimous(voters) or peer.now < peer.observing_until:
            self._unanimous_since = math.inf
            return
        self._unanimous_since = min(self._unanimous_since, peer.now)
        alone = not peer.live() and not peer.gone()
        if alone or peer.now >= self._unanimous_since + peer.timing.settle:
            self._amend(done=True)
