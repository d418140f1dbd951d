"""The cluster's rules for one stage of one run, applied to one node's view of it.

`reconcile` says what the node should do now, and says so again until it is done, so a node that
fails at something need only try again. It never writes the node's record. It does amend the run,
when the view shows that the run is done or cannot train.
"""

import math
from dataclasses import dataclass, field

from lipnode.protocol import agreement, placement
from lipnode.protocol.grid import Grid
from lipnode.protocol.peer import Peer
from lipnode.protocol.records import Copy, Record, Result, as_label
from lipnode.protocol.runs import Run


@dataclass
class Actions:
    # Changes to this node's claims. With either, the other fields are void: reconcile again.
    adopt: list[int] = field(default_factory=list)
    drop: set[int] = field(default_factory=set)

    make_plan: bool = False
    train: set[int] = field(default_factory=set)
    # Cells to checkpoint and then give up.
    release: set[int] = field(default_factory=set)
    # Cells that should go on from a stored checkpoint, because it is ahead of them.
    restore: set[int] = field(default_factory=set)
    # Checkpoints to fetch, by cell, with their holder.
    fetch: dict[int, tuple[Record, Copy]] = field(default_factory=dict)
    # Peers to gossip with at once, because they claim one of this node's cells.
    rivals: set[str] = field(default_factory=set)
    propose: bool = False
    wanted_result: Result | None = None
    # Why no progress is being made, in words for the user.
    waiting: str = ""


class Reconciler:
    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._releasing: set[int] = set()
        self._unusable: set[tuple[str, Copy]] = set()
        self._view: object = None
        self._view_since = peer.now
        self._startable_since = math.inf
        self._unanimous_since = math.inf

    def reconcile(self, run: Run) -> Actions:
        actions = Actions()
        members = self._peer.members()
        settled = self._is_settled(run, members)
        if run.cancelled or run.failure:
            actions.drop = {claim.cell for claim in members[0].claims}
        elif run.done or agreement.best_result(members):
            self._agree(run, members, settled, actions)
        else:
            if run.plan is None:
                self._await_plan(run, members, actions)
            else:
                self._tend_cells(run, run.plan.grid, members, settled, actions)
            if members[0].standby:
                self._judge(run, members, settled, actions)
        return actions

    def refuse(self, holder: str, copy: Copy) -> None:
        """Stops waiting for a peer's checkpoint that proved to be missing or damaged."""
        self._unusable.add((holder, copy))

    def is_handed_over(self, run: Run) -> bool:
        """Whether this node, having no slots, holds nothing that a live peer could still take."""
        members = self._peer.members()
        own, *others = members
        if own.result:
            held = [other.result.rank for other in others if other.result]
            return not others or any(rank <= own.result.rank for rank in held)
        if any(not claim.finished for claim in own.claims):
            return False
        if not run.is_open or not any(other.slots for other in others):
            return True
        return not any(placement.is_sole_copy(own, copy, members) for copy in own.copies)

    def _is_settled(self, run: Run, members: list[Record]) -> bool:
        """Whether the members have been the same for long enough to act on."""
        peer = self._peer
        view = {(member.id, bool(member.slots), bool(member.standby)) for member in members}
        if view != self._view:
            self._view = view
            self._view_since = peer.now
        wait = peer.timing.settle
        if not run.stop and agreement.is_minority(members, self._gone_from(run)):
            wait += peer.timing.minority_wait
        return peer.now >= max(self._view_since + wait, peer.observing_until)

    def _gone_from(self, run: Run) -> list[Record]:
        return [record for record in self._peer.gone() if record.run == run.id]

    def _await_plan(self, run: Run, members: list[Record], actions: Actions) -> None:
        if len(members) < run.min_nodes:  # An automatic grid must count them all.
            actions.waiting = _too_few_nodes(len(members), run, "here")
            return
        able = [member.id for member in members if member.has_data and not member.standby]
        actions.make_plan = min(able, default=None) == members[0].id
        actions.waiting = "preparing the scorer" if able else "fetching the data"

    def _judge(self, run: Run, members: list[Record], settled: bool, actions: Actions) -> None:
        """Fails the run once every live node has given it up, and has saved its cells."""
        live = [members[0], *self._peer.live()]
        if not all(node.standby for node in live):
            return
        worst = agreement.most_telling_fault(members)
        if worst is None:
            actions.waiting = "every node is paused; run `lipnode resume` on one"
            return
        node, cause, message = worst
        if len({member.standby for member in members}) > 1:
            message = as_label(f"{node.name}: {message}")
        paused = agreement.paused_trainers(members)
        absent = agreement.awaited(live, self._gone_from(run), cause)
        is_saving = any(not claim.finished for member in members for claim in member.claims)
        if paused:
            actions.waiting = f"only {paused[0].name} can train it; run `lipnode resume` there"
        elif absent:
            actions.waiting = (
                f"{absent[0].name} stopped answering, and the others cannot train it alone; "
                "start it again, or cancel the run"
            )
        elif settled and not is_saving:
            self._peer.learn([run.failed(cause, message)])
        else:
            actions.waiting = message

    def _tend_cells(
        self, run: Run, grid: Grid, members: list[Record], settled: bool, actions: Actions
    ) -> None:
        own = members[0]
        contested = self._settle_contests(members, actions)
        if actions.drop:
            return
        active = [claim.cell for claim in own.claims if not claim.finished]
        self._releasing.intersection_update(active)
        if not placement.orphans(grid, members):
            if settled and not run.ending and not self._releasing:
                self._releasing.update(placement.releases(grid, members).get(own.id, ()))
        elif settled:
            self._adopt(run, grid, members, actions)
        else:
            actions.waiting = "looking for other machines"
        self._releasing.update(active[own.slots :])
        actions.release = set(self._releasing)
        self._advance_cells(members, contested | actions.release, actions)
        actions.propose = (
            settled
            and agreement.all_finished(grid, members)
            and agreement.proposer(members) == own.id
        )

    def _settle_contests(self, members: list[Record], actions: Actions) -> set[int]:
        """Yields to any claim that is ahead. Returns the cells that wait for a rival to yield."""
        own, *others = members
        held = {claim.cell: claim for claim in own.claims}
        contested = set()
        for other in others:
            for claim in other.claims:
                if claim.cell in held:
                    contested.add(claim.cell)
                    actions.rivals.add(other.id)
                    if agreement.outranks(claim, other.id, held[claim.cell], own.id):
                        actions.drop.add(claim.cell)
        return contested

    def _adopt(self, run: Run, grid: Grid, members: list[Record], actions: Actions) -> None:
        if not run.ending and not any(member.claims for member in members):
            actions.waiting = self._reason_not_to_start(run, grid, members)
            if actions.waiting:
                return
        adoptions = placement.adoptions(grid, members)
        actions.adopt = adoptions.get(members[0].id, [])
        if not adoptions:
            actions.waiting = "some cells have no node with a free slot"

    def _reason_not_to_start(self, run: Run, grid: Grid, members: list[Record]) -> str:
        peer = self._peer
        ready = sum(bool(member.slots) for member in members)
        slots = sum(member.slots for member in members)
        if not ready:
            return "loading"
        if not run.started and ready < run.min_nodes:
            return _too_few_nodes(ready, run, "ready")
        if not run.started and slots < grid.size:
            return (
                f"the grid has {grid.size} cells and the ready nodes have {slots} slots; "
                "add a node, or cancel the run and set a smaller grid"
            )
        # Cells move only between generations, so a short run would stay on the first to be ready.
        self._startable_since = min(self._startable_since, peer.now)
        if ready < grid.size and peer.now < self._startable_since + peer.timing.latecomers:
            for node in (members[0], *peer.live()):
                if self._is_getting_ready(node, run):
                    return f"{node.name} is still loading"
        return ""

    def _is_getting_ready(self, node: Record, run: Run) -> bool:
        if node.stage == run.stage:
            return not node.slots and not node.standby
        if node.standby and node.standby.cause == "paused":
            return False
        served = self._peer.runs.get(node.run or "")
        return served is None or served.id == run.id or not served.is_open

    def _advance_cells(self, members: list[Record], held_back: set[int], actions: Actions) -> None:
        """Has each cell go on from the furthest checkpoint, and keeps the replicas up to date."""
        own = members[0]
        for holder, copy in placement.replicas_due(own, members) if own.slots else ():
            if (holder.id, copy) not in self._unusable:
                actions.fetch[copy.cell] = (holder, copy)
        best = self._best_copies(members)
        for claim in own.claims:
            if claim.cell in held_back:
                continue
            holder, copy = best.get(claim.cell, (own, Copy(claim.cell, 0)))
            if copy.generation > claim.generation and holder is not own:
                actions.fetch[claim.cell] = (holder, copy)
            elif copy.generation > claim.generation:
                actions.restore.add(claim.cell)
            elif not claim.finished:
                actions.train.add(claim.cell)

    def _best_copies(self, members: list[Record]) -> dict[int, tuple[Record, Copy]]:
        """The furthest checkpoint of each cell that this node claims, preferring its own."""
        furthest = {claim.cell: 0 for claim in members[0].claims}
        best: dict[int, tuple[Record, Copy]] = {}
        for member in members:
            for copy in member.copies:
                is_further = copy.generation > furthest.get(copy.cell, math.inf)
                if is_further and (member.id, copy) not in self._unusable:
                    furthest[copy.cell] = copy.generation
                    best[copy.cell] = (member, copy)
        return best

    def _agree(self, run: Run, members: list[Record], settled: bool, actions: Actions) -> None:
        peer = self._peer
        own = members[0]
        best = agreement.best_result(members)
        # Unfinished cells are of no use beside a result. If its holders die, they are adopted anew.
        actions.drop = {claim.cell for claim in own.claims if not claim.finished}
        if best is None:
            actions.propose = settled and agreement.proposer(members) == own.id
            actions.waiting = "the run has ended, and no live node holds its mixture"
        elif best != own.result:
            actions.wanted_result = best
        # A node that stands by may never manage to store the result, and must not delay the rest.
        voters = [member for member in members if member.result or not member.standby]
        if not agreement.is_unanimous(voters) or peer.now < peer.observing_until:
            self._unanimous_since = math.inf
            return
        self._unanimous_since = min(self._unanimous_since, peer.now)
        alone = not peer.live() and not peer.gone()
        if not run.done and (alone or peer.now >= self._unanimous_since + peer.timing.settle):
            peer.learn([run.agreed()])


def _too_few_nodes(count: int, run: Run, state: str) -> str:
    return (
        f"{count} of {run.min_nodes} nodes are {state}; "
        "start more, or repeat the command with a lower min_nodes"
    )
