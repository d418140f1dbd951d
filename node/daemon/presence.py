"""A node's presence on the network: its port, its addresses, and the calls that start gossip."""

import asyncio
import errno
import logging
import random
import socket
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from lipnode.node.daemon import interfaces
from lipnode.node.daemon.discovery import DiscoveredNode, Discovery
from lipnode.node.daemon.peer_client import PeerClient
from lipnode.node.daemon.tasks import KeyedTasks
from lipnode.node.errors import InputError
from lipnode.node.options import DEFAULT_PORT, Address, NodeOptions
from lipnode.protocol import gossip
from lipnode.protocol.peer import Peer
from lipnode.protocol.records import MAX_ADDRESSES, Record

logger = logging.getLogger(__name__)

_EVERY_INTERFACE = ("", "0.0.0.0", "::")
_INTRODUCTIONS_PER_LOOK = 3
_MOST_LOOKED_UP = 64
_ROUTES_PER_LOOK = 8
# The first few looks come quickly, so that nodes that start together meet at once.
_QUICK_LOOKS = 12


def listen(wanted: Address | None, option: str = "--listen") -> socket.socket:
    """Open the node's port. With no wish, that is the default one or else any."""
    host, port = wanted or ("", DEFAULT_PORT)
    both = host in ("", "::") and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
    try:
        # Only a looked-up address holds the number of an IPv6 zone.
        target = socket.getaddrinfo(host, port, family)[0][4] if "%" in host else (host, port)
        return socket.create_server(target, family=family, dualstack_ipv6=both, backlog=512)
    except OSError as error:
        if wanted is None and error.errno == errno.EADDRINUSE:
            return listen(Address("", 0))
        raise InputError(
            f"cannot listen on {wanted or port}: {error.strerror}; choose another with {option}"
        ) from error


class Presence:
    """Keeps the node's addresses advertised, and introduces it to the nodes that it hears of."""

    def __init__(
        self,
        options: NodeOptions,
        peer: Peer,
        client: PeerClient,
        tasks: KeyedTasks,
        listener: socket.socket,
        key: str,
        addresses_changed: Callable[[tuple[str, ...]], None],
    ) -> None:
        self._options = options
        self._peer = peer
        self._client = client
        self._addresses_changed = addresses_changed
        self._tasks = tasks
        self._key = key
        self._bound = Address(*listener.getsockname()[:2])
        self._hosts: set[str] = set()
        # This machine's addresses that lead to some peer, in the order in which that was found.
        self._proven: dict[str, None] = {}
        self._discovery = Discovery()

    async def keep(self) -> None:
        looks = 0
        while True:
            await self._refresh_addresses()
            for address in self._options.join:
                self._tasks.start(("join", address), partial(self._join, address))
            self._meet(await self._discovery.nodes())
            live = self._peer.live()
            for record in random.sample(live, min(len(live), _ROUTES_PER_LOOK)):
                self._find_routes(record)
            looks += 1
            await asyncio.sleep(0.25 if looks < _QUICK_LOOKS else 2)

    async def close(self) -> None:
        await self._discovery.close()

    def _listening_hosts(self) -> list[str]:
        if self._bound.host not in _EVERY_INTERFACE:
            return [self._bound.host]
        takes_ipv6 = self._bound.host == "::"
        hosts = [host for host in interfaces.interface_hosts() if takes_ipv6 or ":" not in host]
        return hosts or ["127.0.0.1"]

    async def _refresh_addresses(self) -> None:
        hosts = self._listening_hosts()
        self._advertise(hosts)
        if set(hosts) == self._hosts:
            return
        self._hosts = set(hosts)
        logger.info("%s listens on %s", self._options.name, ", ".join(self._peer.record.addresses))
        if not self._options.discovery:
            return
        await self._discovery.close()
        version = str(gossip.VERSION)
        own = DiscoveredNode(self._peer.record.id, self._options.name, self._key, version)
        try:
            await self._discovery.open()
            await self._discovery.announce(own, hosts, self._bound.port)
        except (OSError, RuntimeError) as error:
            self._client.complain(f"zeroconf is unavailable ({error}); name a peer with --join")

    def _advertise(self, hosts: list[str]) -> None:
        """Put as many addresses as fit in the node's record, those that lead to peers first."""
        takes_link_local = self._bound.host == "::"
        proven = [
            host
            for host in self._proven
            if host in hosts or (takes_link_local and interfaces.is_link_local(host))
        ]
        own = [Address(host, self._bound.port) for host in dict.fromkeys([*proven, *hosts])]
        addresses = tuple(map(str, [*self._options.advertise, *own][:MAX_ADDRESSES]))
        if addresses != self._peer.record.addresses:
            self._addresses_changed(addresses)

    def _note_routes_to(self, addresses: Iterable[Address]) -> None:
        for address in addresses:
            host = interfaces.host_towards(address)
            # A peer's container bridge often has the very address of one here.
            if host and host != address.host:
                self._proven[host] = None

    def _find_routes(self, record: Record) -> None:
        """Note which addresses lead to a peer, and try its link-local ones on every link."""
        addresses = []
        for text in record.addresses:
            with suppress(ValueError):
                addresses.append(Address.parse(text))
        self._note_routes_to(addresses)
        link_local = [each for each in addresses if interfaces.is_link_local(each.host)]
        zoned = [way for each in link_local for way in interfaces.with_zones(each)]
        if not any(map(self._client.is_routed, [*addresses, *zoned])):
            for address in random.sample(zoned, min(len(zoned), _MOST_LOOKED_UP)):
                self._tasks.start(("meet", address), partial(self._introduce, address, record.id))

    async def _introduce(self, address: Address, expected: str | None = None) -> None:
        if await self._client.introduce(address, expected):
            self._note_routes_to([address])

    async def _join(self, address: Address) -> None:
        """Call a `--join` address. A name is looked up each time, and may be many machines."""
        addresses = await _look_up(address)
        strangers = [each for each in addresses if not self._client.is_routed(each)]
        chosen = random.sample(strangers, min(len(strangers), _MOST_LOOKED_UP))
        await asyncio.gather(*map(self._introduce, chosen))

    def _meet(self, nodes: list[DiscoveredNode]) -> None:
        """Call a few of the announced nodes that gossip has not yet told of."""
        known = {record.id for record in (self._peer.record, *self._peer.live())}
        known.update(record.id for record in self._peer.gone() if record.left)
        strangers = []
        for node in nodes:
            where = f"{node.name} at {node.addresses[0]}"
            if node.key != self._key:
                self._client.complain(
                    f"ignoring {where}: the keys differ; copy one cluster.pem to every machine"
                )
            elif node.protocol != str(gossip.VERSION):
                self._client.complain(
                    f"refusing {where}: it speaks protocol {node.protocol}, not {gossip.VERSION}"
                )
            elif node.id not in known:
                strangers.append(node)
        for node in random.sample(strangers, min(len(strangers), _INTRODUCTIONS_PER_LOOK)):
            for address in node.addresses:
                self._tasks.start(("meet", address), partial(self._introduce, address, node.id))


async def _look_up(address: Address) -> set[Address]:
    # uvloop's lookup would drop the zone of a numeric address.
    if "%" in address.host:
        return {address}
    try:
        found = await asyncio.get_running_loop().getaddrinfo(
            address.host or None, address.port, type=socket.SOCK_STREAM
        )
    except (OSError, UnicodeError):
        return set()
    return {Address.of_socket(entry[4]) for entry in found}
