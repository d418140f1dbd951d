"""The Python calls, on one run that a script trains from memory."""

import json
import logging
import tarfile
from pathlib import Path

import numpy as np
import pytest

import lipnode
from lipnode.api import meters
from lipnode.api.submitting import PreparedRun, Wish
from lipnode.node.errors import with_arguments
from testbed.lab import wait_for
from tests.mixtures.making import random_mixture
from tests.mixtures.test_commands import run as command


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_an_open_run_gives_its_best_mixture_so_far(caplog):
    with tarfile.open(Path(__file__).parents[1] / "stored/1-pictures.tar.xz") as archive:
        archive.extractall(filter="data")
    caplog.set_level(logging.INFO, "lipnode")
    node = ("--state-dir", "state")
    mixture = lipnode.load("interrupted", state_dir="state")
    assert "best mixture up to generation 3" in caplog.text

    command("sample", "c0dee7", "-n", 3, "--out", "three.npy", *node)
    assert np.array_equal(np.load("three.npy"), mixture.sample(3, seed=0))
    assert "interrupted/so-far.safetensors" in command("result", "--out", "interrupted", *node)
    assert not Path("interrupted/mixture.safetensors").exists()

    # Without the node, the folder still has what was fetched. The scorer is the run's own.
    found = json.loads(command("evaluate", "interrupted", "--data", "discs.npy", "--json"))
    assert (found["scorer"], found["samples"]) == ("random-91268fb32dee", 1000)


@pytest.mark.parametrize(
    ("overrides", "complaint"),
    [
        (["grid=1x2", "niches=5"], "too many for 2 cells"),
        (["network.kind=dcgan"], "needs images"),
        (["training.augment=true"], "is for images"),
        (["scorer=classifier"], "does not suit"),
    ],
)
def test_a_run_that_cannot_train_is_refused_before_a_daemon_hears_of_it(overrides, complaint):
    wish = Wish("ring8", overrides=overrides)
    with pytest.raises(lipnode.InputError, match=complaint):
        PreparedRun.of(wish, wish.config(), client=None)


def test_errors_name_arguments_and_leave_paths_and_commands_alone():
    said = "--max-fid leaves no a--b.png (--set); lower -n, or run `lipnode start --again`"
    assert with_arguments(said) == (
        "`max_fid` leaves no a--b.png (`settings`); lower `n`, or run `lipnode start --again`"
    )
    mixture = random_mixture([1.0])
    Path("mine").touch()
    for call, complaint in [
        (lambda: lipnode.evaluate(mixture), "with `data`"),
        (lambda: lipnode.evaluate(mixture, "ring8", n=1), "`n` must be"),
        (lambda: lipnode.evaluate(mixture, "ring8", split="other"), "split cannot be"),
        (lambda: lipnode.assemble("m", "ring8", class_weights=[1]), "`class_weights` sets"),
        (lambda: lipnode.train("ring8", settings={"gird": "2x2"}), "did you mean grid"),
        (lambda: lipnode.train("ring8", settings=["grid=2x2"]), "`settings` must be"),
        (lambda: lipnode.train(np.zeros((4, 2))), "`run` comes first"),
        (lambda: lipnode.train("images", "folder", labels=[1]), "`labels` go with"),
        (lambda: lipnode.save(mixture, "mine"), "`overwrite=True`"),
        (lambda: lipnode.train("ring8", workers=0), "workers: 0 is not"),
    ]:
        with pytest.raises(lipnode.InputError, match=complaint) as raised:
            call()
        assert "--" not in str(raised.value)


def test_long_work_is_reported_even_if_it_cannot_count_its_steps(monkeypatch, caplog):
    monkeypatch.setattr(meters, "_LINE_EVERY_SECONDS", 0.01)
    caplog.set_level(logging.INFO, "lipnode")
    with meters.meter("scoring") as advance:
        wait_for(lambda: "scoring: " in caplog.text)
        advance(3, 7)
        wait_for(lambda: "scoring: 3 of 7" in caplog.text)
