"""Virtual time and a faulty network."""

import heapq
import itertools
import random
from collections import Counter

from lipnode.protocol import gossip
from lipnode.protocol.scheduler import TRAINING_LEASE_SECONDS


class World:
    def __init__(self, seed, timing):
        self.rng = random.Random(seed)
        self.timing = timing
        self.now = 0.0
        self.machines = {}
        self.loss = self.duplication = 0.0
        self.delay = 0.02
        self.transfer_seconds = 0.2
        self.blocked = set()
        self.traffic = Counter()
        # The stage that each mixture was made in.
        self.mixtures = {}
        # Why a request cannot train anywhere: "input", "crash" or "diverged".
        self.defects = {}
        # By run: the time in which some worker had lately said that it was training.
        self.training_seconds = Counter()
        self._training_until = Counter()
        self._events = []
        self._order = itertools.count()

    def new_hash(self):
        return f"{self.rng.getrandbits(256):064x}"

    def note_training(self, run_id):
        until = self.now + TRAINING_LEASE_SECONDS / 0.97
        self.training_seconds[run_id] += until - max(self.now, self._training_until[run_id])
        self._training_until[run_id] = until

    def after(self, seconds, action):
        heapq.heappush(self._events, (self.now + seconds, next(self._order), action))

    def run(self, seconds, until=None):
        """Returns whether `until`, which is asked once a round, came true."""
        end = self.now + seconds
        while self.now < end:
            pause = min(end, self.now + self.timing.round)
            while self._events and self._events[0][0] <= pause:
                self.now, _, action = heapq.heappop(self._events)
                action()
            self.now = pause
            if until and until():
                return True
        return False

    @property
    def processes(self):
        return [machine.process for machine in self.machines.values() if machine.process]

    def heal(self):
        self.loss = self.duplication = 0.0
        self.delay, self.transfer_seconds = 0.02, 0.2
        self.blocked.clear()
        for process in self.processes:
            process.asleep_until = min(process.asleep_until, self.now)
            process.scheduler.paused = False

    def send(self, source, address, message, deliver):
        """Calls `deliver` with the process then at the address, and the decoded message."""
        data = gossip.encode(message)
        self.traffic[source] += len(data)
        if (source, address) in self.blocked or self.rng.random() < self.loss:
            return

        def arrive():
            process = self.machines[address].process
            if process and process.is_awake:
                self.traffic[address] += len(data)
                deliver(process, gossip.decode(data))

        for _ in range(1 + (self.rng.random() < self.duplication)):
            self.after(self.rng.expovariate(1 / self.delay), arrive)

    def reachable(self, source, record):
        """The process behind a record, if a request and its answer can both get through."""
        address = record.addresses[0]
        process = self.machines[address].process
        is_cut = {(source, address), (address, source)} & self.blocked
        is_there = process and process.id == record.id and process.is_awake
        return process if is_there and not is_cut else None
