"""Several daemons on loopback."""

import hashlib
import http.client
import json
import signal
import socket
import ssl

import msgpack
import pytest
import torch

from lipnode.node import trust
from lipnode.node.mixture import file
from lipnode.node.options import Address
from testbed.lab import endless, tiny, wait_for


def ask(node, method, path, body=None, headers=None, tls=None):
    connection = http.client.HTTPSConnection(
        *Address.parse(node.address),
        context=tls or trust.tls_context(node.key, server=False),
        timeout=20,
    )
    try:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def test_a_late_joiner_fetches_everything_takes_work_and_carries_on_when_the_starter_leaves(lab):
    first = lab.node("first").start(*endless()).reaches(2)
    second = lab.node("second").start("--exit-when-idle", join=[first])
    wait_for(lambda: len(second.own_cells) == len(first.own_cells) == 2)
    wait_for(lambda: second.status["bytes_fetched"].get("neighbours"))
    reached = {cell["cell"]: cell["generation"] for cell in first.cells}
    handed_over = first.own_cells
    first.process.terminate()
    assert first.process.wait(10) == 143
    wait_for(lambda: len(second.own_cells) == 4, 20)
    second.reaches(max(reached.values()) + 1)
    lab.node("visitor").run("stop", "--join", second.address)
    second.succeeds()
    lines = [
        json.loads(line)
        for line in next(second.state.glob("runs/*/log-*.jsonl")).read_text().splitlines()
    ]
    for cell in handed_over:
        assert (
            min(e["generation"] for e in lines if (e["node"], e["cell"]) == ("second", cell))
            > reached[cell]
        )

    # The starter returns after the end, to a node that has been restarted since.
    second.start()
    first.train(*endless(), join=[second])
    assert first.mixture == second.mixture
    assert "proposing" not in first.said


def test_a_seed_gives_the_same_weights_in_lockstep_on_one_daemon_and_on_two(lab):
    run = {
        "lockstep": "true",
        "generations": 4,
        "niches": 1,
        "evolution__tournament": 2,
        "evolution__screening": "false",
    }
    alone = lab.loner().start(*tiny(**run))
    first = lab.node("first").start(*tiny(**run, min_nodes=2))
    second = lab.node("second").start("--exit-when-idle", "--out", first.out, join=[first])
    for node in (alone, first, second):
        node.succeeds()
    assert {entry["node"] for entry in first.log} == {"first", "second"}
    assert len(first.log) == 16
    assert any(entry["parent"]["generator"] != entry["cell"] for entry in first.log)
    expected = file.load(alone.out).state_dict()
    torch.testing.assert_close(file.load(first.out).state_dict(), expected, rtol=0, atol=0)
    assert "agreed by 2 of 2" in first.said


def test_a_dead_nodes_cells_go_on_from_replicas_and_a_suspended_one_yields(lab):
    options = ("--minority-wait", "1s")
    first = lab.node("first").start(*endless(min_nodes=2), *options)
    second = lab.node("second").start("--exit-when-idle", *options, join=[first]).reaches(8)
    lost = second.own_cells
    second.signal(signal.SIGSTOP)
    wait_for(lambda: len(first.own_cells) == 4)
    wait_for(lambda: {entry["cell"] for entry in first.log} == {0, 1, 2, 3})
    assert min(entry["generation"] for entry in first.log if entry["cell"] in lost) > 1
    second.signal(signal.SIGCONT)
    wait_for(
        lambda: sorted(first.own_cells + second.own_cells) == [0, 1, 2, 3] and second.own_cells
    )
    first.run("stop")
    assert first.succeeds().mixture == second.succeeds().mixture


def test_status_says_why_a_run_waits_and_cancel_ends_it(lab):
    node = lab.node("only").start(*tiny(), "--slots", "3")
    wait_for(lambda: "the grid has 4 cells and the ready nodes have 3 slots" in node.said)
    assert "3 slots" in node.run("status").stdout
    assert "has not trained" in node.run("stop", code=2).stderr
    node.run("cancel")
    assert node.process.wait(20) == 1
    assert not (node.out / "mixture.safetensors").exists()


def test_what_a_daemon_refuses(lab):
    node = lab.node("guard").start()
    anonymous = ssl.create_default_context(cafile=node.key)
    anonymous.check_hostname = False
    with pytest.raises((ssl.SSLError, ConnectionError)):
        ask(node, "GET", "/status", tls=anonymous)
    trust.create_key(lab.root / "other.pem")
    stranger = lab.node("stranger", key=lab.root / "other.pem")
    assert "the keys differ" in stranger.run("status", "--join", node.address, code=2).stderr
    wait_for(
        lambda: (
            "the keys differ" in stranger.said
            if stranger.process
            else not stranger.start(join=[node])
        )
    )

    code, text = ask(node, "POST", "/gossip", msgpack.packb((9, {})), {"Lipnode-From": "future"})
    assert (code, "guard" in text, "protocol 9 is not protocol 2" in text) == (409, True, True)
    assert "refusing 'future'" in node.said
    assert ask(node, "POST", "/gossip", headers={"Content-Length": str(2**40)})[0] == 413
    assert ask(node, "GET", "/status", headers={"Lipnode-To": "0" * 12})[0] == 421
    assert ask(node, "GET", "/blobs/..%2Fsocket")[0] == 404
    claimed = hashlib.sha256(b"these").hexdigest()
    assert ask(node, "PUT", f"/blobs/{claimed}", b"those")[0] == 400
    assert list((node.state / "blobs").iterdir()) == []
    assert len(node.status["nodes"]) == 1


def test_ipv6_and_an_advertised_address(lab):
    if not socket.has_dualstack_ipv6():
        pytest.skip("no IPv6")
    first = lab.node("first").start("--listen", "[::1]:0")
    assert first.address.startswith("[::1]:")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    lab.node("second").start(
        "--listen", f"127.0.0.1:{port}", "--advertise", f"localhost:{port}", join=[first]
    )
    wait_for(lambda: len(first.status["nodes"]) == 2)
    assert first.status["nodes"][1]["addresses"] == [f"localhost:{port}", f"127.0.0.1:{port}"]
