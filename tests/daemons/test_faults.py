"""What goes wrong on one machine: bad runs, frozen processes, and damaged or deleted blobs."""

import asyncio
import json
import sys
import time

import pytest
import uvloop

from lipnode.node.daemon import process
from lipnode.node.orders import Heartbeat, Hello
from lipnode.node.store.formats import Plan
from testbed.lab import tiny, wait_for
from testbed.submitting import status_of, submit_unchecked


def flip_a_byte(path):
    content = path.read_bytes()
    path.write_bytes(bytes([content[0] ^ 1]) + content[1:])


def ended(node, run_id):
    wait_for(lambda: status_of(node, run_id)["state"] in ("done", "failed"), what="for its end")
    return status_of(node, run_id)


def test_a_daemon_outlasts_a_bad_run_a_frozen_worker_and_damage(lab):
    node = lab.loner().start()
    wait_for(lambda: node.status["nodes"])
    bad = submit_unchecked(node, tiny(name="bad", grid="1x2", niches=5))
    good = submit_unchecked(node, tiny(grid="1x2", generations=10**6))

    failed = ended(node, bad)
    assert (failed["state"], failed["failure_cause"]) == ("failed", "input")
    assert "niches" in failed["failure"]
    wait_for(lambda: node.status["run"]["id"] == good)
    node.reaches(2)

    # The count may run on for three heartbeats, and a status may lag by a round.
    (worker,) = node.workers
    worker.suspend()
    time.sleep(2.5)
    trained = node.status["run"]["trained_seconds"]
    time.sleep(1.5)
    assert node.status["run"]["trained_seconds"] == trained > 0

    # The plan comes back from the run's folder, and the scorer is made again.
    blobs = node.state / "blobs"
    plan_blob = node.status["run"]["plan"]
    scorer = Plan.parse((blobs / plan_blob).read_bytes()).scorer
    reached = max(cell["generation"] for cell in node.cells)
    (blobs / scorer).unlink()
    flip_a_byte(blobs / plan_blob)
    worker.kill()
    node.reaches(reached + 2)
    assert Plan.parse((blobs / plan_blob).read_bytes()).scorer == scorer
    assert (blobs / scorer).exists()

    # No other node has the data, so the run fails. Its cells are saved first, from memory.
    reached = min(cell["generation"] for cell in node.cells)
    for path in blobs.glob("[0-9a-f]*"):
        path.unlink(missing_ok=True)
    failed = ended(node, good)
    assert (failed["state"], failed["failure_cause"]) == ("failed", "lost")
    assert "no live node has a sound copy of the run's data; repeat" in failed["failure"]
    saved = [json.loads(path.read_text())["files"] for path in node.state.glob("runs/*/*/?.json")]
    assert len(saved) == 2
    assert all(files and files[0]["generation"] >= reached for files in saved)

    assert submit_unchecked(node, tiny(grid="1x2", generations=reached)) == good
    assert ended(node, good)["result"]["cells"] == 2
    assert "Traceback" not in node.said


@pytest.fixture
def pretended_worker(tmp_path, monkeypatch):
    """Runs a shell script in the place of a worker, and returns how it died."""

    def run(script, hear):
        path = tmp_path / "worker"
        path.write_text(f"#!/bin/sh\necho '{Hello(gpus=()).model_dump_json()}'\n{script}\n")
        path.chmod(0o755)
        monkeypatch.setattr(sys, "executable", str(path))
        monkeypatch.setattr(process, "_WATCH_SECONDS", 0.05)
        return uvloop.run(process.WorkerProcess().run([], 1, hear))

    return run


def test_a_daemon_that_was_frozen_does_not_take_its_worker_for_hung(pretended_worker, tmp_path):
    def freeze():
        time.sleep(1.5)
        asyncio.get_running_loop().call_later(0.05, (tmp_path / "thawed").touch)

    async def hear(report):
        asyncio.get_running_loop().call_later(0.02, freeze)

    script = f"until test -e '{tmp_path}/thawed'; do sleep 0.02; done; exit 7"
    assert pretended_worker(script, hear).message == "it ended with status 7"


@pytest.mark.parametrize(
    ("death", "message"), [("kill -SEGV $$", "status -11"), ("exec sleep 60", "hung")]
)
def test_a_silent_death_is_blamed_on_what_the_worker_was_doing(pretended_worker, death, message):
    async def hear(report):
        pass

    beat = Heartbeat(training=True, stack=8, on_fast_path=True).model_dump_json()
    fault = pretended_worker(f"echo '{beat}'; {death}", hear)
    assert (fault.cause, fault.stack, fault.on_fast_path) == ("crash", 8, True)
    assert message in fault.message
