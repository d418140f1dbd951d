"""A node's presence on the network: its port, its addresses, and the introductions that start gossip."""

import asyncio
import errno
import logging
import random
import socket
from contextlib import suppress
from functools import partial

from lipnode.node.daemon.chores import Chores
from lipnode.node.daemon.context import Context
from lipnode.node.daemon.discovery import Discovery, Sighting, interface_hosts
from lipnode.node.errors import InputError
from lipnode.node.options import DEFAULT_PORT, Address
from lipnode.protocol import gossip
from lipnode.protocol.records import MAX_ADDRESSES

logger = logging.getLogger(__name__)

_EVERY_INTERFACE = ("", "0.0.0.0", "::")
_INTRODUCTIONS_PER_LOOK = 3
_MOST_LOOKED_UP = 64


def listen(wanted: Address | None, option: str = "--listen") -> socket.socket:
    host, port = wanted or ("", DEFAULT_PORT)
    both = host in ("", "::") and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, dualstack_ipv6=both, backlog=512)
    except OSError as error:
        if wanted is None and error.errno == errno.EADDRINUSE:
            return listen(Address("", 0))
        raise InputError(
            f"cannot listen on {wanted or port}: {error.strerror}; choose another with {option}"
        ) from error


class Presence:
    def __init__(self, context: Context, chores: Chores, listener: socket.socket, key: str) -> None:
        self._context, self._chores, self._key = context, chores, key
        self._bound = Address(*listener.getsockname()[:2])
        self._hosts: list[str] | None = None
        self._discovery: Discovery | None = None

    async def keep(self) -> None:
        context, looks = self._context, 0
        while True:
            await self._refresh_addresses()
            for address in context.options.join:
                self._chores.start(("join", address), partial(self._join, address))
            if self._discovery:
                self._meet(await self._discovery.sightings())
            looks += 1
            await asyncio.sleep(0.25 if looks < 12 else 2)

    async def close(self) -> None:
        if self._discovery:
            discovery, self._discovery = self._discovery, None
            await discovery.close()

    async def _refresh_addresses(self) -> None:
        context, (bound, port) = self._context, self._bound
        hosts = [bound]
        if bound in _EVERY_INTERFACE:
            hosts = [host for host in interface_hosts() if bound == "::" or ":" not in host] or [
                "127.0.0.1"
            ]
        if hosts == self._hosts:
            return
        self._hosts = hosts
        addresses = [*context.options.advertise, *(Address(host, port) for host in hosts)][
            :MAX_ADDRESSES
        ]
        context.peer.update(addresses=tuple(map(str, addresses)))
        logger.info("%s listens on %s", context.options.name, ", ".join(map(str, addresses)))
        if context.options.discovery:
            await self.close()
            own = Sighting(
                context.peer.record.id, context.options.name, self._key, str(gossip.VERSION), ()
            )
            try:
                self._discovery = Discovery()
                await self._discovery.announce(own, hosts, port)
            except (OSError, RuntimeError) as error:
                context.links.complain(
                    f"zeroconf is unavailable ({error}); name a peer with --join"
                )

    async def _join(self, address: Address) -> None:
        """A name is looked up each time, and may stand for many machines."""
        links = self._context.links
        with suppress(OSError, UnicodeError):
            found = await asyncio.get_running_loop().getaddrinfo(
                address.host or None, address.port, type=socket.SOCK_STREAM
            )
            strangers = [
                each
                for each in {Address(str(entry[4][0]), address.port) for entry in found}
                if not links.is_routed(each)
            ]
            await asyncio.gather(
                *map(
                    links.introduce, random.sample(strangers, min(len(strangers), _MOST_LOOKED_UP))
                )
            )

    def _meet(self, sightings: list[Sighting]) -> None:
        peer, links = self._context.peer, self._context.links
        known = {record.id for record in (peer.record, *peer.live())} | {
            gone.id for gone in peer.gone() if gone.left
        }
        strangers = []
        for sighting in sightings:
            where = f"{sighting.name} at {sighting.addresses[0]}"
            if sighting.key != self._key:
                links.complain(
                    f"ignoring {where}: the keys differ; copy one cluster.pem to every machine"
                )
            elif sighting.protocol != str(gossip.VERSION):
                links.complain(
                    f"refusing {where}: it speaks protocol {sighting.protocol}, not {gossip.VERSION}"
                )
            elif sighting.id not in known:
                strangers.append(sighting)
        for sighting in random.sample(strangers, min(len(strangers), _INTRODUCTIONS_PER_LOOK)):
            for address in sighting.addresses:
                self._chores.start(
                    ("meet", address), partial(links.introduce, address, sighting.id)
                )
