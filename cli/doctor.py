"""Finds out why machines do not meet or do not train. Each finding that is not fine says what to do."""

import shutil
import socket
import ssl
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from lipnode import __version__
from lipnode.api import client as clients
from lipnode.node import trust
from lipnode.node.daemon.discovery import hears_itself, interface_hosts, look_around
from lipnode.node.errors import InputError, NodeError
from lipnode.node.options import DEFAULT_PORT, Address, NodeOptions
from lipnode.protocol import gossip

_LITTLE_DISK = 2 * 2**30
_TORCH_PROBE = """
import torch
for index in range(torch.cuda.device_count()):
    (torch.ones(8, 8, device=index) @ torch.ones(8, 8, device=index)).sum().item()
    print(torch.cuda.get_device_name(index))
"""


class Finding(NamedTuple):
    level: Literal["ok", "note", "problem"]
    text: str


def examine(options: NodeOptions) -> Iterator[Finding]:
    yield from _disk(options)
    yield _devices()
    daemon = clients.local(options)
    if daemon:
        status = daemon.status()
        yield Finding(
            "ok",
            f"a daemon is running, and sees {sum(node['live'] for node in status['nodes']) - 1} other nodes",
        )
        for node in status["nodes"]:
            if node["trouble"] or not node["live"]:
                yield Finding(
                    "problem",
                    f"{node['name']}: {node['trouble'] or 'it stopped answering; check that machine'}",
                )
        if status["run"] and status["run"]["waiting"]:
            yield Finding("note", f"{status['run']['name']} is waiting: {status['run']['waiting']}")
    try:
        key = options.key
        tls = trust.tls_context(key, server=False) if key else None
    except InputError as error:
        yield Finding("problem", str(error))
        return
    if key is None or tls is None:
        yield Finding(
            "note", "there is no key, so this user's nodes work alone; `lipnode init` makes one"
        )
        return
    if key.stat().st_mode & 0o077:
        yield Finding("problem", f"others can read the key; run `chmod 600 {key}`")
    yield Finding(
        "ok",
        f"the key's fingerprint is {trust.fingerprint(tls)}, which must be the same on every machine",
    )
    if not daemon:
        yield _port(options.listen)
    for address in options.join:
        yield _peer(str(address), [address], tls)
    if options.discovery:
        yield from _discovery(tls)


def _disk(options: NodeOptions) -> Iterator[Finding]:
    folder = next(
        path
        for path in (options.state_dir.absolute(), *options.state_dir.absolute().parents)
        if path.exists()
    )
    free = shutil.disk_usage(folder).free
    advice = (
        "; free some (`lipnode runs` lists old runs), or choose another --state-dir"
        if free < _LITTLE_DISK
        else ""
    )
    yield Finding(
        "problem" if advice else "ok",
        f"{free / 2**30:.1f} GiB are free for {options.state_dir}{advice}",
    )


def _devices() -> Finding:
    probe = subprocess.run(
        [sys.executable, "-P", "-c", _TORCH_PROBE], capture_output=True, text=True
    )
    if probe.returncode == 0 and probe.stdout:
        return Finding("ok", f"torch can use {', '.join(probe.stdout.splitlines())}")
    cards = [
        device
        for device in Path("/sys/bus/pci/devices").glob("*")
        if (device / "vendor").read_text().strip() == "0x10de"
        and (device / "class").read_text().startswith("0x03")
    ]
    if probe.returncode or cards:
        reason = probe.stderr.strip().rpartition("\n")[2] or "it finds none"
        advice = "see that `nvidia-smi` works, and install a build of torch for that driver's CUDA"
        return Finding(
            "problem",
            f"torch cannot use {'the GPU' if cards else 'this machine'} ({reason}); {advice}",
        )
    return Finding("note", "there is no GPU, so cells train on the CPU")


def _port(wanted: Address | None) -> Finding:
    address = wanted or Address("", DEFAULT_PORT)
    try:
        socket.create_server(
            address, family=socket.AF_INET6 if ":" in address.host else socket.AF_INET
        ).close()
    except OSError as error:
        advice = (
            "choose another with --listen"
            if wanted
            else "a node will take a free one, which a firewall may block"
        )
        return Finding(
            "problem", f"cannot listen on port {address.port} ({error.strerror}); {advice}"
        )
    return Finding("ok", f"port {address.port} is free")


def _peer(name: str, addresses: list[Address], tls: ssl.SSLContext) -> Finding:
    for address in addresses:
        try:
            status = clients.remote(address, tls).status()
        except ssl.SSLCertVerificationError:
            return Finding(
                "problem", f"{name}: the keys differ; copy one cluster.pem to every machine"
            )
        except (OSError, NodeError, UnicodeError):
            continue
        if status.get("protocol") != gossip.VERSION:
            return _other_version(name, status.get("protocol"))
        if status["lipnode"] != __version__:
            return Finding(
                "note", f"{name} runs lipnode {status['lipnode']!r}, and this is {__version__}"
            )
        return Finding("ok", f"{name} answers")
    ports = "/".join(sorted({str(address.port) for address in addresses}))
    return Finding(
        "problem",
        f"{name} does not answer; see that it runs, and that firewalls let TCP port {ports} through",
    )


def _other_version(name: str, protocol: object) -> Finding:
    return Finding(
        "problem",
        f"{name} speaks protocol {protocol}, not {gossip.VERSION}; install one lipnode everywhere",
    )


def _discovery(tls: ssl.SSLContext) -> Iterator[Finding]:
    if not interface_hosts():
        yield Finding("problem", "this machine has no network address; connect it")
        return
    try:
        is_heard = hears_itself()
    except OSError as error:
        advice = "stop the program that holds it alone, or use --no-discovery and --join"
        yield Finding("problem", f"UDP port 5353 is taken ({error.strerror}); {advice}")
        return
    if not is_heard:
        yield Finding(
            "problem",
            "multicast is blocked on this machine; allow UDP 5353 to 224.0.0.251, or use --join",
        )
        return
    sightings = look_around()
    if not sightings:
        yield Finding(
            "note",
            "no node is announced; if one is running, the network drops multicast, so use --join",
        )
    for seen in sightings:
        name = f"{seen.name} (announced at {seen.addresses[0]})"
        if seen.key != trust.fingerprint(tls):
            yield Finding(
                "problem",
                f"{name}: the keys differ; if it is one of yours, copy one cluster.pem to both",
            )
        elif seen.protocol != str(gossip.VERSION):
            yield _other_version(name, seen.protocol)
        else:
            yield _peer(name, list(seen.addresses), tls)
