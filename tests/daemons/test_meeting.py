"""Idle daemons meet on hosts with awkward networks, and `doctor` knows whether they can."""

import re

import pytest

from testbed.lab import wait_for

pytestmark = pytest.mark.hosts


def sees(node, *others):
    names = {each["name"] for each in node.status["nodes"] if each["live"]}
    return names >= {other.name for other in others}


def addresses(node, other):
    return next(each["addresses"] for each in node.status["nodes"] if each["name"] == other.name)


def test_hosts_with_many_bridges_and_tunnels_meet_and_doctor_fails_when_they_cannot(network, lab):
    first, second, joiner = nodes = [lab.node(name, network.host()) for name in "abc"]
    for node in nodes:
        node.host.add_bridges(25)
        node.host.add_tunnels(25)
    first.start()
    second.start()
    joiner.start("--no-discovery", "--join", first.host.ip)
    for node in nodes:
        wait_for(lambda: sees(node, *nodes), 60)  # noqa: B023
    for node in nodes:
        wait_for(lambda: f"{node.host.ip}:7447" in addresses(second, node), 30)  # noqa: B023

    # Every other address of theirs leads to the first host's own daemon.
    second.host.filter(rules=["tcp dport 7447 reject"])
    found = first.run("doctor", code=1).stdout
    assert re.search(r"^problem b .*does not answer", found, re.MULTILINE)
    assert re.search(r"^ok +c answers", found, re.MULTILINE)


def test_hosts_with_only_link_local_addresses_join_by_zone(network, lab):
    first, second = (lab.node(name, network.host()) for name in "ab")
    address = first.host.link_local_only()
    second.host.link_local_only()
    first.start("--no-discovery")
    second.start("--no-discovery", "--join", f"[{address}%eth0]:7447")
    wait_for(lambda: sees(first, second) and sees(second, first), 60)
    # A node advertises a link-local address only once it has itself called a peer from it.
    wait_for(lambda: f"[{address}]:7447" in addresses(second, first), 30)
