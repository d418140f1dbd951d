"""A stand-in for the daemon: it meets the protocol's duties with pretended work, and checks the promises as it goes."""

import random

from lipnode.protocol.peer import Peer
from lipnode.protocol.records import Claim, Copy, Record, Result
from lipnode.protocol.runs import Resolution, admit
from lipnode.protocol.steward import Steward


class BrokenPromiseError(AssertionError):
    pass


def promise(kept, what):
    if not kept:
        raise BrokenPromiseError(what)


class Machine:
    """What survives a restart."""

    def __init__(self, world, name, slots=64, seconds_per_generation=1.0, clone_of=None):
        self.world, self.name, self.slots, self.seconds = world, name, slots, seconds_per_generation
        self.identity = clone_of.identity if clone_of else f"{world.rng.getrandbits(48):012x}"
        self.runs, self.copies, self.results = {}, {}, {}
        self.seeds = []
        self.process = None
        world.machines[name] = self

    def start(self):
        self.process = self.process or Process(self)
        return self.process

    def kill(self):
        self.process = None


class Process:
    def __init__(self, machine):
        self.machine, self.world = machine, machine.world
        rng = self.world.rng
        self.id = f"{rng.getrandbits(48):012x}"
        self.asleep_until = 0.0
        self.leave_by = None
        self._offset, self._pace = rng.uniform(0, 1e6), rng.uniform(0.97, 1.03)
        record = Record(
            id=self.id, machine=machine.identity, name="same-name", addresses=(machine.name,)
        )
        self.peer = Peer(record, self.world.timing, random.Random(rng.random()), self.clock)
        self.peer.learn(machine.runs.values())
        self.steward = Steward(self.peer)
        self._busy, self._effort, self._ended, self._rounds = set(), {}, set(), 0
        self.world.after(rng.uniform(0, self.world.timing.round), self._round)

    @property
    def clock(self):
        return self._offset + self.world.now * self._pace

    @property
    def is_awake(self):
        return self.machine.process is self and self.world.now >= self.asleep_until

    def submit(self, asked, again=False):
        run = admit(asked, again, list(self.peer.runs.values()))
        self.peer.learn([run])
        self.machine.runs[run.id] = self.peer.runs[run.id]
        return run

    def flag(self, name):
        run = self.peer.run
        if run and run.is_open and run.started:
            self.peer.learn([run.model_copy(update={name: True})])

    def _round(self):
        if self.machine.process is not self:
            return
        self.world.after(self.world.timing.round, self._round)
        if not self.is_awake:
            return
        self._rounds += 1
        targets = self.peer.tick(self.clock)
        duties = self._review()
        targets += (
            [record for record in self.peer.live() if record.id in duties.rivals]
            if duties.rivals
            else []
        )
        for record in targets:
            self._call(record.addresses[0], record.id)
        if self.machine.seeds and (self._rounds % 4 == 1):
            known = {record.addresses[0] for record in self.peer.live()}
            for address in (seed for seed in self.machine.seeds if seed not in known):
                self._call(address, None)
        if self.leave_by is not None and (
            self.world.now > self.leave_by or self.steward.is_handed_over()
        ):
            self.peer.update(left=True, claims=(), slots=0)
            self.world.after(0.3, self.machine.kill)
            for record in self.peer.live():
                self._call(record.addresses[0], record.id)

    def _call(self, address, expected):
        world, home = self.world, self.machine.name

        def answer(callee, message):
            if expected in (None, callee.id):
                world.send(address, home, callee.peer.answer(message, callee.clock), conclude)

        def conclude(caller, reply):
            if caller is self and (rest := self.peer.conclude(reply, self.clock)):
                world.send(
                    home,
                    address,
                    rest,
                    lambda callee, message: callee.peer.answer(message, callee.clock),
                )

        world.send(home, address, self.peer.call(self.clock), answer)

    def _review(self):
        peer, machine = self.peer, self.machine
        run = self.steward.follow()
        if run and run.stage != peer.record.stage and self.leave_by is None:
            self.steward.begin(run)
            self._busy, self._effort = set(), {}
            peer.update(result=machine.results.get(run.stage))
        if peer.run and not peer.record.has_data:
            self._later("prepare", self._prepare)
        if self.leave_by is not None:
            peer.update(slots=0)
        before, members = peer.record.claims, self.steward.members()
        duties = self.steward.review()
        self._check(before, members, duties)
        machine.runs.update(peer.runs)
        if duties.resolve:
            self._later("resolve", self._resolve)
        if duties.wanted_result:
            self._later("result", lambda: self._fetch_result(duties.wanted_result))
        if duties.propose:
            self._later("result", self._propose)
        for cell, (holder, copy) in duties.fetch.items():
            record = next(member for member in members if member.id == holder)
            self._later(cell, lambda record=record, copy=copy: self._fetch_copy(record, copy))
        if peer.record.claims:
            self._work(peer.run, duties)
        return duties

    def _check(self, before, members, duties):
        peer = self.peer
        for run in peer.runs.values():
            leg = (run.id, run.leg, run.limits)
            promise(not (run.is_open and leg in self._ended), "an ended run reopened")
            if not run.is_open:
                self._ended.add(leg)
        result = peer.record.result
        promise(
            result is None or self.machine.results.get(peer.record.stage) == result,
            "a result is not on disk",
        )
        for each in filter(None, (result, duties.wanted_result)):
            promise(self.world.mixtures[each.mixture] == peer.record.stage, "runs mixed")
        held = {claim.cell for claim in peer.record.claims}
        if peer.run and peer.run.is_open and not any(member.result for member in members):
            for own in (claim for claim in before if claim.cell not in held):
                rivals = [
                    claim
                    for other in members[1:]
                    for claim in other.claims
                    if claim.cell == own.cell
                ]
                promise(
                    any(rival.generation >= own.generation for rival in rivals),
                    "a cell yielded to a lower generation",
                )

    def _later(self, key, action):
        stage, busy = self.peer.record.stage, self._busy
        if key in busy:
            return
        busy.add(key)

        def finish():
            busy.discard(key)
            if self.is_awake and self.peer.record.stage == stage == self.peer.run.stage:
                action()

        self.world.after(self.world.rng.expovariate(1 / self.world.transfer_seconds), finish)

    @property
    def _stored(self):
        run = self.peer.run
        return self.machine.copies.setdefault((run.id, run.resolution.blob), {})

    def _store(self, cell, generation):
        if generation > self._stored.get(cell, 0):
            self._stored[cell] = generation
        self.peer.update(copies=tuple(Copy(*item) for item in sorted(self._stored.items())))

    def _prepare(self):
        self.peer.update(has_data=True)
        if self.peer.run.resolution and self.leave_by is None:
            self.peer.update(slots=self.machine.slots, rate=1 / self.machine.seconds)
            self._store(0, 0)

    def _resolve(self):
        """Unequal machines resolve one request differently."""
        run = self.peer.run
        rows, columns = map(int, run.name.split("x"))
        resolution = Resolution(blob=self._new_hash(), rows=rows, columns=columns)
        self.peer.learn([run.model_copy(update={"resolution": resolution})])

    def _new_hash(self):
        return f"{self.world.rng.getrandbits(256):064x}"

    def _work(self, run, duties):
        limit = run.limits.generations or 10**9
        for claim in self.peer.record.claims:
            cell, generation = claim.cell, claim.generation
            if cell in duties.release:
                self._store(cell, generation)
                self.steward.drop(cell)
            elif cell in duties.restore:
                self.steward.advanced(Claim(cell, duties.restore[cell].generation))
            elif cell in duties.train and (generation >= limit or (run.ending and generation)):
                self._store(cell, generation)
                self.steward.advanced(claim._replace(finished=True))
            elif cell in duties.train:
                effort = self._effort.get(
                    cell, 0
                ) + self.world.timing.round / self.machine.seconds / len(duties.train)
                done, self._effort[cell] = divmod(effort, 1)
                if done:
                    generation = min(limit, generation + int(done))
                    self.steward.advanced(
                        Claim(cell, generation, False, effort, (self._new_hash(),))
                    )
                    if generation >= self._stored.get(cell, -2) + 3:
                        self._store(cell, generation)

    def _fetch_copy(self, record, copy):
        if holder := self.world.reachable(self.machine.name, record):
            run = self.peer.run
            generation = holder.machine.copies.get((run.id, run.resolution.blob), {}).get(
                copy.cell, 0
            )
            promise(generation >= copy.generation, "runs mixed")
            self._store(copy.cell, generation)

    def _reachable_machines(self):
        others = (self.world.reachable(self.machine.name, record) for record in self.peer.live())
        return [self.machine, *(other.machine for other in others if other)]

    def _fetch_result(self, result):
        if any(result in machine.results.values() for machine in self._reachable_machines()):
            self._accept(result)

    def _propose(self):
        run, machines, best = self.peer.run, self._reachable_machines(), {}
        if found := [
            machine.results[run.stage] for machine in machines if run.stage in machine.results
        ]:
            return self._accept(min(found, key=lambda result: result.rank))
        for machine in machines:
            for cell, generation in machine.copies.get((run.id, run.resolution.blob), {}).items():
                best[cell] = max(generation, best.get(cell, 0))
        claims = [claim for member in self.steward.members() for claim in member.claims]
        if best and all(best.get(claim.cell, 0) >= claim.generation for claim in claims):
            mixture = self._new_hash()
            self.world.mixtures[mixture] = run.stage
            self._accept(
                Result(
                    cells=len(best),
                    score=self.world.rng.random(),
                    mixture=mixture,
                    picture=mixture,
                    log=mixture,
                )
            )

    def _accept(self, result):
        self.machine.results[self.peer.record.stage] = result
        self.peer.update(result=result)
