"""What a state directory deletes, who can read it, and what it keeps through damage."""

import hashlib
import os
import stat
import sys
import threading
import time

import pytest

from lipnode.node.errors import InputError
from lipnode.node.store import atomic, log
from lipnode.node.store.blobs import LONGEST_LEASE_SECONDS
from lipnode.node.store.formats import Checkpoint, Snapshot
from lipnode.node.store.state import StateDir
from lipnode.protocol.runs import Limits, PlanRef, Run

PLAN = PlanRef(blob="a" * 64, rows=32, columns=32, nonce="1" * 12)
RUN = Run(request="b" * 64, name="run", limits=Limits(9), plan=PLAN)


def checkpoint(blobs, cell, generation):
    def put(*what):
        return blobs.put([repr(what).encode()], durable=False)

    snapshots = [
        Snapshot(generation=each, score=1, generator=put("g", each), profile=put("p", each))
        for each in range(1, generation + 1)
    ]
    state = put("state", generation)
    return Checkpoint(
        cell=cell, generation=generation, state=state, preview=put(), snapshots=snapshots
    )


def grow_old(folder):
    for path in folder.iterdir():
        os.utime(path, (0, 0))


@pytest.mark.parametrize(
    "name", ["blobs/cell.tif", f"blobs/{hashlib.sha256().hexdigest()}", "runs/a/notes", "socket"]
)
def test_a_folder_in_which_the_user_has_lipnodes_names_is_refused(tmp_path, name):
    atomic.write(tmp_path / name, b"mine")
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(InputError, match="which lipnode did not write; name a folder of its own"):
        StateDir(tmp_path)
    assert sorted(tmp_path.rglob("*")) == before
    assert (tmp_path / name).read_bytes() == b"mine"


def test_files_that_the_user_adds_later_are_never_collected(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    state = StateDir(tmp_path)
    state.blobs.put([b"stray"])
    for name in ("cell.tif", ".hidden", "draft.part"):
        (tmp_path / "blobs" / name).write_text("mine")
    (tmp_path / "blobs/folder").mkdir()
    grow_old(tmp_path / "blobs")
    StateDir(tmp_path).collect(set(), [], 0)
    left = {path.name for path in (tmp_path / "blobs").iterdir()}
    assert left == {"cell.tif", ".hidden", "draft.part", "folder"}


@pytest.mark.parametrize("is_of_first_release", [False, True])
def test_nothing_stored_can_be_reached_by_other_users(tmp_path, is_of_first_release):
    tmp_path.chmod(0o755)
    if is_of_first_release:
        (tmp_path / "socket").write_text("/run/user/7/lipnode/0123456789ab.sock")
        for name in ("blobs", "runs", "scorers"):
            atomic.write(tmp_path / name / "earlier", b"private")
            (tmp_path / name).chmod(0o755)
    state = StateDir(tmp_path)
    state.blobs.put([b"a private table"])
    state.store(RUN).keep("request.json", b"its columns")
    readable = [path.name for path in tmp_path.iterdir() if path.stat().st_mode & 0o077]
    assert set(readable) <= {"lipnode-state.json", "socket"}
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o755


def test_a_folder_is_synced_once_it_holds_the_new_name(tmp_path, monkeypatch):
    state = StateDir(tmp_path)
    seen = set()

    def note(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            seen.update(os.listdir(descriptor))  # noqa: PTH208

    monkeypatch.setattr(os, "fsync", note)
    blob = state.blobs.put([b"a mixture"])
    state.store(RUN)
    assert {blob, RUN.id, "run.json"} <= seen


def test_checkpoints_can_be_read_while_another_thread_adds_them(tmp_path, monkeypatch):
    state = StateDir(tmp_path)
    store = state.store(RUN)
    monkeypatch.setattr(atomic, "write", lambda path, data: None)
    first = checkpoint(state.blobs, 0, 1)

    def add_all():
        for cell in range(PLAN.grid.size):
            store.training(PLAN).add(first.model_copy(update={"cell": cell}))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    writer = threading.Thread(target=add_all)
    writer.start()
    try:
        while writer.is_alive():
            assert all(each.cell == cell for cell, each in store.checkpoints().items())
    finally:
        sys.setswitchinterval(interval)
        writer.join()
    assert len(store.checkpoints()) == PLAN.grid.size


def test_a_lost_snapshot_costs_only_itself_and_a_lost_state_one_checkpoint(tmp_path):
    state = StateDir(tmp_path)
    training = state.store(RUN).training(PLAN)
    older, newer = checkpoint(state.blobs, 0, 2), checkpoint(state.blobs, 0, 3)
    training.add(older)
    training.add(newer)

    def kept():
        (stored,) = StateDir(tmp_path).runs[RUN.id].checkpoints().values()
        return [snapshot.generation for snapshot in stored.snapshots]

    state.blobs.path(newer.snapshots[0].generator).write_bytes(b"damaged")
    assert training.repair(state.blobs.is_sound) == []
    assert kept() == [2, 3]
    state.blobs.path(newer.state).unlink()
    assert [each.generation for each in training.repair(state.blobs.is_sound)] == [3]
    assert kept() == [2]


def test_two_trainings_with_one_plan_share_no_checkpoint_line_or_stage(tmp_path):
    state = StateDir(tmp_path)
    store = state.store(RUN)
    store.training(PLAN).add(checkpoint(state.blobs, 0, 1))
    log.append(store.training(PLAN).log, b'{"cell": 0, "generation": 1}\n')
    rival = RUN.planned(PLAN.model_copy(update={"nonce": "2" * 12, "progress": 5}))
    state.store(rival)
    assert store.stored.run.training == rival.training != RUN.training
    assert rival.stage != RUN.stage
    assert store.checkpoints() == {}
    assert log.read(store.training(rival.plan).log) == b""


def test_a_blob_lives_as_long_as_its_lease(tmp_path):
    state = StateDir(tmp_path)
    blobs = state.blobs
    uploaded, held, in_use, _, misdated = (blobs.put([bytes([n])]) for n in range(5))
    grow_old(blobs.folder)
    os.utime(blobs.path(misdated), (0, time.time() + 3 * LONGEST_LEASE_SECONDS))
    blobs.lease([uploaded], LONGEST_LEASE_SECONDS)
    with blobs.holding([held, uploaded]):
        state.collect({in_use}, [], 0)
    assert {path.name for path in blobs.folder.iterdir()} == {uploaded, held, in_use}
    for blob in (uploaded, held):
        blobs.remove(blob)
    assert (uploaded in blobs, held in blobs) == (True, False)
