"""Daemons on separate hosts, which are given nothing but the key."""

import numpy as np
import pytest

from lipnode.node import trust
from lipnode.node.data.dataset import Dataset
from lipnode.node.store.blobs import Blobs, hash_file
from lipnode.node.store.formats import Plan
from testbed.chaos import Chaos
from testbed.lab import TINY, settings, tiny, wait_for

pytestmark = pytest.mark.hosts


def test_three_hosts_find_each_other_and_agree_while_another_key_gets_nothing(network, lab):
    trust.create_key(lab.root / "other.pem")
    stranger = lab.node("stranger", network.host(), lab.root / "other.pem").start()
    nodes = [lab.node(name, network.host()) for name in "abc"]
    nodes[0].start(*tiny(grid="2x3", min_nodes=3, generations=6))
    for node in nodes[1:]:
        node.start("--exit-when-idle")
    assert len({node.succeeds().mixture for node in nodes}) == 1
    assert all(
        {entry["node"] for entry in node.log} == set("abc") and len(node.log) == 36
        for node in nodes
    )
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
            lambda: any(
                n["live"] and f"{late.host.ip}:7447" in n["addresses"]
                for n in steady.status["nodes"]
            ),
            40,
        )
    visitor = lab.node("visitor", network.host())
    assert "node late" in visitor.run("status").stdout


def test_on_a_slow_link_a_joiner_trains_on_its_niche_before_it_has_all_the_data(network, lab):
    rng = np.random.default_rng(0)
    rows = (
        rng.standard_normal((16_000, 2048), np.float32) / 10
        + rng.standard_normal((8, 2048), np.float32)[rng.integers(8, size=16_000)]
    )
    np.save(lab.root / "wide.npy", rows)
    holder, joiner = (lab.node(name, network.host()) for name in ("holder", "joiner"))
    network.throttle(joiner.host, "16mbit")
    run = settings(TINY | {"grid": "1x8", "generations": 10**6})
    holder.start("table", "--data", lab.root / "wide.npy", *run).reaches(1)
    joiner.start("--slots", "1")
    entry = wait_for(lambda: (joiner.out / "log.jsonl").exists() and joiner.log)[0]
    (arriving,) = (joiner.state / "blobs").glob(".*.pieces")
    blob = arriving.name.split(".")[1]
    plan = Plan.parse(next(joiner.state.glob("runs/*/plan-*.json")).read_bytes())
    members = np.fromfile(joiner.state / "blobs" / plan.niche(entry["cell"]).rows, "<u4")
    assert np.array_equal(
        Dataset.mapped(plan.data, Blobs(joiner.state / "blobs")).samples[members.astype(int)],
        rows[members],
    )
    network.throttle(joiner.host, "1gbit")
    wait_for((joiner.state / "blobs" / blob).exists)
    assert hash_file(joiner.state / "blobs" / blob) == blob
    joiner.reaches(max(cell["generation"] for cell in joiner.cells) + 1)
    assert "failed" not in joiner.said


def test_a_short_chaos(network, lab):
    faults = ["delete_blobs", "kill", "partition"]
    Chaos(lab, network, seed=3, hosts=3).play(faults=faults, generations=5)
