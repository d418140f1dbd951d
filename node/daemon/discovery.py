"""zeroconf, which only introduces peers: whether they are alive is for gossip to say."""

import asyncio
import ipaddress
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import ifaddr
from zeroconf import InterfaceChoice, IPVersion, ServiceInfo
from zeroconf.asyncio import AsyncServiceBrowser, AsyncZeroconf

from lipnode.node.options import Address
from lipnode.protocol.records import MAX_ADDRESSES

SERVICE = "_lipnode._tcp.local."
_MDNS = ("224.0.0.251", 5353)


class Sighting(NamedTuple):
    id: str
    name: str
    key: str
    protocol: str
    addresses: tuple[Address, ...]


def interface_hosts() -> list[str]:
    """This machine's addresses that another could use, IPv4 first."""
    found = {
        ipaddress.ip_address(ip.ip if isinstance(ip.ip, str) else ip.ip[0])
        for adapter in ifaddr.get_adapters()
        for ip in adapter.ips
    }
    usable = [
        host
        for host in found
        if not host.is_loopback and not (host.version == 6 and host.is_link_local)
    ]
    return [str(host) for host in sorted(usable, key=lambda host: (host.version, int(host)))][
        :MAX_ADDRESSES
    ]


class Discovery:
    """It is bound to the interfaces of the moment, so it is made anew when they change."""

    def __init__(self) -> None:
        # InterfaceChoice.Default fails on a machine with no default route.
        self._zeroconf = AsyncZeroconf(interfaces=InterfaceChoice.All, ip_version=IPVersion.V4Only)
        self._browser = AsyncServiceBrowser(
            self._zeroconf.zeroconf, SERVICE, handlers=[lambda **event: None]
        )

    async def announce(self, own: Sighting, hosts: Sequence[str], port: int) -> None:
        properties = {"name": own.name[:50], "key": own.key, "protocol": own.protocol}
        info = ServiceInfo(
            SERVICE,
            f"{own.id}.{SERVICE}",
            port,
            properties=properties,
            server=f"lipnode-{own.id}.local.",
            parsed_addresses=list(hosts),
        )
        # The name is random, so the second that probing for a clash takes is saved.
        await self._zeroconf.async_register_service(info, cooperating_responders=True)

    async def sightings(self) -> list[Sighting]:
        zeroconf = self._zeroconf.zeroconf
        names = {
            record.alias
            for record in zeroconf.cache.entries_with_name(SERVICE)
            if hasattr(record, "alias")
        }
        infos = [
            ServiceInfo(SERVICE, name)
            for name in names
            if name.endswith(f".{SERVICE}") and name.isascii()
        ]
        await asyncio.gather(
            *(info.async_request(zeroconf, 500) for info in infos), return_exceptions=True
        )
        return [_sighting(info) for info in infos if info.port and info.parsed_addresses()]

    async def close(self) -> None:
        await self._browser.async_cancel()
        await self._zeroconf.async_close()


def _sighting(info: ServiceInfo) -> Sighting:
    """Anyone on the network can announce anything, so its text is made safe to log."""
    texts = [
        info.name.partition(".")[0],
        *(info.decoded_properties.get(key) or "" for key in ("name", "key", "protocol")),
    ]
    node, name, key, protocol = ("".join(filter(str.isprintable, text)) for text in texts)
    addresses = tuple(
        Address(host, info.port or 0) for host in info.parsed_addresses()[:MAX_ADDRESSES]
    )
    return Sighting(node, name, key, protocol, addresses)


def look_around(key: str | None = None, seconds: float = 3) -> list[Sighting]:
    """For commands: what is announced within a few seconds, or as soon as a node with `key` is."""

    async def look() -> list[Sighting]:
        discovery, seen = Discovery(), []
        try:
            for _ in range(round(seconds * 10)):
                await asyncio.sleep(0.1)
                seen = await discovery.sightings()
                if any(sighting.key == key for sighting in seen):
                    break
        finally:
            await discovery.close()
        return seen

    return asyncio.run(look())


def hears_itself() -> bool:
    """Whether this machine lets mDNS out and in. Raises OSError if the port cannot be shared."""
    probe = bytes(12)  # A query that asks nothing.
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as channel:
        for option in (socket.SO_REUSEADDR, socket.SO_REUSEPORT):
            channel.setsockopt(socket.SOL_SOCKET, option, 1)
        channel.bind(("", _MDNS[1]))
        channel.settimeout(1)
        for host in interface_hosts():
            with suppress(OSError):
                interface = socket.inet_aton(host)
                channel.setsockopt(
                    socket.IPPROTO_IP,
                    socket.IP_ADD_MEMBERSHIP,
                    socket.inet_aton(_MDNS[0]) + interface,
                )
                channel.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, interface)
                channel.sendto(probe, _MDNS)
                return bool(channel.recv(9000))
    return False
