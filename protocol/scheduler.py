"""Decides what one node does: which run it serves, which workers it runs, and what it fetches.

A driver (the daemon, or the simulator) reports events to the scheduler and its session, calls
`review` whenever something has happened and at least once a round, and carries out the commands.
The node's gossiped record is derived from this state by `_describe`, and written nowhere else.
"""

import itertools
from typing import NamedTuple

from lipnode.protocol.commands import Commands
from lipnode.protocol.grid import MAX_CELLS
from lipnode.protocol.peer import Peer
from lipnode.protocol.reconciler import Actions
from lipnode.protocol.records import PAUSED, Copy, Record, as_label
from lipnode.protocol.runs import choose
from lipnode.protocol.session import Phase, Session
from lipnode.protocol.workers import Death, Worker, WorkerPool

# How long a worker's word that it is training holds: three of its heartbeats.
TRAINING_LEASE_SECONDS = 1.5


class Capacity(NamedTuple):
    """What a node may use, as far as it knows before a worker has looked."""

    # The workers that may start at once.
    presumed_devices: int = 1
    most_slots: int = MAX_CELLS


class Scheduler:
    def __init__(self, peer: Peer, capacity: Capacity) -> None:
        """`peer` comes with a record that gives the node's id, machine, name and lanes."""
        self.pool = WorkerPool(capacity.presumed_devices)
        self.session: Session | None = None
        # The driver sets these three.
        self.paused = False
        self.leaving = False
        # Have workers running before there is a run, so that it need not wait for them.
        self.starts_workers_early = False
        # From the last review: why the run makes no progress, and whom to gossip with at once.
        self.waiting = ""
        self.rivals: set[str] = set()

        self._peer = peer
        self._identity = peer.record
        self._addresses = peer.record.addresses
        self._most_slots = capacity.most_slots
        self._assignments = itertools.count()
        self._devices_in_words = ""
        self._slots = 0
        self._has_left = False

    @property
    def record(self) -> Record:
        return self._peer.record

    def review(self) -> Commands:
        """Brings the node's state up to date with its view, and says what is wanted now.

        When it has replaced `session`, the driver ends the old session's tasks.
        """
        if not self.leaving:
            self._choose_run()
        session = self.session
        self.waiting = ""
        self.rivals = set()
        if session is None:
            self._size_pool(self.starts_workers_early, None)
            self._publish()
            return Commands()
        if not session.is_current:
            return Commands()
        plan = session.run.plan
        self._size_pool(session.needs_workers(self.paused), plan.grid.size if plan else None)
        self._slots = self._offer_slots(session)
        actions = self._reconcile(session)
        commands = session.commands(actions)
        self.waiting = actions.waiting
        return commands

    def addresses_changed(self, addresses: tuple[str, ...]) -> None:
        self._addresses = addresses
        self._publish()

    def devices_found(self, devices: list[str], in_words: str) -> None:
        self.pool.devices = devices
        self._devices_in_words = as_label(in_words)

    def worker_started(self, worker: Worker) -> None:
        worker.started = True

    def worker_ready(self, worker: Worker, stage: str, slots: int) -> None:
        worker.ready_for = stage
        worker.offered_slots = slots

    def worker_timed(self, worker: Worker, samples_per_second: float) -> None:
        """A worker has trained a generation, at this speed."""
        worker.speed.note(samples_per_second, self._peer.now)
        worker.failures = 0

    def worker_beat(self, worker: Worker, is_training: bool, now: float) -> None:
        """The run's time counts here only while a worker keeps saying that it trains."""
        worker.training_until = now + TRAINING_LEASE_SECONDS if is_training else 0
        until = max((each.training_until for each in self.pool.workers), default=0)
        self._peer.count_training(now, until)

    def worker_died(self, worker: Worker, death: Death) -> str:
        """Returns what follows, in words. The driver restarts the worker unless it stands by."""
        cells = list(worker.cells)
        outcome = worker.died(death)
        # The others would only refuse the same input in turn.
        if death.cause == "input" and not any(other.cells for other in self.pool.workers):
            for other in self.pool.workers:
                other.standby = worker.standby
        if self.session:
            self.session.unsaved(cells)
            if death.cause == "damage":
                self.session.inputs_damaged()
        return outcome

    def forget(self, run_id: str) -> None:
        """Drops all knowledge of a run that has ended."""
        if self.session and self.session.run_id == run_id:
            self.session = None
            self._slots = 0
            self._publish()
        self._peer.runs.pop(run_id, None)

    def is_handed_over(self) -> bool:
        """Whether a node that is leaving can go without taking anything that others need."""
        return self.session is None or self.session.reconciler.is_handed_over(self.session.run)

    def say_goodbye(self) -> None:
        self.leaving = True
        self._has_left = True
        self._slots = 0
        self._publish()

    def _choose_run(self) -> None:
        previous = self.session
        run = choose(previous.run if previous else None, self._peer.runs.values())
        if run is None or (previous and previous.stage == run.stage):
            return
        has_given_up = any(worker.standby for worker in self.pool.workers)
        if has_given_up or (previous and previous.run_id != run.id):
            self.pool.clear()
        for worker in self.pool.workers:
            worker.cells = {}
        self._slots = 0
        self.starts_workers_early = False
        self.session = Session(self._peer, self.pool, run, self._assignments)

    def _size_pool(self, is_needed: bool, cells: int | None) -> None:
        if is_needed:
            self.pool.resize(cells)
        else:
            self.pool.clear()

    def _offer_slots(self, session: Session) -> int:
        if self.leaving or self.paused or session.standby:
            return 0
        workers = self.pool.usable()
        # At first all must be ready. Later, one that is only restarting keeps its cells.
        if not self._slots and not all(worker.slots(session.stage) for worker in workers):
            return 0
        return min(self._most_slots, sum(worker.capacity for worker in workers))

    def _reconcile(self, session: Session) -> Actions:
        """Applies the cluster's rules until they leave this node's claims as they are."""
        self._publish()
        while session.phase is not Phase.OPENING:
            actions = session.reconciler.reconcile(session.run)
            self.rivals |= actions.rivals
            if not session.change_claims(actions):
                return actions
            self._publish()
        return Actions()

    def _publish(self) -> None:
        self._peer.publish(self._describe())

    def _describe(self) -> Record:
        session = self.session
        standby = (session.standby or self.pool.standby) if session else None
        claims = session.claims.values() if session and not self._has_left else ()
        copies = sorted(session.copies.items()) if session else ()
        speed = sum(self.pool.speeds(self._peer.now).values())
        return Record.model_construct(
            id=self._identity.id,
            machine=self._identity.machine,
            name=self._identity.name,
            sequence=0,
            addresses=self._addresses,
            devices=self._devices_in_words,
            lanes=len(self.pool.devices) or self._identity.lanes,
            left=self._has_left,
            run=session.run_id if session else None,
            stage=session.stage if session else None,
            has_data=session.has_data if session else False,
            slots=self._slots,
            samples_per_second=float(f"{speed:.3g}"),
            standby=PAUSED if self.paused else standby,
            claims=tuple(claims),
            copies=tuple(itertools.starmap(Copy, copies)),
            result=session.result if session else None,
        )
