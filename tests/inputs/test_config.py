import os
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from lipnode.cli import node_options
from lipnode.node import slurm
from lipnode.node.config.loading import load_config, presets
from lipnode.node.errors import InputError
from lipnode.node.options import Address


def from_file(folder, text):
    (folder / "mine.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config(str(folder / "mine.yaml"))


@pytest.mark.parametrize("preset", presets())
def test_every_preset_loads_under_its_own_name(preset):
    assert load_config(preset).name == preset


@pytest.mark.parametrize(
    ("key", "spellings", "value"),
    [
        ("grid", ["2x3", "2X3", "2 × 3", "[2, 3]", "2 x 3", "'2*3'"], (2, 3)),
        ("time_limit", ["3600", "1h", "1 h", "60m", "60 min", "1 hour", "0h59m60s", "1H"], 3600),
        ("generations", ["1000", "1e3", "1_000", "'1000'"], 1000),
        ("data_fraction", ["1e-4", "0.0001", "1E-04"], 1e-4),
        ("lockstep", ["true", "yes", "On"], True),
    ],
)
def test_values_as_people_type_them(tmp_path, key, spellings, value):
    for spelling in spellings:
        assert getattr(load_config("demo", [f"{key}={spelling}"]), key) == value
        assert (
            getattr(from_file(tmp_path, f"\ufeffextends: demo\r\n{key}: {spelling}\r\n"), key)
            == value
        )


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("gird: 2x2", r"unknown key gird \(did you mean grid"),
        ("batch_size: 3", "did you mean training.batch_size"),
        ("training: {rate: 1}", "unknown key training.rate"),
        ("seed: 1\nseed: 2", 'line 3: found duplicate key "seed"'),
        ("training:\n\tloss: hinge", "line 3.*not tabs"),
        ("grid: 3", "grid cannot be 3.*rows x columns"),
        ("grid: 100x100", "grid.*4096"),
        ("time_limit: 5ms", "time_limit cannot be"),
        ("generations: true", "generations cannot be True"),
        ("generations: 2.5", "generations cannot be 2.5"),
        ("training: {learning_rate: .nan}", "training.learning_rate"),
        ("training: {loss: [began, hinge]}", "began needs"),
        ("time_limit: null", "never end"),
        ("seed: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("a: &a [1]\nb: [" + "*a, " * 20 + "]", "aliases"),
        ("#" * 2**18, "KiB"),
    ],
    ids=lambda text: text[:20],
)
def test_a_wrong_setting_is_named(tmp_path, text, complaint):
    with pytest.raises(InputError, match=complaint):
        from_file(tmp_path, f"extends: demo\n{text}\n")


def test_one_limit_clears_the_presets_other_and_sections_merge(tmp_path):
    assert load_config("mnist", ["generations=3"]).limits == (3, None)
    assert load_config("paper-lipizzaner", ["time_limit=1m"]).limits == (None, 60)
    assert load_config("mnist", ["generations=3", "time_limit=1m"]).limits == (3, 60)
    config = from_file(tmp_path, "extends: paper-spagan\ntraining:\n  batch_size: 50\nnetwork:\n")
    assert (
        config.name,
        config.training.batch_size,
        config.training.opponent,
        config.network.latent,
    ) == (
        "mine",
        50,
        "random",
        64,
    )


def test_a_file_that_extends_itself_is_refused(tmp_path):
    with pytest.raises(InputError, match="circle"):
        from_file(tmp_path, "extends: mine.yaml")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("lab", ("lab", 7447)),
        ("lab:1", ("lab", 1)),
        (":9", ("", 9)),
        ("[fd00::1]:9", ("fd00::1", 9)),
        ("fd00::1", ("fd00::1", 7447)),
    ],
)
def test_addresses(text, expected):
    assert Address.parse(text) == expected == Address.parse(str(Address.parse(text)))


def options_from(*arguments, env=None):
    seen = []
    command = node_options.hosting(click.command("start")(lambda options: seen.append(options)))
    CliRunner().invoke(command, arguments, env=env, catch_exceptions=False)
    return seen[0]


def test_flags_beat_variables_which_beat_the_node_file(tmp_path):
    path = tmp_path / "node.yaml"
    path.write_text(
        "name: file\nworkers: 3\nslots: 1e1\njoin: a, b:1\ndiscovery: no\n"
        "state-dir: here\ndisk_cap: 1 GiB\n"
    )
    options = options_from(
        "--node-file",
        str(path),
        "--name",
        "flag",
        env={"LIPNODE_NAME": "variable", "LIPNODE_WORKERS": "2"},
    )
    assert (options.name, options.workers, options.slots, options.discovery) == (
        "flag",
        2,
        10,
        False,
    )
    assert (options.join, options.state_dir, options.disk_cap) == (
        (("a", 7447), ("b", 1)),
        tmp_path / "here",
        2**30,
    )
    for text, complaint in (
        ("wrokers: 1", "wrokers is unknown"),
        ("workers: many", "workers: 'many'"),
    ):
        path.write_text(text)
        with pytest.raises(InputError, match=complaint):
            options_from("--node-file", str(path))


def test_a_slurm_task_takes_its_peers_and_keeps_its_state_apart(tmp_path, monkeypatch):
    (tmp_path / "scontrol").write_text("#!/bin/sh\nprintf 'n1\\nn2\\n'\n")
    (tmp_path / "scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    job = {
        "SLURM_JOB_ID": "7",
        "SLURM_STEP_NUM_TASKS": "4",
        "SLURM_STEP_NODELIST": "n[1-2]",
    }
    first, last = (
        slurm.with_allocation(
            {"state_dir": Path("/home/s")},
            job | {"SLURM_PROCID": task, "SLURM_LOCALID": local},
            True,
        )
        for task, local in ("00", "31")
    )
    assert (
        first["join"]
        == last["join"]
        == (("n1", first["listen"].port), ("n2", first["listen"].port))
    )
    assert last["listen"].port == first["listen"].port + 1
    assert (last["state_dir"], last["discovery"]) == (Path("/home/s/task-3"), False)
