"""Test hosts in network namespaces, on a bridge in a namespace of its own. Nothing leads out."""

import contextlib
import os
import secrets
import shutil
import subprocess


def available():
    return os.geteuid() == 0 and all(map(shutil.which, ("ip", "nft")))


def _run(*words, text=None):
    subprocess.run(list(map(str, words)), input=text, text=True, check=True, capture_output=True)


class Host:
    def __init__(self, namespace, number):
        self.namespace, self.number = namespace, number
        self.prefix = ["ip", "netns", "exec", namespace]
        self.ip = None

    def readdress(self, last):
        """Replace the host's address, or with None leave it without one."""
        _run("ip", "-n", self.namespace, "-4", "addr", "flush", "dev", "eth0")
        self.ip = last and f"10.77.0.{last}"
        if self.ip:
            _run("ip", "-n", self.namespace, "addr", "add", f"{self.ip}/24", "dev", "eth0")

    def add_bridges(self, count, first=0):
        """Networks that lead nowhere, as containers have, with addresses below the LAN's."""
        lines = []
        for number in range(first, first + count):
            lines += [
                f"link add br{number} up type bridge",
                f"addr add 10.0.{number}.1/24 dev br{number}",
            ]
        _run("ip", "-n", self.namespace, "-batch", "-", text="\n".join(lines))

    def add_tunnels(self, count, first=0):
        """The same, but on links that look no different from the LAN's."""
        lines = []
        for number in range(first, first + count):
            lines += [
                f"link add vpn{number} up type veth peer name far{number}",
                f"link set far{number} up",
                f"addr add 10.1.{number}.1/24 dev vpn{number}",
            ]
        _run("ip", "-n", self.namespace, "-batch", "-", text="\n".join(lines))

    def link_local_only(self):
        """Leave the host with one IPv6 link-local address, and return that."""
        self.readdress(None)
        address = f"fe80::{self.number}"
        _run("ip", "-n", self.namespace, "-6", "addr", "flush", "dev", "eth0")
        _run("ip", "-n", self.namespace, "addr", "add", f"{address}/64", "dev", "eth0", "nodad")
        return address

    def filter(self, blocked=(), loss_percent=0, rules=()):
        rules = [*rules, *(f"ip saddr {other.ip} drop" for other in blocked)]
        if loss_percent:
            rules.append(f'iifname "eth0" numgen random mod 100 < {loss_percent} drop')
        chain = "\n".join(["type filter hook input priority 0;", *rules])
        _run(
            *self.prefix,
            "nft",
            "-f",
            "-",
            text=f"flush ruleset\ntable ip faults {{ chain input {{\n{chain}\n}}\n}}\n",
        )


class Network(contextlib.AbstractContextManager):
    def __init__(self):
        self._name = f"lip{secrets.token_hex(3)}"
        self._stack = contextlib.ExitStack()
        self.hosts = []
        self._add_namespace(self._name)
        self._add_bridge("lan")

    def __exit__(self, *error):
        self._stack.close()

    def host(self):
        number = len(self.hosts) + 1
        host = Host(f"{self._name}-{number}", number)
        self._add_namespace(host.namespace)
        self._link(
            "add", f"v{number}", "type", "veth", "peer", "name", "eth0", "netns", host.namespace
        )
        self._link("set", f"v{number}", "master", "lan", "up")
        _run("ip", "-n", host.namespace, "link", "set", "eth0", "up")
        host.readdress(number)
        self.hosts.append(host)
        return host

    def partition(self, side, loss_percent=0):
        """With an empty side, heal."""
        for host in self.hosts:
            host.filter(
                [other for other in self.hosts if (other in side) != (host in side)], loss_percent
            )

    def throttle(self, host, rate):
        bucket = ["tbf", "rate", rate, "burst", "64k", "latency", "50ms"]
        for namespace, device in (host.namespace, "eth0"), (self._name, f"v{host.number}"):
            _run("tc", "-n", namespace, "qdisc", "replace", "dev", device, "root", *bucket)

    def delay(self, host, milliseconds, jitter, folder):
        """Through vde_switch and wirefilter, which need no netem in the kernel."""
        near, far, bridge = (f"{kind}{host.number}" for kind in ("near", "far", "own"))
        self._add_bridge(bridge)
        for tap, master in (near, bridge), (far, "lan"):
            _run("ip", "-n", self._name, "tuntap", "add", "mode", "tap", tap)
            self._link("set", tap, "master", master, "up")
        self._link("set", f"v{host.number}", "master", bridge)
        switch = folder / f"switch{host.number}"
        self._spawn("vde_switch", "--hub", "--tap", near, "--sock", switch)
        subprocess.run(
            ["timeout", "5", "sh", "-c", 'until test -S "$0/ctl"; do sleep 0.05; done', switch],
            check=True,
        )
        self._spawn("wirefilter", "-v", f"{switch}:tap://{far}", "-d", f"{milliseconds}+{jitter}")

    def _spawn(self, *words):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen(
            ["ip", "netns", "exec", self._name, *map(str, words)], stdin=subprocess.PIPE, **quiet
        )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)

    def _add_namespace(self, name):
        _run("ip", "netns", "add", name)
        self._stack.callback(_run, "ip", "netns", "delete", name)
        _run("ip", "-n", name, "link", "set", "lo", "up")

    def _add_bridge(self, name):
        self._link("add", name, "type", "bridge", "mcast_snooping", "0")
        self._link("set", name, "up")

    def _link(self, *words):
        _run("ip", "-n", self._name, "link", *words)
