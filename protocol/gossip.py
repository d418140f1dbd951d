"""The gossip message and its bytes.

An exchange has up to three: the caller's digest; the callee's digest with the records that the
caller lacks; and, if there are any, the records that the callee lacks.
"""

from typing import Annotated

import msgpack
from pydantic import Field

from lipnode.protocol.records import MAX_MEMBERS, Id, Message, Natural, Record
from lipnode.protocol.runs import Run

VERSION = 2
MAX_BYTES = 8 * 2**20
MAX_RUNS = 256


class ProtocolError(Exception):
    """A peer sent something that this node cannot accept."""


class Gossip(Message):
    sender: Id
    # The id, sequence number and heartbeat of each member that the sender sees alive.
    digest: Annotated[tuple[tuple[Id, Natural, Natural], ...], Field(max_length=MAX_MEMBERS)] = ()
    records: Annotated[tuple[tuple[Record, Natural], ...], Field(max_length=MAX_MEMBERS)] = ()
    runs: Annotated[tuple[Run, ...], Field(max_length=MAX_RUNS)] = ()


def encode(message: Gossip) -> bytes:
    """Packs a message after its version, which comes first in every protocol, past or future."""
    packed: bytes = msgpack.packb((VERSION, message.model_dump(exclude_defaults=True)))
    return packed


def decode(data: bytes) -> Gossip:
    if len(data) > MAX_BYTES:
        raise ProtocolError(f"a message of {len(data)} bytes is over the limit of {MAX_BYTES}")
    try:
        version, body = msgpack.unpackb(
            data, use_list=False, max_array_len=2**13, max_map_len=64, max_ext_len=0
        )
        if version != VERSION:
            raise ProtocolError(
                f"protocol {version!r:.20} is not protocol {VERSION}; "
                "install one lipnode everywhere"
            )
        return Gossip.model_validate(body)
    except (ValueError, TypeError) as error:
        raise ProtocolError(f"a malformed message ({str(error)[:200]!r})") from error
