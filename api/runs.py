"""Finds stored runs: through a daemon, or in the state directory of one that has stopped."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

from lipnode.api import client as clients
from lipnode.api import run_folder
from lipnode.api.client import Client, DaemonGoneError
from lipnode.api.run_folder import Owner
from lipnode.node.errors import InputError
from lipnode.node.options import NodeOptions
from lipnode.node.status import RunStatus, has_ended
from lipnode.node.store.formats import Checkpoint, RunList, StoredRun
from lipnode.node.store.state import StateDir
from lipnode.protocol.runs import Run

T = TypeVar("T")

_MOST_LISTED = 10


class Source(Protocol):
    """Where stored runs are read from. A `Client` is one."""

    def runs(self) -> list[StoredRun]: ...
    def listing(self) -> RunList: ...
    def checkpoints(self, run_id: str) -> list[Checkpoint]: ...
    def blob(self, blob: str) -> bytes: ...


class Disk(NamedTuple):
    """What a daemon that is no longer running left behind."""

    state: StateDir

    def runs(self) -> list[StoredRun]:
        return [store.stored for store in self.state.runs.values()]

    def listing(self) -> RunList:
        return self.state.listing()

    def checkpoints(self, run_id: str) -> list[Checkpoint]:
        return list(self.state.runs[run_id].checkpoints().values())

    def blob(self, blob: str) -> bytes:
        return self.state.blobs.read(blob)


def open_source(options: NodeOptions) -> Source:
    """Any daemon of the cluster, or else this machine's state directory."""
    if client := clients.find(options):
        return client
    if options.join or not (options.state_dir / "runs").is_dir():
        raise clients.unreachable(options)
    return Disk(StateDir(options.state_dir))


def reading(options: NodeOptions, read: Callable[[Source], T]) -> T:
    """Calls `read` on a source, and on another if that one goes, as it may when its run ends."""
    try:
        return read(open_source(options))
    except DaemonGoneError:
        return read(open_source(options))


def open_own(options: NodeOptions) -> Source:
    """The node that `options` name, and never a peer that discovery happens to find."""
    client = clients.connect(options) if options.join else clients.local(options)
    return client or Disk(StateDir(options.state_dir))


def is_folder_or_id(text: str) -> bool:
    """Whether a word can only mean a stored run: a run folder, or an id that names no file."""
    path = Path(text).expanduser()
    if path.exists():
        return path.is_dir() and run_folder.owner_of(path) is not None
    return re.fullmatch(r"[0-9a-fA-F]{4,12}", text) is not None


def find(source: Source, wanted: str | Path | None) -> StoredRun:
    """The run that a folder, the start of an id, or a name stands for.

    Of several with one name, or with nothing wanted, it is the latest that has a mixture.
    """
    stored = {each.run.id: each for each in source.runs()}
    names = {run_id: each.run.name for run_id, each in stored.items()}
    matches = [stored[run_id] for run_id in _matching(wanted, names)]
    if not matches:
        what = "a run" if wanted is None else f"the run {wanted}"
        raise InputError(
            f"no reachable node stores {what}; name the node with --state-dir or --join. "
            f"Stored runs: {_listed(names)}"
        )
    finished = [each for each in matches if each.results]
    found = (finished or matches)[-1]
    owner = run_folder.owner_of(Path(wanted).expanduser()) if wanted else None
    if owner and owner.run == found.run.id and owner != owner_for(found.run):
        raise InputError(
            f"the reachable nodes store another training of {found.run.name} than the one in "
            f"{wanted}; name the node that trained it with --state-dir or --join"
        )
    return found


def owner_for(run: Run) -> Owner | None:
    """What the folder of a run's training says of it. None if it has no plan yet."""
    if run.plan is None:
        return None
    return Owner.of(run.id, run.request, run.plan.training, run.plan.blob)


def find_open(client: Client, wanted: str | None) -> RunStatus:
    """The one open run that `wanted` stands for. By default it is the one that is training."""
    status = client.status()
    runs = {
        run["id"]: run for run in (status["run"], *status["queue"]) if run and not has_ended(run)
    }
    names = {run_id: run["name"] for run_id, run in runs.items()}
    matches = _matching(wanted, names)
    if not matches or (wanted is not None and len(matches) > 1):
        raise InputError(f"name one open run; open runs: {_listed(names)}")
    return runs[matches[0]]


def remove(options: NodeOptions, wanted: str) -> StoredRun:
    """Deletes a run from one node. Only its id will do, since a name may stand for several."""
    source = open_own(options)
    stored = {each.run.id: each for each in source.listing().runs}
    matches = _by_id(wanted, list(stored))
    if not matches:
        names = {run_id: each.run.name for run_id, each in stored.items()}
        raise InputError(f"this node stores no run of the id {wanted}; it has {_listed(names)}")
    if isinstance(source, Client):
        source.remove(matches[0])
    else:
        with options.locked():
            StateDir(options.state_dir).remove(matches[0])
    return stored[matches[0]]


def _matching(wanted: str | Path | None, names: Mapping[str, str]) -> list[str]:
    """The ids that `wanted` stands for, of runs whose names are given by id."""
    if wanted is None:
        return list(names)
    if isinstance(wanted, str):
        by_name = [run_id for run_id, name in names.items() if name == wanted]
        if matches := _by_id(wanted, list(names)) or by_name:
            return matches
    owner = run_folder.owner_of(Path(wanted).expanduser())
    return [owner.run] if owner and owner.run in names else []


def _by_id(start: str, ids: Sequence[str]) -> list[str]:
    if not start:
        raise InputError("the run's id is empty")
    matches = [run_id for run_id in ids if run_id.startswith(start.lower())]
    if len(matches) > 1:
        raise InputError(f"{start} could be {' or '.join(matches)}; give more of the id")
    return matches


def _listed(names: Mapping[str, str]) -> str:
    latest = list(names.items())[-_MOST_LISTED:]
    return ", ".join(f"{run_id} ({name})" for run_id, name in latest) or "none"
