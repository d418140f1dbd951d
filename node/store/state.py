"""A node's state directory: its blobs, and for each run a folder of documents that name them.

One thread writes, and others may read meanwhile. So the mappings here are replaced, never changed.
"""

import logging
import re
import shutil
from collections.abc import Callable, Iterable, Mapping, Set
from contextlib import suppress
from pathlib import Path

from lipnode.node.errors import DamagedError, InputError
from lipnode.node.store import atomic
from lipnode.node.store.blobs import Blobs
from lipnode.node.store.formats import Checkpoint, Checkpoints, Request, RunList, StoredRun
from lipnode.protocol.records import Result
from lipnode.protocol.runs import PlanRef, Run

logger = logging.getLogger(__name__)

REQUEST = "request.json"
# Says that the folders and files named below are lipnode's own.
_MARK = "lipnode-state.json"
_MARK_TEXT = b'{"version": 1}\n'
_FOLDERS = ("blobs", "runs", "scorers")
_FILES = ("open", "socket")


class TrainingStore:
    """The log and the checkpoints of one training of a run. They outlive a change of limits."""

    def __init__(self, run_folder: Path, plan: PlanRef, blobs: Blobs) -> None:
        self.log = run_folder / (f"log-{plan.nonce}.jsonl" if plan.nonce else "log.jsonl")
        self._folder = run_folder / f"cells-{plan.training}"
        self._blobs = blobs
        # Each cell's last two checkpoints, the newest first.
        self._histories = self._load()
        self.checkpoints: Mapping[int, Checkpoint] = {
            cell: history[0] for cell, history in self._histories.items()
        }

    def add(self, checkpoint: Checkpoint) -> None:
        """Stores what is whole of a checkpoint. The one before stays, in case this gets damaged."""
        whole = _whole_part(checkpoint, self._blobs.__contains__)
        history = self._histories.get(checkpoint.cell, ())
        if whole and (not history or whole.generation >= history[0].generation):
            older = [each for each in history if each.state != whole.state]
            self._write(whole.cell, (whole, *older[:1]))

    def discard(self, checkpoint: Checkpoint) -> None:
        history = self._histories.get(checkpoint.cell, ())
        kept = tuple(each for each in history if each.state != checkpoint.state)
        self._write(checkpoint.cell, kept)

    def repair(self, is_sound: Callable[[str], bool]) -> list[Checkpoint]:
        """Cuts unsound blobs out of each cell's newest checkpoint. Returns those beyond repair."""
        discarded = []
        for cell in self.checkpoints:
            while history := self._histories.get(cell):
                whole = _whole_part(history[0], is_sound)
                if whole:
                    if whole != history[0]:
                        self._write(cell, (whole, *history[1:]))
                    break
                discarded.append(history[0])
                self._write(cell, history[1:])
        return discarded

    def _load(self) -> dict[int, tuple[Checkpoint, ...]]:
        found: list[Checkpoint] = []
        for path in sorted(self._folder.glob("*.json")):
            try:
                found += Checkpoints.parse(path.read_bytes()).files
            except DamagedError as error:
                logger.warning("%s is %s; skipping it", path, error)
        histories: dict[int, tuple[Checkpoint, ...]] = {}
        for checkpoint in sorted(found, key=lambda each: -each.generation):
            histories[checkpoint.cell] = (*histories.get(checkpoint.cell, ()), checkpoint)
        return histories

    def _write(self, cell: int, history: tuple[Checkpoint, ...]) -> None:
        # Each has its own file, so that damage to one leaves the other. The older is written first.
        if history[1:] != self._histories.get(cell, ())[1:]:
            previous = Checkpoints(files=history[1:])
            atomic.write(self._folder / f"{cell}.previous.json", previous.encode())
        atomic.write(self._folder / f"{cell}.json", Checkpoints(files=history[:1]).encode())
        self._histories[cell] = history
        newest = dict(self.checkpoints)
        if history:
            newest[cell] = history[0]
        else:
            newest.pop(cell, None)
        self.checkpoints = newest


def _whole_part(checkpoint: Checkpoint, is_sound: Callable[[str], bool]) -> Checkpoint | None:
    """A checkpoint less the earlier snapshots that are unsound, or None if anything else is."""
    unsound = {blob for blob in checkpoint.blobs if not is_sound(blob)}
    if not unsound:
        return checkpoint
    *earlier, last = checkpoint.snapshots
    kept = [each for each in earlier if unsound.isdisjoint((each.generator, each.profile))]
    trimmed = checkpoint.model_copy(update={"snapshots": (*kept, last)})
    return trimmed if unsound.isdisjoint(trimmed.blobs) else None


class RunStore:
    """What a node keeps of one run."""

    def __init__(self, folder: Path, stored: StoredRun, blobs: Blobs) -> None:
        self.folder = folder
        self.stored = stored
        self._blobs = blobs
        self._trainings: dict[str, TrainingStore] = {}

    def save(self, run: Run, result: Result | None = None) -> None:
        """Merges in a version of the run, and stores the result of that version's stage."""
        results = self.stored.results | ({run.stage: result} if result else {})
        stored = StoredRun(run=run.merged(self.stored.run), results=results)
        atomic.write(self.folder / "run.json", stored.encode())
        self.stored = stored

    def keep(self, name: str, document: bytes) -> None:
        """Stores a copy of a blob that names other blobs, which keeps those alive."""
        atomic.write(self.folder / name, document)

    def restore(self, name: str) -> None:
        """Puts a kept copy back among the blobs. A damaged copy only becomes a stray blob."""
        with suppress(FileNotFoundError):
            self._blobs.put([(self.folder / name).read_bytes()])

    def training(self, plan: PlanRef) -> TrainingStore:
        if plan.training not in self._trainings:
            loaded = TrainingStore(self.folder, plan, self._blobs)
            self._trainings.setdefault(plan.training, loaded)
        return self._trainings[plan.training]

    def checkpoints(self) -> Mapping[int, Checkpoint]:
        """Each cell's newest, in the run's present training."""
        plan = self.stored.run.plan
        return self.training(plan).checkpoints if plan else {}


class StateDir:
    def __init__(self, root: Path) -> None:
        self.root = root
        _claim(root)
        self.blobs = Blobs(root / "blobs")
        # The most recently saved comes last.
        self.runs: Mapping[str, RunStore] = self._load()
        self._mentions: dict[Path, tuple[int, list[str]]] = {}

    def store(self, run: Run) -> RunStore:
        """Saves a run's state, and makes it the most recent."""
        folder = self.root / "runs" / run.id
        store = self.runs.get(run.id) or RunStore(folder, StoredRun(run=run), self.blobs)
        store.save(run)
        self.runs = self._runs_but(run.id) | {run.id: store}
        return store

    def listing(self) -> RunList:
        sizes = {
            run_id: sum(map(self.blobs.size, self._named_in(store.folder)))
            for run_id, store in self.runs.items()
        }
        return RunList(runs=tuple(store.stored for store in self.runs.values()), sizes=sizes)

    def remove(self, run_id: str, in_use: Set[str] = frozenset()) -> None:
        """Deletes a run, and the blobs that only it named."""
        folder = self.runs[run_id].folder
        self.runs = self._runs_but(run_id)
        blobs = self._named_in(folder)
        shutil.rmtree(folder)
        for blob in blobs - in_use - self._named_in(self.root / "runs"):
            self.blobs.remove(blob)

    def collect(self, in_use: Set[str], open_runs: Iterable[str], cap_bytes: int) -> None:
        """Renews the leases of the blobs in use, and removes the blobs that nothing needs.

        While the rest is over the cap, the datasets of runs that are not open go too, oldest first.
        """
        _keep_private(self.root)
        self.blobs.lease(in_use)
        named = self._named_in(self.root / "runs")
        needed = set(in_use)
        for run_id in open_runs:
            needed |= self._named_in(self.root / "runs" / run_id)
        excess = sum(map(self.blobs.size, named | needed)) - cap_bytes
        for store in self.runs.values():
            if excess <= 0:
                break
            with suppress(FileNotFoundError, DamagedError):
                dataset = Request.parse((store.folder / REQUEST).read_bytes()).data.blob
                if dataset in named - needed:
                    named.remove(dataset)
                    excess -= self.blobs.size(dataset)
        self.blobs.sweep(named)

    def _load(self) -> dict[str, RunStore]:
        runs = {}
        paths = self.root.glob("runs/*/run.json")
        for path in sorted(paths, key=lambda path: path.stat().st_mtime):
            try:
                stored = StoredRun.parse(path.read_bytes())
                runs[path.parent.name] = RunStore(path.parent, stored, self.blobs)
            except DamagedError as error:
                logger.warning("%s is %s; leaving it alone", path, error)
        return runs

    def _runs_but(self, run_id: str) -> dict[str, RunStore]:
        return {other: store for other, store in self.runs.items() if other != run_id}

    def _named_in(self, folder: Path) -> set[str]:
        """Every hash in a folder's documents.

        They are not parsed, so that even a damaged one, or one of a later release, keeps its blobs.
        """
        found: set[str] = set()
        for path in folder.rglob("*.json"):
            with suppress(FileNotFoundError):
                changed = path.stat().st_mtime_ns
                if self._mentions.get(path, (0,))[0] != changed:
                    hashes = re.findall("[0-9a-f]{64}", path.read_text("latin-1"))
                    self._mentions[path] = (changed, hashes)
                found.update(self._mentions[path][1])
        return found


def _claim(root: Path) -> None:
    """Marks a folder as a state directory, unless someone else's files have lipnode's names."""
    if root.exists() and not root.is_dir():
        raise InputError(f"--state-dir {root} is a file; name a folder")
    atomic.make_folder(root, 0o700)
    if (root / _MARK).exists():
        _keep_private(root)
    elif _is_of_first_release(root):
        # It must open on a disk that is full or read-only too.
        with suppress(OSError):
            _keep_private(root)
            atomic.write(root / _MARK, _MARK_TEXT)
    else:
        for name in (*_FOLDERS, *_FILES):
            if _holds_something(root / name):
                raise InputError(
                    f"--state-dir {root} already has {name!r}, which lipnode did not write; "
                    f"name a folder of its own, such as {root / 'lipnode-state'}"
                )
        atomic.write(root / _MARK, _MARK_TEXT)
        _keep_private(root)


def _holds_something(path: Path) -> bool:
    return any(path.iterdir()) if path.is_dir() else path.exists()


def _is_of_first_release(root: Path) -> bool:
    """That release left no mark, but its daemon noted its socket, and its runs have ids."""
    with suppress(OSError):
        if re.fullmatch(rb"/.*/[0-9a-f]{12}\.sock", (root / "socket").read_bytes()):
            return True
    return any(root.glob(f"runs/{'[0-9a-f]' * 12}/run.json"))


def _keep_private(root: Path) -> None:
    """Lets only the user into the folders that hold data, whatever the mode of `root`."""
    for name in _FOLDERS:
        atomic.make_folder(root / name, 0o700)
        if (root / name).stat().st_mode & 0o077:
            # Some mounts have one fixed mode. Blobs are created private as well.
            with suppress(PermissionError):
                (root / name).chmod(0o700)
