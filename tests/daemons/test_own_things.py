"""Users' own data and code, and lending and tidying a machine."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import lipnode
from testbed.lab import TINY, endless, settings, wait_for
from tests.inputs.test_data import COLOUR, folder_of

PLUGIN = Path(__file__).parents[2] / "examples/plugin.py"


def test_a_plugin_trains_where_it_is_installed_and_other_nodes_say_why_they_stand_by(lab):
    altered = lab.root / "altered.py"
    altered.write_text(PLUGIN.read_text().replace("SiLU", "ReLU"))
    parts = {
        "dataset": "spiral",
        "network.kind": "silu",
        "training.loss": "squared",
        "generations": 10**6,
    }
    owner = lab.node("owner").start("table", *settings(TINY | parts), "--plugin", PLUGIN)
    lab.node("without").start(join=[owner])
    lab.node("different").start("--plugin", altered, join=[owner])
    owner.reaches(2)
    wait_for(lambda: sum(bool(node["trouble"]) for node in owner.status["nodes"]) == 2)
    troubles = {node["name"]: node["trouble"] for node in owner.status["nodes"]}
    assert "network.kind cannot be 'silu' on this machine" in troubles["without"]
    assert "different code" in troubles["different"]
    owner.run("stop")
    assert {entry["loss"] for entry in owner.succeeds().log} == {"squared"}
    assert "--plugin" in owner.run("sample", owner.out, "--out", "a.csv", code=2).stderr
    assert lipnode.load(owner.out, [PLUGIN]).sample(5).shape == (5, 2)


def test_an_installed_plugin_is_found_by_its_entry_point(lab):
    node = lab.loner()
    (node.home / "mine-1.dist-info").mkdir()
    (node.home / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    (node.home / "mine-1.dist-info/entry_points.txt").write_text("[lipnode.plugins]\nmine = mine\n")
    (node.home / "mine.py").write_text("DATASETS = {'mine': lambda data: [[1.0]]}")
    node.environment["PYTHONPATH"] = str(node.home)
    assert (
        "mine holds 1 usable sample"
        in node.run("start", "table", "--set", "dataset=mine", code=2).stderr
    )


def test_fewer_pictures_than_a_batch_then_fine_tuning_then_tidying_up(lab):
    node = lab.loner().start()
    wait_for(lambda: node.status["nodes"])
    small = {
        "scorer": "random",
        "generations": 2,
        "samples_per_generation": 65,
        "network.width": 4,
        "score_samples": 20,
    }
    pictures = [
        folder_of(lab.root / name, part)
        for name, part in (("old", COLOUR[:9]), ("new", COLOUR[9:]))
    ]
    node.run("start", "images", "--data", pictures[0], *settings(small), "--out", "first")
    first = lipnode.load(node.home / "first")
    assert (first.sample(2).shape, first.manifest.members[0].network.kind) == (
        (2, 32, 32, 3),
        "projected",
    )

    frozen = small | {"generations": 1, "training.learning_rate": 1e-9}
    for out, ancestor in ("by file", "first"), ("by id", first.manifest.run):
        node.run(
            "start",
            "images",
            "--data",
            pictures[1],
            *settings(frozen),
            "--from",
            ancestor,
            "--out",
            out,
        )
        tuned = next(lipnode.load(node.home / out).parameters())
        assert (
            min(torch.dist(tuned, next(generator.parameters())) for generator in first.generators)
            < 0.1 * tuned.norm()
        )
    assembled = node.run(
        "assemble",
        first.manifest.run,
        "first",
        "--data",
        pictures[0],
        "--scorer",
        "random",
        "--samples",
        20,
        "--out",
        "m",
        "--json",
    )
    assert json.loads(assembled.stdout)["pool"] == 2

    assert node.run("runs").stdout.count("done") == 3
    before = len(list((node.state / "blobs").iterdir()))
    node.run("runs", "--remove", first.manifest.run)
    assert first.manifest.run not in node.run("runs").stdout
    assert len(list((node.state / "blobs").iterdir())) < before
    node.run("result", "--all", "--out", "kept")
    assert np.array_equal(
        lipnode.load(node.home / "kept").sample(3, 0),
        lipnode.load(node.home / "by id").sample(3, 0),
    )


def test_a_paused_machine_gives_up_its_cells_and_its_workers(lab):
    lender = lab.node("lender").start(*endless(min_nodes=2))
    port = lender.address.rpartition(":")[2]
    other = lab.node("other").start("--join", f"localhost:{port}").reaches(1)
    lender.run("pause")
    assert not lender.workers
    wait_for(lambda: len(other.own_cells) == 4)
    assert "paused" in other.run("status").stdout
    lender.run("resume")
    wait_for(lambda: lender.own_cells)


@pytest.mark.parametrize(
    ("words", "expected"),
    [("sta", "status"), ("start fash", "fashion-mnist"), ("start mnist --set time", "time_limit")],
)
def test_shell_completion(lab, words, expected):
    node = lab.loner()
    node.environment |= {
        "_LIPNODE_COMPLETE": "bash_complete",
        "COMP_WORDS": f"lipnode {words}",
        "COMP_CWORD": str(len(words.split())),
    }
    assert f"plain,{expected}" in node.run().stdout.splitlines()
