"""One machine, through the command."""

import json
import signal
import subprocess
import time

import numpy as np
import psutil
import pytest
import torch
from PIL import Image

from lipnode.node.config import yaml_files
from lipnode.node.mixture import file
from testbed.lab import endless, tiny, wait_for


def generations(log):
    return sorted((entry["cell"], entry["generation"]) for entry in log)


def test_a_run_from_start_to_samples_and_its_repeats(lab):
    node = lab.loner().train(*tiny(), device=None if not torch.cuda.is_available() else "cpu")
    assert "lipnode init" in node.said
    assert torch.cuda.is_available() or "no GPU found" in node.said
    assert f"lipnode sample {node.out}/mixture.safetensors" in (node.home / "stdout").read_text()
    assert generations(node.log) == [
        (cell, generation) for cell in range(4) for generation in (1, 2, 3)
    ]
    assert {"node", "losses", "learning_rates", "score", "scorer", "parent"} <= node.log[0].keys()
    described = yaml_files.read_settings(node.out / "run.yaml")
    assert (described["config"]["grid"], described["data"]["samples"]) == ("2x2", 100_000)
    assert Image.open(node.out / "samples.png").width > 600
    node.run("sample", node.out, "-n", "1e3", "--out", "points.npy")
    assert np.load(node.home / "points.npy").shape == (1000, 2)

    first, lines = node.mixture, node.log
    assert "finished already" in node.train(*tiny()).said
    assert node.mixture == first

    node.train(*tiny(generations=5))
    assert generations(node.log) == [
        (cell, generation) for cell in range(4) for generation in range(1, 6)
    ]
    assert node.log[:12] == lines
    extended = node.mixture

    assert node.start(*tiny(seed=1)).process.wait(60) == 2
    assert "another run" in node.said
    assert node.mixture == extended

    node.run("result", "--all", "--out", "copy")
    assert (node.home / "copy/mixture.safetensors").read_bytes() == extended
    assert len(list((node.home / "copy/generators").iterdir())) == 4 * 5

    node.train(*tiny(generations=1), "--again")
    assert len(node.log) == 4
    assert [path.read_bytes() for path in node.out.glob("earlier-*/mixture.safetensors")] == [
        extended
    ]


def test_no_key_means_no_port_and_a_serving_daemon_takes_runs_from_commands(lab):
    node = lab.loner().start()
    wait_for(lambda: node.status["nodes"])
    daemon = psutil.Process(node.process.pid)
    assert daemon.net_connections("inet") == []
    assert not any("torch" in each.path for each in daemon.memory_maps())
    assert "another daemon" in node.run("start", code=2).stderr

    first = node.run("submit", *endless(name="first")).stdout.strip()
    node.reaches(1)
    assert "queued" in node.run("submit", *endless(name="second")).stderr
    assert "second" in node.run("status").stdout
    assert json.loads(node.run("status", "--json").stdout)["run"]["id"] == first
    assert "so-far.safetensors" in node.run("result", first).stdout
    node.run("cancel", "second")
    (worker,) = node.workers
    worker.suspend()
    node.run("stop")
    assert "scoring the generators" in node.run("status").stdout
    worker.resume()
    node.run("result", "--out", "fetched")
    assert file.load(node.home / "fetched").manifest.run == first

    assert "handing the run" in node.run("start", *tiny()).stderr
    assert file.load(node.home / "runs/ring8").manifest.score.samples == 2000
    wait_for(lambda: not node.workers, what="for idle workers to go")
    node.process.terminate()
    node.succeeds(10)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_checkpoints_and_the_same_command_resumes(lab, number):
    node = lab.loner().start(*endless()).reaches(18)
    workers = node.workers
    node.signal(number)
    assert node.process.wait(10) == 128 + number
    assert not any(worker.is_running() for worker in workers)
    stored = next(node.state.glob("runs/*/log-*.jsonl")).read_text()
    reached = max(json.loads(line)["generation"] for line in stored.splitlines())
    node.train(*endless(generations=reached + 1))
    assert "resuming" in node.said
    assert (
        len(next(node.state.glob("runs/*/log-*.jsonl")).read_text().splitlines())
        == len(node.log)
        == 4 * (reached + 1)
    )


def test_a_damaged_checkpoint_falls_back_to_the_one_before(lab):
    node = lab.loner().start(*endless()).reaches(4)
    node.kill()
    newest = json.loads(next(node.state.glob("runs/*/cells-*/0.json")).read_text())["files"][0]
    with (node.state / "blobs" / newest["state"]).open("r+b") as blob:
        blob.truncate(100)
    next(node.state.glob("runs/*/cells-*/1.json")).write_text("{")
    node.train(*endless(generations=newest["generation"] + 2))
    assert f"discarding cell 0's checkpoint of generation {newest['generation']}" in node.said
    lines = next(node.state.glob("runs/*/log-*.jsonl")).read_text().splitlines()
    assert sum(json.loads(line)["generation"] == 1 for line in lines) == 4


def test_a_worker_that_crashes_or_hangs_is_replaced(lab):
    node = lab.loner().start(*endless(), "--hang-timeout", "4s").reaches(2)
    for number, complaint in (signal.SIGSEGV, "ended with status -11"), (signal.SIGSTOP, "hung"):
        reached = max(cell["generation"] for cell in node.cells)
        node.workers[0].send_signal(number)
        wait_for(lambda: complaint in node.said)  # noqa: B023
        node.reaches(reached + 3)
    node.run("stop")
    assert not file.load(node.succeeds().out).manifest.missing_cells


def test_a_worker_that_keeps_running_out_of_memory_gets_fewer_slots(lab):
    node = lab.loner().start(*endless(samples_per_generation=10**7))
    for deaths in (1, 2):
        wait_for(
            lambda: (
                len(node.own_cells) == 4 and node.workers and node.workers[0].cpu_times().user > 4
            )
        )
        node.workers[0].kill()
        wait_for(lambda: node.said.count("for memory") == deaths)  # noqa: B023
    wait_for(lambda: node.status["nodes"][0]["slots"] == len(node.own_cells) == 2)


def test_a_run_in_which_every_generation_diverges_fails(lab):
    node = lab.loner().start(*tiny(training__learning_rate=1e30))
    assert node.process.wait(120) == 1
    assert "every generation diverged" in node.said.splitlines()[-1]
    assert not (node.out / "mixture.safetensors").exists()


def test_a_time_limit_counts_only_training(lab):
    node = lab.loner().train(*tiny(generations=None, time_limit="3s"))
    times = [entry["time"] for entry in node.log]
    assert 1.5 < max(times) - min(times) < 8


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        pytest.param(["--device", "cuda:63"], "--device cuda:63: torch finds", id="no such GPU"),
        pytest.param(["--set", "network.kind=dcgan"], "needs images", id="unfit network"),
    ],
)
def test_what_only_a_worker_can_refuse_is_still_exit_2(lab, arguments, complaint):
    node = lab.loner()
    assert complaint in node.run("start", *tiny(), *arguments, code=2).stderr
    assert not (node.home / "runs/ring8").exists()


@pytest.mark.hosts
def test_a_full_disk_stops_the_node_and_leaves_every_file_whole(lab):
    node = lab.loner()
    node.state.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=30m", "tmpfs", node.state], check=True)
    try:
        node.start(*endless()).reaches(2)
        subprocess.run(
            ["dd", "if=/dev/zero", f"of={node.state}/filler", "bs=4k"], capture_output=True
        )
        assert node.process.wait(60) == 1
        assert "is full" in node.said.splitlines()[-1]
        assert "Traceback" not in node.said
        (node.state / "filler").unlink()
        reached = max(
            json.loads(path.read_text())["files"][0]["generation"]
            for path in node.state.glob("runs/*/*/?.json")
        )
        assert "discarding" not in node.train(*endless(generations=reached + 1)).said
    finally:
        node.kill()
        time.sleep(0.2)
        subprocess.run(["umount", "--lazy", node.state], check=True)
