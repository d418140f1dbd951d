"""Finds nodes on the LAN by zeroconf. It only introduces them: gossip says who is alive."""

import asyncio
import re
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from zeroconf import IPVersion, ServiceInfo
from zeroconf.asyncio import AsyncServiceBrowser, AsyncZeroconf

from lipnode.node.daemon.interfaces import interface_hosts, nearest_first
from lipnode.node.options import Address
from lipnode.protocol.records import MAX_ADDRESSES

SERVICE = "_lipnode._tcp.local."
_MDNS_GROUP = "224.0.0.251"
_MDNS_PORT = 5353
# Linux lets a socket join a multicast group on only 20 interfaces, so they are served in groups.
# Each group announces its own IPv4 addresses, with room left for a few of IPv6.
_GROUP_SIZE = 12
_MOST_GROUPS = 8


class DiscoveredNode(NamedTuple):
    id: str
    name: str
    # The fingerprint of its cluster's key.
    key: str
    protocol: str
    addresses: tuple[Address, ...] = ()


class Discovery:
    """Listens and announces on the interfaces of the moment. Make another when they change."""

    def __init__(self) -> None:
        self._groups: list[tuple[list[str], AsyncZeroconf]] = []
        self._browsers: list[AsyncServiceBrowser] = []

    async def open(self) -> None:
        hosts = [host for host in interface_hosts() if ":" not in host]
        hosts = ["127.0.0.1", *hosts][: _GROUP_SIZE * _MOST_GROUPS]
        for start in range(0, len(hosts), _GROUP_SIZE):
            group = hosts[start : start + _GROUP_SIZE]
            zeroconf = AsyncZeroconf(interfaces=group, ip_version=IPVersion.V4Only)
            self._groups.append((group, zeroconf))
        self._browsers = [
            AsyncServiceBrowser(zeroconf.zeroconf, SERVICE, handlers=[lambda **event: None])
            for _, zeroconf in self._groups
        ]

    async def announce(self, own: DiscoveredNode, hosts: Sequence[str], port: int) -> None:
        """Say on each network that this node listens on `hosts`, or on those that belong there."""
        properties = {"name": own.name[:50], "key": own.key, "protocol": own.protocol}
        ipv6 = [host for host in hosts if ":" in host]
        for number, (group, zeroconf) in enumerate(self._groups):
            here = [host for host in hosts if host in group]
            addresses = [*here, *ipv6] if here else list(hosts)
            info = ServiceInfo(
                SERVICE,
                f"{own.id}-{number}.{SERVICE}",
                port,
                properties=properties,
                server=f"lipnode-{own.id}-{number}.local.",
                parsed_addresses=addresses[:MAX_ADDRESSES],
            )
            # The name is random, so the second that probing for a clash takes is saved.
            await zeroconf.async_register_service(info, cooperating_responders=True)

    async def nodes(self) -> list[DiscoveredNode]:
        """The nodes that are announced, this one included."""
        lookups = {}
        for _, group in self._groups:
            for record in group.zeroconf.cache.entries_with_name(SERVICE):
                name = getattr(record, "alias", "")
                if name.endswith(f".{SERVICE}") and name.isascii():
                    lookups[name] = (ServiceInfo(SERVICE, name), group.zeroconf)
        await asyncio.gather(
            *(info.async_request(zeroconf, 500) for info, zeroconf in lookups.values()),
            return_exceptions=True,
        )
        found: dict[str, DiscoveredNode] = {}
        for _, (info, _) in sorted(lookups.items()):
            node = _parse(info)
            if not node.addresses:
                continue
            earlier = found[node.id].addresses if node.id in found else ()
            found[node.id] = node._replace(addresses=(*earlier, *node.addresses))
        return [_with_nearest_addresses(node) for node in found.values()]

    async def close(self) -> None:
        browsers, self._browsers = self._browsers, []
        groups, self._groups = self._groups, []
        await asyncio.gather(*(browser.async_cancel() for browser in browsers))
        await asyncio.gather(*(zeroconf.async_close() for _, zeroconf in groups))


def _parse(info: ServiceInfo) -> DiscoveredNode:
    """Read an announcement. Anyone can announce anything, so its text is made safe to log."""

    def text(key: str) -> str:
        return "".join(filter(str.isprintable, info.decoded_properties.get(key) or ""))

    node_id = "".join(filter(str.isprintable, re.split(r"[-.]", info.name)[0]))
    hosts = info.parsed_addresses()[:MAX_ADDRESSES]
    addresses = tuple(Address(host, info.port) for host in hosts if info.port)
    return DiscoveredNode(node_id, text("name"), text("key"), text("protocol"), addresses)


def _with_nearest_addresses(node: DiscoveredNode) -> DiscoveredNode:
    nearest = nearest_first(dict.fromkeys(node.addresses))
    return node._replace(addresses=tuple(nearest[:MAX_ADDRESSES]))


def look_around(key: str | None = None, seconds: float = 3) -> list[DiscoveredNode]:
    """The nodes that are announced within a few seconds, or as soon as one with `key` is."""

    async def look() -> list[DiscoveredNode]:
        discovery = Discovery()
        nodes = []
        try:
            await discovery.open()
            for _ in range(round(seconds * 10)):
                await asyncio.sleep(0.1)
                nodes = await discovery.nodes()
                if any(node.key == key for node in nodes):
                    break
        finally:
            await discovery.close()
        return nodes

    return asyncio.run(look())


def hears_itself() -> bool:
    """Whether this machine lets mDNS out and in. Raises OSError if the port cannot be shared."""
    empty_query = bytes(12)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as channel:
        for option in (socket.SO_REUSEADDR, socket.SO_REUSEPORT):
            channel.setsockopt(socket.SOL_SOCKET, option, 1)
        channel.bind(("", _MDNS_PORT))
        channel.settimeout(1)
        for host in interface_hosts()[:_GROUP_SIZE]:
            with suppress(OSError):
                interface = socket.inet_aton(host)
                membership = socket.inet_aton(_MDNS_GROUP) + interface
                channel.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, membership)
                channel.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, interface)
                channel.sendto(empty_query, (_MDNS_GROUP, _MDNS_PORT))
                return bool(channel.recv(9000))
    return False
