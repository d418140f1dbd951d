"""A stand-in for the daemon, which carries out the real scheduler's commands in pretence."""

import random

from lipnode.protocol import commands
from lipnode.protocol.peer import Peer
from lipnode.protocol.records import Record, Result
from lipnode.protocol.runs import PlanRef, admit
from lipnode.protocol.scheduler import Capacity, Scheduler
from lipnode.protocol.session import Layout
from testbed.simulation import promises
from testbed.simulation.promises import promise
from testbed.simulation.worker import WorkerProcess


class Machine:
    """What survives a restart. `slots` and `seconds` are those of each of its devices."""

    def __init__(self, world, name, slots=64, seconds_per_generation=1.0, clone_of=None):
        self.world = world
        self.name = name
        self.slots = slots
        self.seconds = seconds_per_generation
        self.devices = 1
        self.load_seconds = 0.0
        self.identity = clone_of.identity if clone_of else world.new_hash()[:12]
        self.seeds = []
        # The kinds of task that never succeed here.
        self.dropped_tasks = ()
        # Both hold the hashes of requests.
        self.datasets = set()
        self.lacks_plugin_of = set()
        self.runs = {}
        # By training and cell: what is on the disk, and the most that ever was.
        self.checkpoints = {}
        self.furthest_stored = {}
        self.results = {}
        self.process = None
        world.machines[name] = self

    def start(self):
        self.process = self.process or Process(self)
        return self.process

    def kill(self):
        self.process = None

    def lose_blobs(self):
        """Empties the store, and has a running daemon notice."""
        self.datasets.clear()
        self.checkpoints.clear()
        self.results.clear()
        if self.process and (session := self.process.scheduler.session):
            session.result_stored(None)
            for cell in list(session.copies):
                session.checkpoint_stored(cell, None)
            session.inputs_damaged()


class Process:
    def __init__(self, machine):
        self.machine = machine
        self.world = world = machine.world
        self.id = world.new_hash()[:12]
        self.asleep_until = 0.0
        self.leave_by = None
        self._offset = world.rng.uniform(0, 1e6)
        self._pace = world.rng.uniform(0.97, 1.03)
        record = Record(
            id=self.id, machine=machine.identity, name="same-name", addresses=(machine.name,)
        )
        self.peer = Peer(record, world.timing, random.Random(world.rng.random()), self.clock)
        self.peer.learn(machine.runs.values())
        self.scheduler = Scheduler(self.peer, Capacity())
        self.session = None
        self.workers = {}
        self.ended_legs = set()
        self._mapped_niches = set()
        self._busy = set()
        self._rounds = 0
        world.after(world.rng.uniform(0, world.timing.round), self._round)

    @property
    def clock(self):
        return self._offset + self.world.now * self._pace

    @property
    def is_running(self):
        return self.machine.process is self

    @property
    def is_awake(self):
        return self.is_running and self.world.now >= self.asleep_until

    @property
    def checkpoints(self):
        return self.machine.checkpoints.setdefault(self.session.run_at_start.training, {})

    def submit(self, asked, again=False):
        run = admit(asked, again, list(self.peer.runs.values()))
        self.peer.learn([run])
        self.machine.runs[run.id] = self.peer.runs[run.id]
        self.machine.datasets.add(run.request)
        return run

    def flag(self, name):
        run = self.peer.run
        if run and run.is_open and run.started:
            self.peer.learn([run.model_copy(update={name: True})])

    def leave(self):
        self.leave_by = self.world.now + 7.5
        self.scheduler.leaving = True

    def has_had_niche(self, cell):
        """A worker keeps what it has mapped, even if the file is then deleted."""
        return bool({"all", cell % 2} & self._mapped_niches)

    def store_checkpoint(self, cell, generation):
        newest = self.checkpoints[cell] = max(generation, self.checkpoints.get(cell, 0))
        key = (self.session.run_at_start.training, cell)
        self.machine.furthest_stored[key] = max(newest, self.machine.furthest_stored.get(key, 0))
        self.session.checkpoint_stored(cell, newest)

    # The daemon's loop.

    def _round(self):
        if not self.is_running:
            return
        self.world.after(self.world.timing.round, self._round)
        if not self.is_awake:
            return
        self._rounds += 1
        targets = self.peer.tick(self.clock)
        self._review()
        for process in list(self.workers.values()):
            process.work()
        if rivals := self.scheduler.rivals:
            targets += [record for record in self.peer.live() if record.id in rivals]
        for record in targets:
            self._call(record.addresses[0], record.id)
        if self.machine.seeds and self._rounds % 4 == 1:
            known = {record.addresses[0] for record in self.peer.live()}
            for address in (seed for seed in self.machine.seeds if seed not in known):
                self._call(address, None)
        is_leaving = self.leave_by is not None and not self.peer.record.left
        if is_leaving and (self.world.now > self.leave_by or self.scheduler.is_handed_over()):
            self.scheduler.say_goodbye()
            self.world.after(0.3, self.machine.kill)
            for record in self.peer.live():
                self._call(record.addresses[0], record.id)

    def _call(self, address, expected):
        world = self.world
        home = self.machine.name

        def answer(callee, message):
            if expected in (None, callee.id):
                world.send(address, home, callee.peer.answer(message, callee.clock), conclude)

        def conclude(caller, reply):
            if caller is self and (rest := self.peer.conclude(reply, self.clock)):
                world.send(home, address, rest, absorb)

        def absorb(callee, message):
            callee.peer.answer(message, callee.clock)

        world.send(home, address, self.peer.call(self.clock), answer)

    def _review(self):
        if self.peer.record.left:
            return
        claims_before = list(self.session.claims.values()) if self.session else []
        wanted = self.scheduler.review()
        if self.scheduler.session is not self.session:
            self.session = self.scheduler.session
            self._busy = set()
            self._mapped_niches = set()
        elif self.session:
            promises.check_dropped(self, claims_before)
        promises.check_runs(self)
        promises.check_record(self)
        promises.check_orders(self, wanted.orders)
        self.machine.runs.update(self.peer.runs)
        self.workers = {
            worker: self.workers.get(worker) or WorkerProcess(self, worker)
            for worker in self.scheduler.pool.usable()
        }
        for worker, orders in wanted.orders.items():
            if worker in self.workers:
                self.workers[worker].desire(self.session, orders)
        for task in wanted.tasks:
            self._start(task)

    def _start(self, task):
        session = self.session
        busy = self._busy
        if task.key in busy or isinstance(task, self.machine.dropped_tasks):
            return
        busy.add(task.key)

        def finish():
            busy.discard(task.key)
            if self.is_awake and self.session is session:
                self._perform(task)

        seconds = self.world.transfer_seconds * (30 if task == commands.FetchData() else 1)
        self.world.after(self.world.rng.expovariate(1 / seconds), finish)

    # Tasks, each done in an instant after a random wait. One that cannot be done is dropped.

    def _perform(self, task):
        session = self.session
        match task:
            case commands.Open():
                session.opened(self.checkpoints, self.machine.results.get(session.stage))
            case commands.FetchInputs():
                self._fetch_inputs()
            case commands.FetchData():
                self._fetch_data()
            case commands.FetchNiche() if self._dataset_is_in_reach():
                self._mapped_niches.add(task.niche)
                session.niche_arrived(task.niche)
            case commands.MakePlan() if task.worker in self.workers:
                self._make_plan(self.workers[task.worker])
            case commands.FetchWeights() if self.world.reachable(self.machine.name, task.owner):
                session.weights_arrived(task.claim)
            case commands.FetchCheckpoint():
                self._fetch_checkpoint(task.holder, task.copy)
            case commands.FetchResult():
                self._fetch_result(task.result)
            case commands.Propose() if task.worker in self.workers:
                self.propose(task.claims)

    def _reachable_machines(self):
        others = (self.world.reachable(self.machine.name, record) for record in self.peer.live())
        return [self.machine, *(other.machine for other in others if other)]

    def _dataset_is_in_reach(self):
        request = self.session.run.request
        return any(request in machine.datasets for machine in self._reachable_machines())

    def _fetch_inputs(self):
        """With a plan and a holder, the data may come later, niche by niche."""
        run = self.session.run_at_start
        is_here = run.request in self.machine.datasets
        may_come_later = run.plan and not is_here and self._dataset_is_in_reach()
        if may_come_later or self._fetch_data():
            self.session.inputs_arrived(run.plan and _layout(run.plan.grid))

    def _fetch_data(self):
        if self._dataset_is_in_reach():
            self.machine.datasets.add(self.session.run.request)
            self._mapped_niches.add("all")
            self.session.data_arrived()
            return True
        if len(self._reachable_machines()) > len(self.peer.live()):
            self.session.files_missing("no live node has the data")
        return False

    def _make_plan(self, process):
        """All make the same plan, so that only the nonce keeps their trainings apart."""
        run = self.session.run
        is_unfit = self.world.defects.get(run.request) == "input"
        if is_unfit or run.request in self.machine.lacks_plugin_of:
            return process.die("input", "it cannot be planned")
        rows, columns = map(int, run.name.split("x"))
        nonce = self.world.new_hash()[:12]
        self.session.planned(PlanRef(blob=run.request, rows=rows, columns=columns, nonce=nonce))

    def _fetch_checkpoint(self, record, copy):
        holder = self.world.reachable(self.machine.name, record)
        if holder is None:
            return
        training = self.session.run_at_start.training
        ever = holder.machine.furthest_stored.get((training, copy.cell), 0)
        promise(ever >= copy.generation, "runs mixed")
        generation = holder.machine.checkpoints.get(training, {}).get(copy.cell, 0)
        if generation >= copy.generation:
            self.store_checkpoint(copy.cell, generation)
        else:
            self.session.checkpoint_refused(record, copy)

    def _fetch_result(self, result):
        promise(self.world.mixtures[result.mixture] == self.session.stage, "runs mixed")
        if any(result in machine.results.values() for machine in self._reachable_machines()):
            self._accept(result)

    def propose(self, claims):
        run = self.session.run_at_start
        machines = self._reachable_machines()
        found = [each.results[run.stage] for each in machines if run.stage in each.results]
        if found:
            return self._accept(min(found, key=lambda result: result.rank))
        best = {}
        for machine in machines:
            for cell, generation in machine.checkpoints.get(run.training, {}).items():
                best[cell] = max(generation, best.get(cell, 0))
        if not best or any(best.get(claim.cell, -1) < claim.generation for claim in claims):
            return None
        if self.world.defects.get(run.request) == "diverged":
            return self.session.fail("diverged", "every generation diverged")
        mixture = self.world.new_hash()
        self.world.mixtures[mixture] = run.stage
        blobs = {"mixture": mixture, "picture": mixture, "log": mixture}
        self._accept(Result(cells=len(best), score=self.world.rng.random(), **blobs))

    def _accept(self, result):
        self.machine.results[self.session.stage] = result
        self.session.result_stored(result)


def _layout(grid):
    cells = range(grid.size)
    return Layout(grid, [grid.neighbours(cell) for cell in cells], [cell % 2 for cell in cells])
