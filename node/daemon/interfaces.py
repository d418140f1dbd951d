"""This machine's addresses, with those that another machine most likely reaches first.

A host with containers, virtual machines or VPNs can have hundreds, and a node advertises few.
"""

import ipaddress
import socket
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import ifaddr
import psutil

from lipnode.node.options import Address

_DEVICES = Path("/sys/class/net")
_ROUTES = Path("/proc/net/route")


def interface_hosts() -> list[str]:
    """The addresses that another machine could use, best first."""
    running = {name for name, stats in psutil.net_if_stats().items() if stats.isup}
    default = _with_default_route()
    ranked = []
    for adapter in ifaddr.get_adapters():
        name = adapter.name.partition(":")[0]
        is_bridge = (_DEVICES / name / "bridge").exists()
        rank = (name not in running, name not in default, not _has_hardware(name), is_bridge)
        for ip in adapter.ips:
            host = ipaddress.ip_address(ip.ip if isinstance(ip.ip, str) else ip.ip[0])
            if not host.is_loopback and not is_link_local(str(host)):
                ranked.append((rank, host.version, int(host), str(host)))
    return list(dict.fromkeys(entry[-1] for entry in sorted(ranked)))


def is_link_local(host: str) -> bool:
    """Whether it is an IPv6 address that needs a zone to say which link it is on."""
    return host.lower().startswith("fe80:")


def with_zones(address: Address) -> list[Address]:
    """The ways to call a peer's address: a link-local one may be on any of this machine's links."""
    if not is_link_local(address.host):
        return [address]
    host = address.host.partition("%")[0]
    return [
        Address(f"{host}%{adapter.name}", address.port)
        for adapter in ifaddr.get_adapters()
        if any(ip.is_IPv6 and is_link_local(ip.ip[0]) for ip in adapter.ips)
    ]


def host_towards(address: Address) -> str | None:
    """This machine's address on its route to a numeric one, less any zone. Nothing is sent."""
    with suppress(OSError, UnicodeError):
        family, kind, _, _, target = socket.getaddrinfo(
            *address, type=socket.SOCK_DGRAM, flags=socket.AI_NUMERICHOST
        )[0]
        with socket.socket(family, kind) as probe:
            probe.connect(target)
            return str(probe.getsockname()[0])
    return None


def nearest_first(addresses: Iterable[Address]) -> list[Address]:
    """Another node's addresses in the order in which to try them.

    Those on one of this machine's networks come first. One that this machine has too, as every
    Docker host has 172.17.0.1, comes last.
    """
    own = [
        ipaddress.ip_interface((ip.ip if isinstance(ip.ip, str) else ip.ip[0], ip.network_prefix))
        for adapter in ifaddr.get_adapters()
        for ip in adapter.ips
    ]

    def distance(address: Address) -> tuple[bool, bool]:
        host = ipaddress.ip_address(address.host)
        is_own = any(host == each.ip for each in own)
        return is_own, not any(host in each.network for each in own)

    return sorted(addresses, key=distance)


def _with_default_route() -> set[str]:
    try:
        routes = [line.split() for line in _ROUTES.read_text().splitlines()]
    except OSError:  # Only Linux has the file.
        return set()
    return {name for name, destination, *_ in routes if destination == "00000000"}


def _has_hardware(name: str) -> bool:
    """Whether an interface is a network card, or a bridge, bond or VLAN on top of one."""
    folder = _DEVICES / name
    beneath = (link.name.removeprefix("lower_") for link in folder.glob("lower_*"))
    return (folder / "device").exists() or any(map(_has_hardware, beneath))
