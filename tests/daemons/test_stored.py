"""What released versions stored must open whole. `tests/stored/N` was written by format N, and is never rewritten.

It is the table in that folder, trained by the command below with `--out out`, and four of the mixture's samples.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

import lipnode
from lipnode.cli.dashboard.feeds import FolderFeed

STORED = sorted((Path(__file__).parents[1] / "stored").iterdir())
COMMAND = ["start", "run.yaml", "--data", "table.csv", "--device", "cpu", "--workers", "1"]


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_a_stored_run_opens_and_goes_on(lab, folder):
    node = lab.loner()
    shutil.copytree(folder, node.home, dirs_exist_ok=True)
    np.testing.assert_allclose(
        lipnode.load(node.out).sample(4, seed=0), np.load(folder / "samples.npy"), rtol=1e-4
    )
    assert FolderFeed(node.out).describe()["frames"] == [1]

    stored = node.mixture
    node.run("result", "--all", "--out", "again")
    assert (node.home / "again/mixture.safetensors").read_bytes() == stored
    assert [
        len(lipnode.load(path).generators) for path in (node.home / "again/generators").iterdir()
    ] == [1, 1]

    said = node.run(*COMMAND, "--out", "out", "--set", "generations=2").stderr
    assert ("resuming" in said, "discarding" in said) == (True, False)
    assert [entry["node"] for entry in node.log[:2]] == ["fixture"] * 2
    assert len(node.log) == 4
