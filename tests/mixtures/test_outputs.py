"""A command replaces its own earlier output, and nothing else unless it is asked to."""

import logging
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import lipnode
from lipnode.cli.main import main
from lipnode.node.config.space import Space
from tests.mixtures.making import random_mixture
from tests.mixtures.test_commands import run, saved

PICTURES = Space(shape=(28, 28, 1))
JUDGED = ("--data", "digits.npy", "--scorer", "random")


@pytest.fixture(autouse=True)
def mixtures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(random_mixture([1.0]), tmp_path / "table.safetensors")
    saved(random_mixture([1.0], PICTURES), tmp_path / "m.safetensors")
    np.save("digits.npy", np.random.default_rng(0).integers(256, size=(20, 28, 28), dtype=np.uint8))


@pytest.mark.parametrize(
    "words",
    [
        ("sample", "table.safetensors", "--out", "data.csv"),
        ("sample", "table.safetensors", "--out", "data.npy"),
        ("sample", "m.safetensors", "-n", 2, "--out", "photo.png"),
        ("sample", "m.safetensors", "-n", 2, "--out", "film.gif"),
        ("evaluate", "m.safetensors", *JUDGED, "-n", 8, "--plot", "photo.png"),
        ("evaluate", "m.safetensors", *JUDGED, "-n", 8, "--nearest", "photo.png"),
        ("assemble", "m.safetensors", *JUDGED, "--samples", 8, "--out", "best.safetensors"),
        ("assemble", "m.safetensors", *JUDGED, "--samples", 8, "--pareto", "photo.png"),
    ],
    ids=lambda words: f"{words[0]} {words[-2]} {words[-1]}",
)
def test_only_an_unchanged_output_is_replaced_unasked(words):
    out = Path(words[-1])
    out.write_text("mine")
    with pytest.raises(lipnode.InputError, match="--overwrite"):
        run(*words)
    assert out.read_text() == "mine"

    run(*words, "--overwrite")
    run(*words, "--seed", 1)
    edited = out.read_bytes() + b"a note"
    out.write_bytes(edited)
    with pytest.raises(lipnode.InputError, match="--overwrite"):
        run(*words)
    assert out.read_bytes() == edited


def test_assembling_into_a_run_folder_leaves_its_mixture(tmp_path):
    (tmp_path / "run").mkdir()
    result = saved(random_mixture([0.5, 0.5], PICTURES), tmp_path / "run/mixture.safetensors")
    before = result.read_bytes()
    with pytest.raises(lipnode.InputError, match="overwrite"):
        lipnode.assemble("m.safetensors", "digits.npy", "run", scorer="random", samples=8)
    assert result.read_bytes() == before


def test_a_folder_is_refilled_until_its_samples_have_been_picked_over(tmp_path):
    folder = tmp_path / "more"
    run("sample", "m.safetensors", "-n", 12, "--out", folder)
    (folder / "notes.txt").write_text("mine")
    run("sample", "m.safetensors", "-n", 2, "--out", folder)
    assert {path.name for path in folder.iterdir()} == {"notes.txt", "sample-0.png", "sample-1.png"}

    (folder / "sample-0.png").unlink()
    with pytest.raises(lipnode.InputError, match=r"already holds sample-1\.png"):
        run("sample", "m.safetensors", "-n", 2, "--out", folder)


def test_a_disk_without_room_is_no_fault_of_the_input(monkeypatch, capsys):
    words = ["lipnode", "sample", "m.safetensors", "-n", "1e10", "--out", "vast.npy"]
    monkeypatch.setattr(sys, "argv", words)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(logging.getLogger("lipnode"), "level", logging.NOTSET)
    with pytest.raises(SystemExit, match="1"):
        main()
    assert "vast.npy: 10000000000 samples take" in capsys.readouterr().err
