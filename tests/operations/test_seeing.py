"""Metrics, TensorBoard, the terminal panel and `doctor`."""

import io
import re
import socket
import subprocess
import urllib.request

import pytest
from rich.console import Console
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lipnode.cli.panel import render
from lipnode.node import trust
from testbed.lab import LIPNODE, endless, wait_for

SLY = "<img src=x onerror=alert(1)>[red]"


def fetch(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        return response.read().decode()


def test_a_run_can_be_watched_live_and_afterwards(lab):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        metrics = f"127.0.0.1:{probe.getsockname()[1]}"
    node = lab.loner().start(*endless(), "--name", SLY, "--metrics", metrics).reaches(3)
    exposed = fetch(f"http://{metrics}/metrics")
    assert "lipnode_cells 4.0\n" in exposed
    assert (
        len(
            re.findall(
                r'^lipnode_cell_generation\{cell="\d",run="\w+"\} [1-9]', exposed, re.MULTILINE
            )
        )
        == 4
    )
    console = Console(file=io.StringIO(), width=120, height=50)
    console.print(render(node.status, console))
    assert f"{SLY}: 1 CPU core, 4 cells" in console.file.getvalue()
    assert len(re.findall(r"niche \d, gen \d", console.file.getvalue())) == 4

    node.run("stop")
    node.succeeds()
    events = EventAccumulator(str(node.out / "tensorboard/cell-000")).Reload().Scalars("fid")
    assert [event.value for event in events] == pytest.approx(
        [entry["score"] for entry in node.log if entry["cell"] == 0]
    )


@pytest.mark.hosts
def test_doctor_names_each_cause(network, lab):
    trust.create_key(lab.root / "other.pem")
    stranger = lab.node("stranger", network.host(), lab.root / "other.pem").start()
    walled, patient = (
        lab.node("walled", network.host()).start(),
        lab.node("patient", network.host()),
    )
    wait_for(lambda: walled.address and stranger.address)
    assert re.search(r"ok +walled .* answers", patient.run("doctor", code=1).stdout)

    walled.host.filter(rules=["tcp dport 7447 reject"])
    lab.key.chmod(0o644)
    found = patient.run("doctor", code=1).stdout
    assert all(
        re.search(cause, found)
        for cause in ("stranger .* keys differ", "walled .* TCP port 7447", "chmod 600")
    )

    patient.host.filter(rules=["udp dport 5353 drop"])
    assert "multicast is blocked" in patient.run("doctor", code=1).stdout

    squat = (
        "import socket as s; t = s.create_server(('', 7447)); u = s.socket(type=2); "
        "u.bind(('', 5353)); input('\\n')"
    )
    with subprocess.Popen(
        [*patient.prefix, LIPNODE[0], "-uc", squat], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as squatter:
        squatter.stdout.readline()
        found = patient.run("doctor", code=1).stdout
        squatter.kill()
    assert all(cause in found for cause in ("cannot listen on port 7447", "UDP port 5353 is taken"))
