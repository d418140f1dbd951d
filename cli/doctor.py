"""Finds out why machines do not meet or train. Each finding that is not fine says what to do."""

import json
import shutil
import socket
import ssl
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from lipnode import __version__
from lipnode.api import client as clients
from lipnode.node import cgroups, trust
from lipnode.node.daemon import interfaces
from lipnode.node.daemon.discovery import hears_itself, look_around
from lipnode.node.devices import Gpu
from lipnode.node.errors import InputError, NodeError
from lipnode.node.options import DEFAULT_PORT, Address, NodeOptions
from lipnode.node.status import NodeStatus, Status
from lipnode.protocol import gossip

_LITTLE_DISK = 2 * 2**30
_NVIDIA_VENDOR = "0x10de"
_DISPLAY_CLASS = "0x03"
_PARALLEL_CALLS = 16


class Finding(NamedTuple):
    level: Literal["ok", "note", "problem"]
    text: str


def examine(options: NodeOptions) -> Iterator[Finding]:
    yield _disk(options)
    yield from _devices(options)
    daemon = clients.local(options)
    status = daemon.status() if daemon else None
    if status:
        yield from _daemon(status)
    try:
        key = options.key
        tls = trust.tls_context(key, server=False) if key else None
    except InputError as error:
        yield Finding("problem", str(error))
        return
    if key is None or tls is None:
        text = "there is no key, so this user's nodes work alone; `lipnode init` makes one"
        yield Finding("note", text)
        return
    if key.stat().st_mode & 0o077:
        yield Finding("problem", f"others can read the key; run `chmod 600 {key}`")
    fingerprint = trust.fingerprint(tls)
    yield Finding(
        "ok", f"the key's fingerprint is {fingerprint}, which must be the same on every machine"
    )
    if not daemon:
        yield _port(options.listen)
    yield from _Peers(tls, status).examine(options)


def _disk(options: NodeOptions) -> Finding:
    state = options.state_dir.absolute()
    free = shutil.disk_usage(next(path for path in (state, *state.parents) if path.exists())).free
    text = f"{free / 2**30:.1f} GiB are free for {options.state_dir}"
    if free >= _LITTLE_DISK:
        return Finding("ok", text)
    advice = "free some (`lipnode runs` lists old runs), or choose another --state-dir"
    return Finding("problem", f"{text}; {advice}")


def _devices(options: NodeOptions) -> Iterator[Finding]:
    memory = cgroups.total_memory() / 2**30
    yield Finding("ok", f"cores: {cgroups.usable_cores()}, memory: {memory:.1f} GiB")
    command = [sys.executable, "-P", "-m", "lipnode.node.gpus"]
    probe = subprocess.run(command, capture_output=True, text=True)
    if probe.returncode:
        reason = probe.stderr.strip().rpartition("\n")[2]
        yield Finding("problem", f"torch cannot start ({reason}); install it again")
        return
    gpus = [Gpu(*fields) for fields in json.loads(probe.stdout.splitlines()[-1])]
    wants_gpu = options.device != ("cpu",)
    for gpu in gpus:
        if gpu.problem:
            yield Finding("problem" if wants_gpu else "note", gpu.complaint)
        else:
            yield Finding("ok", f"torch can use {gpu.name} ({gpu.device})")
    if gpus:
        return
    if wants_gpu and _has_nvidia_card():
        advice = "see that `nvidia-smi` works, and that CUDA_VISIBLE_DEVICES does not hide it"
        yield Finding("problem", f"torch does not find this machine's GPU; {advice}")
    else:
        yield Finding("note", "there is no GPU, so cells train on the CPU")


def _has_nvidia_card() -> bool:
    return any(
        (device / "vendor").read_text().strip() == _NVIDIA_VENDOR
        and (device / "class").read_text().startswith(_DISPLAY_CLASS)
        for device in Path("/sys/bus/pci/devices").glob("*")
    )


def _daemon(status: Status) -> Iterator[Finding]:
    others = sum(node["live"] for node in status["nodes"][1:])
    yield Finding("ok", f"a daemon is running, and sees {others} other nodes")
    for node in status["nodes"]:
        if not node["live"]:
            yield Finding("problem", f"{node['name']}: it stopped answering; check that machine")
        elif node["standby"] == "paused":
            yield Finding("note", f"{node['name']} is paused; `lipnode resume` there undoes it")
        elif node["trouble"]:
            yield Finding("problem", f"{node['name']}: {node['trouble']}")
    run = status["run"]
    if run and run["waiting"]:
        yield Finding("note", f"{run['name']} is waiting: {run['waiting']}")


def _port(wanted: Address | None) -> Finding:
    address = wanted or Address("", DEFAULT_PORT)
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        socket.create_server(address, family=family).close()
    except OSError as error:
        advice = "a node will take a free one, which a firewall may block"
        if wanted:
            advice = "choose another with --listen"
        text = f"cannot listen on port {address.port} ({error.strerror}); {advice}"
        return Finding("problem", text)
    return Finding("ok", f"port {address.port} is free")


class _Peers:
    """Calls every node that is named, announced or a member, since each must reach all others."""

    def __init__(self, tls: ssl.SSLContext, own: Status | None) -> None:
        self._tls = tls
        self._own_id = own["nodes"][0]["id"] if own else None
        # The live members that the local daemon or any peer has told of, by id.
        self._members: dict[str, NodeStatus] = {}
        self._called = {self._own_id}
        if own:
            self._note_members(own)

    def examine(self, options: NodeOptions) -> Iterator[Finding]:
        for address in options.join:
            yield self._call(str(address), [address], None)
        if options.discovery:
            yield from self._announced()
        for member in list(self._members.values()):
            if member["id"] not in self._called:
                yield self._call(member["name"], _addresses_of(member), member["id"])

    def _announced(self) -> Iterator[Finding]:
        problem = _why_multicast_fails()
        if problem:
            yield Finding("problem", problem)
            return
        nodes = [node for node in look_around() if node.id != self._own_id]
        if not nodes:
            advice = "if one is running, the network drops multicast, so use --join"
            yield Finding("note", f"no other node is announced; {advice}")
        for node in nodes:
            name = f"{node.name} (announced at {node.addresses[0]})"
            if node.key != trust.fingerprint(self._tls):
                advice = "if it is one of yours, copy one cluster.pem to both"
                yield Finding("problem", f"{name}: the keys differ; {advice}")
            elif node.protocol != str(gossip.VERSION):
                yield _other_protocol(name, node.protocol)
            else:
                yield self._call(name, node.addresses, node.id)

    def _call(self, name: str, addresses: Sequence[Address], expected: str | None) -> Finding:
        """Call a node. An address may lead to another node, even to this machine's own."""
        self._called.add(expected)
        with ThreadPoolExecutor(_PARALLEL_CALLS) as pool:
            answers = list(pool.map(self._status_at, addresses))
        for answer in answers:
            if isinstance(answer, dict):
                if answer.get("protocol") != gossip.VERSION:
                    return _other_protocol(name, answer.get("protocol"))
                if expected in (None, answer["nodes"][0]["id"]):
                    return self._answered(name, answer)
        if any(isinstance(answer, ssl.SSLCertVerificationError) for answer in answers):
            text = f"{name}: the keys differ; copy one cluster.pem to every machine"
            return Finding("problem", text)
        ports = "/".join(sorted({str(address.port) for address in addresses}))
        advice = f"see that it runs, and that firewalls let TCP port {ports} through"
        if expected:
            advice += "; if none of its addresses leads there, give it one with --advertise"
        return Finding("problem", f"{name} does not answer; {advice}")

    def _status_at(self, address: Address) -> Status | Exception:
        try:
            return clients.remote(address, self._tls).status()
        except (OSError, NodeError, UnicodeError) as error:
            return error

    def _answered(self, name: str, status: Status) -> Finding:
        self._called.add(status["nodes"][0]["id"])
        self._note_members(status)
        if status["lipnode"] != __version__:
            text = f"{name} runs lipnode {status['lipnode']!r}, and this is {__version__}"
            return Finding("note", text)
        return Finding("ok", f"{name} answers")

    def _note_members(self, status: Status) -> None:
        self._members.update((node["id"], node) for node in status["nodes"] if node["live"])


def _addresses_of(member: NodeStatus) -> list[Address]:
    addresses = []
    for text in member["addresses"]:
        with suppress(ValueError):
            addresses += interfaces.with_zones(Address.parse(text))
    return addresses


def _other_protocol(name: str, protocol: object) -> Finding:
    advice = "install one lipnode everywhere"
    return Finding("problem", f"{name} speaks protocol {protocol}, not {gossip.VERSION}; {advice}")


def _why_multicast_fails() -> str | None:
    if not interfaces.interface_hosts():
        return "this machine has no network address; connect it"
    try:
        if hears_itself():
            return None
    except OSError as error:
        advice = "stop the program that holds it alone, or use --no-discovery and --join"
        return f"UDP port 5353 is taken ({error.strerror}); {advice}"
    return "multicast is blocked on this machine; allow UDP 5353 to 224.0.0.251, or use --join"
