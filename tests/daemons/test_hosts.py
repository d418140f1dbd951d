"""Daemons on separate hosts, which are given nothing but the key."""

import pytest

from lipnode.node import trust
from tests import chaos
from tests.lab import tiny, wait_for

pytestmark = pytest.mark.hosts


def test_three_hosts_find_each_other_and_agree_while_another_key_gets_nothing(network, lab):
    trust.create_key(lab.root / "other.pem")
    stranger = lab.node("stranger", network.host(), lab.root / "other.pem").start()
    nodes = [lab.node(name, network.host()) for name in "abc"]
    nodes[0].start(*tiny(grid="2x3", min_nodes=3, generations=6))
    for node in nodes[1:]:
        node.start("--exit-when-idle")
    assert len({node.succeeds().mixture for node in nodes}) == 1
    assert all({entry["node"] for entry in node.log} == set("abc") and len(node.log) == 36 for node in nodes)
    assert "the keys differ" in stranger.said
    assert stranger.status["run"] is None
    assert list((stranger.state / "blobs").iterdir()) == []


def test_an_address_may_arrive_late_or_change(network, lab):
    steady, late = (lab.node(name, network.host()) for name in ("steady", "late"))
    late.host.readdress(None)
    for node in (steady, late):
        wait_for(lambda: node.status["nodes"] if node.process else not node.start())  # noqa: B023
    for last in (50, 60):
        late.host.readdress(last)
        wait_for(
            lambda: any(n["live"] and f"{late.host.ip}:7447" in n["addresses"] for n in steady.status["nodes"]), 40
        )
    visitor = lab.node("visitor", network.host())
    assert "node late" in visitor.run("status").stdout


def test_a_short_chaos(network, lab):
    story = chaos.play(lab, network, seed=3, hosts=3, faults=2, generations=5)
    assert {"kill", "partition"} <= set(story)
