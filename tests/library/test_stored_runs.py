"""Finding, fetching and comparing the runs in a state directory."""

import logging
import shutil
from pathlib import Path

import pytest

from lipnode import InputError
from lipnode.api import client, runs
from lipnode.api.submitting import explain_admission
from lipnode.node.options import NodeOptions
from lipnode.node.store.formats import Request, StoredRun
from lipnode.node.store.state import StateDir
from lipnode.protocol.runs import Limits, Run
from tests.mixtures.test_commands import run as command

FINISHED = "61049f487340"


@pytest.fixture
def newer(tmp_path, monkeypatch):
    """An open run, beside a finished one from which it differs in its seed and its limit."""
    shutil.copytree(Path(__file__).parents[1] / "stored/1", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    state = StateDir(Path("state"))
    finished = state.runs[FINISHED].stored.run
    request = Request.parse(state.blobs.read(finished.request))
    request = request.model_copy(update={"config": request.config.model_copy(update={"seed": 7})})
    blob = state.blobs.put([request.encode()])
    run = Run(request=blob, name="run", clock=finished.clock + 1, limits=Limits(30))
    state.store(run)
    return run


def test_result_names_its_run_and_a_newer_one_that_is_open(newer, caplog):
    caplog.set_level(logging.INFO, "lipnode")
    command("result", "--state-dir", "state", "--out", "fetched")
    assert f"fetching run ({FINISHED})" in caplog.text
    assert f"the newer run run ({newer.id}) is still open" in caplog.text


def test_runs_shows_scores_and_the_settings_that_differ(newer):
    heading, titles, first, second = command("runs", "--state-dir", "state").splitlines()
    assert heading.endswith("32 samples; FID on fourier-5576da94f7de")
    assert titles.split()[-3:] == ["FID", "generations", "seed"]
    score = StateDir(Path("state")).runs[FINISHED].stored.result.score
    assert first.split()[-3:] == [f"{score:.4g}", "1", "0"]
    assert second.split()[-3:] == ["-", "30", "7"]


def test_a_run_is_found_by_its_id_name_or_folder(newer):
    source = runs.open_source(NodeOptions(state_dir=Path("state")))
    for wanted in FINISHED[:4].upper(), "run", "out", Path("out"), None:
        assert runs.find(source, wanted).run.id == FINISHED
    assert runs.find(source, newer.id).run == newer
    with pytest.raises(InputError, match=f"stores the run other.*{FINISHED}"):
        runs.find(source, "other")

    with Path("out/run.yaml").open("a") as description:
        description.write("training: abcdefabcdef\n")
    with pytest.raises(InputError, match="another training"):
        runs.find(source, "out")


def test_a_new_run_beside_an_interrupted_one_says_how_to_go_on_with_that(newer, caplog):
    class Idle(runs.Disk):
        def status(self):
            return {"run": None, "queue": []}

    state = StateDir(Path("state"))
    store = state.runs[FINISHED]
    store.stored = StoredRun(run=store.stored.run.with_limits(Limits(9), min_nodes=1))
    explain_admission(Idle(state), newer)
    assert f"its settings are not those of the interrupted run ({FINISHED})" in caplog.text
    assert f"`lipnode start {FINISHED}`" in caplog.text


def test_a_daemon_that_leaves_during_a_fetch_is_followed_by_its_state_directory(newer, monkeypatch):
    def closed_socket():
        raise FileNotFoundError

    daemons = iter([client.Client(closed_socket), None])
    monkeypatch.setattr(client, "find", lambda options: next(daemons))
    command("result", "--state-dir", "state", "--out", "fetched")
    assert Path("fetched/mixture.safetensors").exists()
