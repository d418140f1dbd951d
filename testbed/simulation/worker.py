"""A stand-in for a worker's process. It follows orders as the real one does, and only counts."""

from dataclasses import dataclass

from lipnode.protocol.records import Claim
from lipnode.protocol.workers import Death
from testbed.simulation.promises import promise

_CHECKPOINT_EVERY = 3


@dataclass
class LoadedCell:
    assignment: int
    generation: int
    saved: int
    effort: float = 0


class WorkerProcess:
    def __init__(self, node, worker):
        self.node = node
        self.world = node.world
        self.worker = worker
        self.frozen_until = 0.0
        self._orders = None
        self._session = None
        self._loaded = None
        self._checkpoints = {}
        self._cells = {}
        self._ended = set()
        self._pipe_empty_at = 0.0
        self._send(self._say_hello)

    @property
    def is_running(self):
        return self.node.workers.get(self.worker) is self and self.node.is_running

    def desire(self, session, orders):
        self._session = session if orders else None
        self._orders = orders
        if orders:
            needed = (cell for cell, order in orders.cells.items() if order.needs_checkpoint)
            self._checkpoints = {cell: self.node.checkpoints.get(cell, 0) for cell in needed}

    def die(self, cause, message):
        del self.node.workers[self.worker]
        self.node.scheduler.worker_died(self.worker, Death(cause, message))

    def work(self):
        """One round's work, and its heartbeat."""
        if self.world.now < self.frozen_until:
            return
        stage = self._session and self._session.stage
        training = []
        if stage != self._loaded:
            self._load(stage)
        elif stage:
            training = self._follow_orders()
        if training and self.world.defects.get(self._session.run.request) == "crash":
            self.die("crash", "it ended with status -11")
            return
        for number in training:
            self._train(number, 1 / len(training))
        if training:
            self.world.note_training(self._session.run_id)
        self.node.scheduler.worker_beat(self.worker, bool(training), self.node.clock)

    def _say_hello(self):
        scheduler = self.node.scheduler
        scheduler.devices_found(["cpu"] * self.node.machine.devices, "cores")
        scheduler.worker_started(self.worker)

    def _load(self, stage):
        self._loaded = stage
        self._cells = {}
        if stage and self._session.run.request in self.node.machine.lacks_plugin_of:
            self._send(lambda: self.die("input", "it lacks the plugin"))
            self._session = self._loaded = None
        elif stage:
            slots = self.node.machine.slots
            ready = self.node.scheduler.worker_ready
            self._send(lambda: ready(self.worker, stage, slots), self.node.machine.load_seconds)

    def _follow_orders(self):
        """Takes cells in and lets them go. Returns those to train."""
        orders = self._orders.cells
        run = self._session.run
        self._cells = {
            number: cell
            for number, cell in self._cells.items()
            if number in orders and orders[number].assignment == cell.assignment
        }
        training = []
        for number, order in orders.items():
            if order.action == "hold" or order.assignment in self._ended:
                continue
            cell = self._take_in(number, order)
            has_reached_limit = cell.generation >= self._session.run_at_start.limits.order[0]
            if has_reached_limit or (run.ending and cell.generation):
                self._report(number, save=True, finished=True)
            elif order.action == "release":
                self._report(number, save=True, released=True)
            else:
                training.append(number)
        return training

    def _take_in(self, number, order):
        cell = self._cells.get(number)
        stored = self._checkpoints.get(number, 0)
        if cell is None or cell.generation < stored:
            cell = self._cells[number] = LoadedCell(order.assignment, stored, stored)
            if stored:
                self._report(number)
        return cell

    def _train(self, number, share):
        promise(self.node.has_had_niche(number), "a cell trained without its data")
        cell = self._cells[number]
        seconds = self.node.machine.seconds
        done, cell.effort = divmod(cell.effort + share * self.world.timing.round / seconds, 1)
        if done:
            limit = self._session.run_at_start.limits.order[0]
            cell.generation = min(limit, cell.generation + int(done))
            self.node.scheduler.worker_timed(self.worker, 1 / seconds)
            is_due = not cell.saved or cell.generation >= cell.saved + _CHECKPOINT_EVERY
            self._report(number, save=is_due)

    def _report(self, number, save=False, finished=False, released=False):
        cell = self._cells[number]
        session = self._session
        claim = Claim(number, cell.generation, finished, cell.effort, (self.world.new_hash(),))
        is_new = save and cell.generation > cell.saved
        if save:
            cell.saved = cell.generation
        if finished or released:
            self._ended.add(cell.assignment)
            del self._cells[number]

        def arrive():
            if session is not self.node.session:
                return
            if session.holds(self.worker, number, cell.assignment):
                is_current = self.worker.cells.get(number) == cell.assignment
                promise(is_current, "a late report was believed")
                if is_new:
                    self.node.store_checkpoint(number, claim.generation)
                session.progressed(self.worker, cell.assignment, claim, released)

        self._send(arrive)

    def _send(self, arrive, seconds=0):
        """Reports arrive in order, and late when the disk is slow."""
        delay = seconds + self.world.rng.random() * self.world.transfer_seconds / 4
        self._pipe_empty_at = max(self._pipe_empty_at, self.world.now + delay) + 1e-6

        def deliver():
            if self.is_running:
                arrive()

        self.world.after(self._pipe_empty_at - self.world.now, deliver)
