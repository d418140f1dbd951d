"""Two trainings never share a folder's files, and a finished mixture stays where it is."""

import hashlib
import json
from pathlib import Path

import pytest

from lipnode import InputError
from lipnode.api import run_folder
from lipnode.api.run_folder import LOG, MIXTURE, Owner

FIRST = Owner("a" * 12, "f" * 64, "1" * 12)
SECOND = FIRST._replace(training="2" * 12)
RELEASED = FIRST._replace(training=None)
OUT = Path("out")


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def line(owner, generation):
    entry = {"cell": 0, "generation": generation, "node": owner.training, "time": 0, "score": 1}
    return json.dumps(entry | {"losses": {}, "learning_rates": {}}).encode() + b"\n"


def train(owner, out, finished=True, again=False):
    run_folder.check(out, owner.request)
    folder = run_folder.claim(out, "name", owner, again)
    folder.append(line(owner, 1))
    if finished:
        folder.write_mixture(repr(owner).encode(), replaceable=())
    return folder


def holds(path, owner):
    files = [(path / name).read_bytes() for name in (LOG, MIXTURE)]
    return files == [line(owner, 1), repr(owner).encode()] and run_folder.owner_of(path) == owner


@pytest.mark.parametrize("out", [OUT, None])
@pytest.mark.parametrize("first", [FIRST, RELEASED])
def test_each_training_keeps_a_folder_of_its_own(first, out):
    owners = [first, SECOND, FIRST._replace(training="3" * 12)]
    paths = [train(owner, out).path for owner in owners]
    assert paths[0] == (out or Path("runs/name"))
    assert [train(owner, out).path for owner in owners] == paths
    assert all(map(holds, paths, owners))


def test_training_again_sets_each_earlier_attempt_aside():
    third = FIRST._replace(training="3" * 12)
    assert {train(owner, OUT, again=True).path for owner in (FIRST, SECOND, third)} == {OUT}
    assert all(map(holds, [*sorted(OUT.glob("earlier-*")), OUT], (FIRST, SECOND, third)))


def test_a_training_that_loses_its_folder_moves_to_another():
    slow = train(FIRST, OUT, finished=False)
    train(SECOND, OUT)
    assert slow.keep_apart()
    slow.append(line(FIRST, 1))
    slow.write_mixture(repr(FIRST).encode(), replaceable=())
    assert holds(OUT, SECOND)
    assert holds(slow.path, FIRST)


def test_a_mixture_is_replaced_only_if_the_nodes_still_store_it():
    folder = train(FIRST, OUT)
    folder.write_mixture(b"extended", {hashlib.sha256(repr(FIRST).encode()).hexdigest()})
    assert not list(OUT.glob("earlier-*"))
    folder.write_mixture(b"from a node that missed the extension", replaceable=())
    assert [path.read_bytes() for path in OUT.glob("earlier-*")] == [b"extended"]


def test_a_folder_that_cannot_be_had_is_refused_before_the_run_is_submitted():
    train(FIRST, OUT)
    Path("mine").mkdir()
    Path("mine/samples.png").write_text("mine")
    for out, complaint in [
        (OUT, "another run"),
        (Path("mine"), "another run"),
        (OUT / LOG, "is a file"),
        (OUT / LOG / "below", "no run folder can be made"),
    ]:
        with pytest.raises(InputError, match=complaint):
            run_folder.check(out, "0" * 64)
