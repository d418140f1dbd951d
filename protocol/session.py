"""A node's work on one stage of one run: what it holds, and which of its workers trains what.

The driver reports events by calling methods, and `commands` turns the reconciler's actions into
tasks and workers' orders. Each stage has a new session, so a late event cannot reach another stage.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import Literal, NamedTuple

from lipnode.protocol import placement
from lipnode.protocol.agreement import best_result
from lipnode.protocol.commands import (
    CellOrder,
    Commands,
    FetchCheckpoint,
    FetchData,
    FetchInputs,
    FetchNiche,
    FetchResult,
    FetchWeights,
    MakePlan,
    Open,
    Propose,
    Task,
    WorkerOrders,
)
from lipnode.protocol.grid import Grid
from lipnode.protocol.peer import Peer
from lipnode.protocol.reconciler import Actions, Reconciler
from lipnode.protocol.records import Claim, Copy, FailureCause, Record, Result, Standby, as_label
from lipnode.protocol.runs import PlanRef, Run
from lipnode.protocol.workers import Worker, WorkerPool


class Phase(Enum):
    # Finding out what the disk holds of this stage.
    OPENING = auto()
    # Getting the request, the data and the plan's files, at first or after damage.
    FETCHING = auto()
    # Ready, in a run that has no plan yet. A plan begins a new stage.
    PLANNING = auto()
    # Ready to train cells, and to build the mixture when all have finished.
    TRAINING = auto()


class Layout(NamedTuple):
    """What scheduling needs to know of a plan."""

    grid: Grid
    # Both by cell.
    neighbours: Sequence[tuple[int, ...]]
    niches: Sequence[int]


class Session:
    def __init__(self, peer: Peer, pool: WorkerPool, run: Run, assignments: Iterator[int]) -> None:
        # As it was when the stage began. Its plan and limits hold throughout.
        self.run_at_start = run
        self.run_id = run.id
        self.stage = run.stage
        self.reconciler = Reconciler(peer)
        self.phase = Phase.OPENING
        self.has_data = False
        # Why the run's files cannot be used here, if they cannot.
        self.standby: Standby | None = None
        self.claims: dict[int, Claim] = {}
        # The generation of each cell's newest checkpoint on this disk.
        self.copies: dict[int, int] = {}
        self.result: Result | None = None
        # Something was found damaged, so the driver should verify the checkpoints too.
        self.suspects_damage = False

        self._peer = peer
        self._pool = pool
        self._assignments = assignments
        self._layout: Layout | None = None
        self._niches_here: set[int] = set()
        # While inputs are fetched again: the running workers had mapped the whole dataset.
        self._workers_have_all_data = False
        self._neighbours: dict[int, dict[int, str]] = {}
        # Assignments whose worker has not yet shown that it has loaded the cell.
        self._unloaded: set[int] = set()
        # Cells on their way to another node, and to another worker of this one.
        self._releasing: set[int] = set()
        self._moving: set[int] = set()
        # A plan's lost files are made anew once, before the node gives up.
        self._wants_replan = False
        self._has_replanned = False

    @property
    def run(self) -> Run:
        return self._peer.runs[self.run_id]

    @property
    def is_current(self) -> bool:
        """False once the run has moved on to another stage."""
        return self.run.stage == self.stage

    @property
    def weight_blobs(self) -> set[str]:
        """The published weights that this node's cells offer or use."""
        own = (claim.weight_blobs for claim in self.claims.values())
        fetched = (offers.values() for offers in self._neighbours.values())
        return set(itertools.chain(*own, *fetched))

    # Events from the disk and the network.

    def opened(self, copies: Mapping[int, int], result: Result | None) -> None:
        self.copies = dict(copies)
        self.result = result
        self.phase = Phase.FETCHING

    def inputs_arrived(self, layout: Layout | None) -> None:
        """All is here, but perhaps for a dataset that can arrive niche by niche."""
        self._layout = layout
        self._niches_here.clear()
        self._workers_have_all_data = False
        self.standby = None
        self._has_replanned = False
        self.phase = Phase.TRAINING if layout else Phase.PLANNING

    def data_arrived(self) -> None:
        self.has_data = True
        if self.phase is Phase.TRAINING:
            self.standby = None

    def niche_arrived(self, niche: int) -> None:
        self._niches_here.add(niche)

    def files_missing(self, message: str, are_of_plan: bool = False) -> None:
        """Every live node has said that it lacks a file. They go on being asked."""
        if are_of_plan and self.has_data and not self._has_replanned:
            self._wants_replan = True
        else:
            self.standby = Standby("lost", as_label(message))

    def request_unreadable(self, message: str) -> None:
        self.standby = Standby("input", as_label(message))

    def inputs_damaged(self) -> None:
        """Something that had arrived is gone or altered. Workers that have loaded it go on."""
        if self.phase is Phase.TRAINING:
            self._workers_have_all_data = self.has_data
        if self.phase is not Phase.OPENING:
            self.phase = Phase.FETCHING
            self.has_data = False
            self.suspects_damage = True

    def planned(self, plan: PlanRef) -> None:
        if self._wants_replan:
            self._wants_replan = False
            self._has_replanned = True
        elif self.is_current and self.run.plan is None:
            self._peer.learn([self.run.planned(plan)])

    def weights_arrived(self, claim: Claim) -> None:
        ages = enumerate(claim.weight_blobs)
        self._neighbours[claim.cell] = {claim.generation - age: blob for age, blob in ages}

    def restart_workers(self) -> None:
        """Has new workers go on from the checkpoints, when what the old ones rely on is lost."""
        self._neighbours = {}
        self._pool.clear()
        self.unsaved([cell for cell, claim in self.claims.items() if not claim.finished])
        for cell, claim in self.claims.items():
            self.claims[cell] = claim._replace(weight_blobs=())

    def checkpoint_stored(self, cell: int, generation: int | None) -> None:
        """Notes a cell's newest checkpoint on this disk, after one was added or discarded."""
        if generation is None:
            self.copies.pop(cell, None)
        else:
            self.copies[cell] = generation
        claim = self.claims.get(cell)
        if claim and claim.generation > (generation or 0) and not self._is_assigned(cell):
            self._fall_back(cell)

    def checkpoint_refused(self, holder: Record, copy: Copy) -> None:
        self.reconciler.refuse(holder.id, copy)

    def result_stored(self, result: Result | None) -> None:
        """Notes the result that is whole on this disk, or that there is none any more."""
        self.result = result

    def fail(self, cause: FailureCause, message: str) -> None:
        """Fails the run for the whole cluster, for a reason that any node would find."""
        if self.is_current:
            unheard = self._peer.timing.dead_after
            self._peer.learn([self.run.failed(cause, as_label(message), unheard)])

    # Events from workers.

    def holds(self, worker: Worker, cell: int, assignment: int) -> bool:
        """Whether a worker's report is of a cell that is still that worker's."""
        return cell in self.claims and worker.cells.get(cell) == assignment

    def progressed(self, worker: Worker, assignment: int, claim: Claim, released: bool) -> None:
        """Takes a worker's report, after any checkpoint that came with it has been stored."""
        cell = claim.cell
        if not self.holds(worker, cell, assignment):
            return
        self.claims[cell] = claim
        self._unloaded.discard(assignment)
        if self.is_current:
            self._peer.learn([self.run.reaching(claim.generation)])
        if released or claim.finished:
            del worker.cells[cell]
            if claim.generation > self.copies.get(cell, 0):  # Its checkpoint has been lost.
                self._fall_back(cell)
        if released and cell in self._releasing:
            del self.claims[cell]

    def unsaved(self, cells: Iterable[int]) -> None:
        """Takes cells from a worker that died, or that could not read their checkpoints."""
        for cell in cells:
            for worker in self._pool.workers:
                worker.cells.pop(cell, None)
            if cell in self.claims:
                self._fall_back(cell)

    # Decisions.

    def change_claims(self, actions: Actions) -> bool:
        """Adopts and drops cells. Returns whether there were any."""
        # A cell that no worker has is saved already, and so is released at once.
        idle = {cell for cell in actions.release if not self._is_assigned(cell)}
        for cell in actions.drop | idle:
            del self.claims[cell]
        for cell in actions.adopt:
            self.claims[cell] = Claim(cell)
        return bool(actions.drop or idle or actions.adopt)

    def needs_workers(self, paused: bool) -> bool:
        run = self.run
        if run.cancelled or run.failure:
            return False
        if run.done and (self.result or best_result(self._peer.members())):
            return False
        return not paused or any(not claim.finished for claim in self.claims.values())

    def commands(self, actions: Actions) -> Commands:
        commands = Commands(orders=dict.fromkeys(self._pool.workers))
        if self.phase is Phase.OPENING:
            commands.tasks.append(Open())
            return commands
        if actions.wanted_result:
            commands.tasks.append(FetchResult(actions.wanted_result))
        if not self._pool.workers:
            return commands
        commands.tasks += self._preparations(actions)
        if self._layout:
            self._await_niches(self._layout, actions, commands)
            self._follow_neighbours(self._layout, commands)
            self._assign(self._layout.grid, actions)
            self._order(self._layout, actions, commands)
        commands.tasks += [FetchCheckpoint(*source) for source in actions.fetch.values()]
        ready = [worker for worker in self._pool.workers if worker.slots(self.stage)]
        if actions.propose and ready:
            claims = tuple(claim for member in self._peer.members() for claim in member.claims)
            commands.tasks.append(Propose(ready[0], claims))
        return commands

    def _preparations(self, actions: Actions) -> list[Task]:
        if self.standby and self.standby.cause == "input":
            return []
        if self._wants_replan or (self.phase is Phase.PLANNING and actions.make_plan):
            planner = self._pool.planner()
            return [MakePlan(planner, self._lanes())] if planner else []
        if self.phase is Phase.FETCHING:
            return [FetchInputs()]
        return [] if self.has_data else [FetchData()]

    def _lanes(self) -> int:
        if plan := self.run.plan:
            return plan.grid.size
        nodes = (self._peer.record, *self._peer.live())
        return sum(node.lanes for node in nodes if not node.standby)

    def _await_niches(self, layout: Layout, actions: Actions, commands: Commands) -> None:
        """While the data arrives, holds each cell back until its own niche is here."""
        if self.has_data or self._workers_have_all_data:
            return
        for cell in sorted(actions.train | actions.restore):
            if layout.niches[cell] not in self._niches_here:
                if self.phase is Phase.TRAINING:
                    commands.tasks.append(FetchNiche(layout.niches[cell]))
                actions.train.discard(cell)
                actions.restore.discard(cell)
                actions.waiting = "fetching the data"

    def _follow_neighbours(self, layout: Layout, commands: Commands) -> None:
        """Fetches each neighbour's newest weights, and forgets those of cells that nobody holds."""
        around: set[int] = set()
        for claim in self.claims.values():
            if not claim.finished:
                around.update(layout.neighbours[claim.cell])
        newest: dict[int, tuple[Record, Claim]] = {}
        for member in self._peer.members():
            for claim in member.claims:
                known = newest.get(claim.cell)
                if claim.cell in around and (not known or claim.generation > known[1].generation):
                    newest[claim.cell] = (member, claim)
        for cell in self._neighbours.keys() - newest.keys():
            del self._neighbours[cell]
        for cell, (owner, claim) in newest.items():
            here = tuple(self._neighbours.get(cell, {}).values())
            if claim.weight_blobs and claim.weight_blobs != here:
                commands.tasks.append(FetchWeights(owner, claim))

    def _assign(self, grid: Grid, actions: Actions) -> None:
        """Places cells on workers by the rules that place them on nodes."""
        workers = self._pool.workers
        active = {cell for cell, claim in self.claims.items() if not claim.finished}
        active |= actions.restore
        assigned: set[int] = set()
        for worker in workers:
            for cell in worker.cells.keys() - active:
                del worker.cells[cell]
            assigned.update(worker.cells)
        self._releasing = actions.release
        self._moving &= assigned
        waiting = active - assigned - actions.release
        if not waiting and (len(workers) == 1 or self._moving or self.run.ending):
            return
        loads = [
            placement.Load(str(worker.number), worker.slots(self.stage), speed, tuple(worker.cells))
            for worker, speed in self._pool.speeds(self._peer.now).items()
        ]
        if not waiting:
            self._moving.update(*placement.moves(grid, loads).values())
            return
        if self._pool.usable() and not any(load.slots for load in loads):
            actions.waiting = actions.waiting or "a worker is restarting"
        in_order = [cell for cell in grid.snake() if cell in waiting]
        for number, cells in placement.deal(in_order, loads).items():
            for cell in cells:
                assignment = next(self._assignments)
                workers[int(number)].cells[cell] = assignment
                self._unloaded.add(assignment)

    def _order(self, layout: Layout, actions: Actions, commands: Commands) -> None:
        for worker in self._pool.workers:
            if self.phase is not Phase.TRAINING and worker.ready_for != self.stage:
                continue  # It would die of the files that are missing.
            cells = {}
            around: set[int] = set()
            for cell, assignment in worker.cells.items():
                needs_checkpoint = assignment in self._unloaded or cell in actions.restore
                cells[cell] = CellOrder(assignment, self._action(cell, actions), needs_checkpoint)
                around.update(layout.neighbours[cell])
            offers = {cell: self._neighbours[cell] for cell in around & self._neighbours.keys()}
            commands.orders[worker] = WorkerOrders(cells, offers)

    def _action(self, cell: int, actions: Actions) -> Literal["train", "hold", "release"]:
        if cell in actions.release or cell in self._moving:
            return "release"
        return "train" if cell in actions.train or cell in actions.restore else "hold"

    def _is_assigned(self, cell: int) -> bool:
        return any(cell in worker.cells for worker in self._pool.workers)

    def _fall_back(self, cell: int) -> None:
        """Claims no progress for a cell, so that it goes on from its furthest checkpoint."""
        self.claims[cell] = Claim(cell)
