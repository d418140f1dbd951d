"""One node's side of the gossip: its record, its view of the others, and the runs it knows of.

A driver calls `tick` once a round, carries messages, and passes in the time. What to do about the
view is decided in `scheduler`.
"""

import random
from collections.abc import Iterable

from lipnode.protocol.gossip import MAX_RUNS, Gossip
from lipnode.protocol.membership import Member, Membership
from lipnode.protocol.records import Record
from lipnode.protocol.runs import Run
from lipnode.protocol.timing import Timing

_PROBE_EVERY_ROUNDS = 4


class Peer:
    def __init__(self, record: Record, timing: Timing, rng: random.Random, now: float) -> None:
        self.record = record
        self.runs: dict[str, Run] = {}
        self.now = now
        self.timing = self._base_timing = timing
        # After a suspend the view is stale, so nothing is decided before this time.
        self.observing_until = now
        self._rng = rng
        self._membership = Membership(record.id)
        self._heartbeat = 0
        self._training_until = now
        # The record that peers are given, with its sequence number, and what it was made from.
        self._issued = record
        self._issued_from = record
        self._issued_at = now

    def publish(self, record: Record) -> None:
        """Replaces this node's record. Peers hear of it from the next round or message on."""
        self.record = record

    def count_training(self, now: float, until: float) -> None:
        """Counts the time from `now` to `until` as training of the run that this node serves."""
        self._advance(now)
        self._training_until = until

    def learn(self, runs: Iterable[Run]) -> None:
        for run in runs:
            known = self.runs.get(run_id := run.id)
            self.runs[run_id] = known.merged(run) if known else run

    @property
    def run(self) -> Run | None:
        return self.runs.get(self.record.run or "")

    def live(self) -> list[Record]:
        """The other members that are alive."""
        return [member.record for member in self._heard() if not member.record.left]

    def members(self) -> list[Record]:
        """The live nodes at this node's stage of its run, itself first."""
        stage = self.record.stage
        return [self.record, *(record for record in self.live() if record.stage == stage)]

    def gone(self) -> list[Record]:
        """The members that died or left."""
        silent_since = self.now - self.timing.dead_after
        return [
            m.record
            for m in self._membership.members.values()
            if m.heard_at <= silent_since or m.record.left
        ]

    def tick(self, now: float) -> list[Record]:
        """Start a round. Returns the peers to call."""
        self._advance(now)
        self._heartbeat += 1
        live = self.live()
        self.timing = self._base_timing.for_members(len(live) + 1)
        targets = [self._rng.choice(live)] if live else []
        if self._heartbeat % _PROBE_EVERY_ROUNDS == 0:
            self._membership.forget(now - self.timing.dead_after, now - self.timing.forget_after)
            if lost := [record for record in self.gone() if not record.left]:
                targets.append(self._rng.choice(lost))
        return targets

    def call(self, now: float) -> Gossip:
        self._advance(now)
        return Gossip.model_construct(
            sender=self.record.id, digest=self._digest(), runs=self._news(())
        )

    def answer(self, message: Gossip, now: float) -> Gossip:
        """Take in a peer's call, or the records that follow it."""
        self._absorb(message, now)
        if not message.digest:
            return Gossip(sender=self.record.id)
        return Gossip.model_construct(
            sender=self.record.id,
            digest=self._digest(),
            records=self._lacking(message),
            runs=self._news(message.runs),
        )

    def conclude(self, reply: Gossip, now: float) -> Gossip | None:
        """Take in the answer to a call. Returns what the callee still lacks."""
        self._absorb(reply, now)
        records = self._lacking(reply)
        runs = tuple(
            self.runs[run.id] for run in reply.runs if self.runs[run.id].is_open != run.is_open
        )
        if not records and not runs:
            return None
        return Gossip.model_construct(sender=self.record.id, records=records, runs=runs)

    def _absorb(self, message: Gossip, now: float) -> None:
        self._advance(now)
        self._membership.note_records(message.records, now)
        self._membership.note_heartbeats(message.digest, now)
        self.learn(message.runs)

    def _advance(self, now: float) -> None:
        """Counts the time since the last call: before any merge, or it would be counted twice."""
        before, self.now = self.now, now
        if now - before > self.timing.dead_after / 2:
            self.observing_until = now + self.timing.dead_after
            return
        trained = min(now, self._training_until) - before
        run = self.run
        if trained <= 0 or run is None or run.stage != self.record.stage:
            return
        if run.is_open and not run.ending:
            seconds = run.trained_seconds + trained
            self.runs[run.id] = run.model_copy(update={"trained_seconds": seconds})

    def _heard(self) -> list[Member]:
        return self._membership.heard_since(self.now - self.timing.dead_after)

    def _own(self) -> Member:
        """This node's record as the others may see it."""
        record = self.record
        if record is not self._issued_from and record != self._issued_from:
            pause = self.timing.between_versions(len(self._membership.members))
            is_due = self.now - self._issued_at >= pause
            if is_due or _essence(record) != _essence(self._issued_from):
                self._issued = record.model_copy(update={"sequence": self._issued.sequence + 1})
                self._issued_from = record
                self._issued_at = self.now
        return Member(self._issued, self._heartbeat, self.now)

    def _digest(self) -> tuple[tuple[str, int, int], ...]:
        return tuple(
            (m.record.id, m.record.sequence, m.heartbeat) for m in (self._own(), *self._heard())
        )

    def _lacking(self, message: Gossip) -> tuple[tuple[Record, int], ...]:
        theirs = {node: sequence for node, sequence, _ in message.digest}
        members = (self._own(), *self._heard())
        return tuple(
            (m.record, m.heartbeat)
            for m in members
            if m.record.sequence > theirs.get(m.record.id, -1)
        )

    def _news(self, mentioned: Iterable[Run]) -> tuple[Run, ...]:
        """The run being served, those asked about, and the open ones, but no other ended run."""
        ids = [
            self.record.run,
            *(run.id for run in mentioned),
            *(i for i, run in self.runs.items() if run.is_open),
        ]
        return tuple(self.runs[run_id] for run_id in dict.fromkeys(ids) if run_id)[:MAX_RUNS]


def _essence(record: Record) -> tuple[object, ...]:
    """The part of a record that others act on at once. The rest is progress."""
    claims = [(claim.cell, claim.finished) for claim in record.claims]
    return (
        record.left,
        record.addresses,
        record.stage,
        record.has_data,
        record.slots,
        record.standby,
        record.result,
        claims,
    )
