"""What released versions stored must open whole. Nothing in `tests/stored` is ever rewritten.

Version 0.1.0 wrote both samples. `1/` is its table, trained by `TABLE` with `--out out`.
`1-pictures.tar.xz` holds two runs of the preset `images` on its `discs.npy`: the folder of one that
finished, and the folder and state directory of one that a signal interrupted in generation 3.
Each `samples.npy` has four samples of the finished mixture.
"""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

import lipnode
from lipnode.api import run_folder
from lipnode.node.store import log

STORED = Path(__file__).parents[1] / "stored"
NODE = ["--device", "cpu", "--workers", "1"]
TABLE = ["start", "run.yaml", "--data", "table.csv", *NODE]
INTERRUPTED = "c0dee7d4f9e2"


@pytest.fixture
def table(lab):
    node = lab.loner()
    shutil.copytree(STORED / "1", node.home, dirs_exist_ok=True)
    return node


@pytest.fixture
def pictures(lab):
    node = lab.loner()
    with tarfile.open(STORED / "1-pictures.tar.xz") as archive:
        archive.extractall(node.home, filter="data")
    return node


def test_a_finished_run_opens_and_is_extended(table):
    samples = lipnode.load(table.out).sample(4, seed=0)
    np.testing.assert_allclose(samples, np.load(table.home / "samples.npy"), rtol=1e-4)

    stored = table.mixture
    table.run("result", "--all", "--out", "again")
    assert (table.home / "again/mixture.safetensors").read_bytes() == stored
    generators = (table.home / "again/generators").iterdir()
    assert [len(lipnode.load(path).generators) for path in generators] == [1, 1]

    said = table.run(*TABLE, "--out", "out", "--set", "generations=2").stderr
    assert ("resuming" in said, "discarding" in said) == (True, False)
    assert [entry["node"] for entry in table.log[:2]] == ["fixture"] * 2
    assert len(table.log) == 4
    assert not list(table.out.glob("earlier-*"))


def test_another_training_of_a_finished_run_is_kept_apart(table):
    """As on a second host that shares the home, or in a new Slurm job."""
    before = {path: path.read_bytes() for path in table.out.iterdir()}
    printed = table.run(*TABLE, "--out", "out", "--state-dir", "second").stdout
    assert before == {path: path.read_bytes() for path in before}
    (second,) = table.out.glob("*/mixture.safetensors")
    assert str(second.relative_to(table.home)) in printed
    assert "fixture" not in second.with_name("log.jsonl").read_text()


def test_a_mixture_of_pictures_gives_the_same_samples(pictures):
    samples = lipnode.load(pictures.home / "finished").sample(4, seed=0).numpy()
    # Another CPU may round a pixel the other way.
    np.testing.assert_allclose(samples.astype(int), np.load(pictures.home / "samples.npy"), atol=1)


def test_an_interrupted_run_goes_on_from_its_folder_as_it_was_asked_for(pictures):
    folder = pictures.home / "interrupted"
    before = log.index(log.read(folder / "log.jsonl"))
    (pictures.home / "discs.npy").unlink()
    refused = pictures.run("start", INTERRUPTED[:6], "--set", "seed=1", code=2).stderr
    assert "seed cannot change" in refused

    said = pictures.run("start", "interrupted", "--set", "generations=4", *NODE).stderr
    assert f"resuming interrupted ({INTERRUPTED})" in said
    assert "discarding" not in said
    after = log.index(log.read(folder / "log.jsonl"))
    assert after.keys() == {(generation, cell) for generation in (1, 2, 3, 4) for cell in (0, 1)}
    assert all(after[key] == line for key, line in before.items())
    assert run_folder.owner_of(folder).run == INTERRUPTED
    assert lipnode.load(folder).sample(2, seed=0).shape == (2, 28, 28, 1)

    listed = json.loads(pictures.run("runs", "--json").stdout)
    assert (listed["state"], listed["scorer"]) == ("done", "random-91268fb32dee")
