"""Who else is in the cluster.

A peer is live while its heartbeat is seen to advance. Only live members are passed on, so the dead
fade out, but each node remembers them and keeps probing, or a partition would never heal.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from lipnode.protocol.records import MAX_MEMBERS, Record


@dataclass(slots=True)
class Member:
    record: Record
    heartbeat: int
    heard_at: float


class Membership:
    def __init__(self, own_id: str) -> None:
        self._own_id = own_id
        self.members: dict[str, Member] = {}

    def heard_since(self, moment: float) -> list[Member]:
        return [member for member in self.members.values() if member.heard_at > moment]

    def note_heartbeats(self, digest: Iterable[tuple[str, int, int]], now: float) -> None:
        for node, _, heartbeat in digest:
            member = self.members.get(node)
            if member and heartbeat > member.heartbeat:
                member.heartbeat, member.heard_at = heartbeat, now

    def note_records(self, records: Iterable[tuple[Record, int]], now: float) -> None:
        for record, heartbeat in records:
            if member := self.members.get(record.id):
                if record.sequence > member.record.sequence:
                    member.record = record
                if heartbeat > member.heartbeat:
                    member.heartbeat, member.heard_at = heartbeat, now
            elif record.id != self._own_id and len(self.members) < MAX_MEMBERS - 1:
                self.members[record.id] = Member(record, heartbeat, now)

    def forget(self, silent_since: float, forgotten_since: float) -> None:
        """Drop the long dead, and the oldest dead when they would crowd out the living."""
        dead = sorted(
            (m for m in self.members.values() if m.heard_at <= silent_since),
            key=lambda m: -m.heard_at,
        )
        for place, member in enumerate(dead):
            if member.heard_at <= forgotten_since or place >= MAX_MEMBERS // 4:
                del self.members[member.record.id]
