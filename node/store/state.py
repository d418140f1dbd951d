"""A node's state directory: its blobs, and a folder of small documents for each run that refer to them."""

import logging
import re
import shutil
from collections.abc import Set
from contextlib import suppress
from pathlib import Path

from lipnode.node.errors import DamagedError
from lipnode.node.store import atomic
from lipnode.node.store.blobs import Blobs
from lipnode.node.store.formats import Checkpoint, Checkpoints, Request, RunList, StoredRun
from lipnode.protocol.records import Result
from lipnode.protocol.runs import Run

logger = logging.getLogger(__name__)


class RunStore:
    """What a node keeps of one run. Checkpoints are kept by resolution, and so outlive a change of limits."""

    def __init__(self, folder: Path, stored: StoredRun) -> None:
        self.folder = folder
        self.stored = stored
        self.log = folder / "log.jsonl"
        self._cells: dict[Path, dict[int, tuple[Checkpoint, ...]]] = {}

    def save(self, run: Run, result: tuple[str, Result] | None = None) -> None:
        stored = StoredRun(
            run=run.merged(self.stored.run),
            results=self.stored.results | dict([result] if result else []),
        )
        atomic.write(self.folder / "run.json", stored.encode())
        self.stored = stored

    def keep(self, name: str, document: bytes) -> None:
        """Store a copy of a blob that names other blobs, which keeps those from being collected."""
        atomic.write(self.folder / name, document)

    def checkpoints(self) -> dict[int, Checkpoint]:
        return {cell: history[0] for cell, history in self._histories().items() if history}

    def add_checkpoint(self, files: Checkpoint) -> None:
        """Keeps the one before as well, in case this one is damaged."""
        history = self._histories().get(files.cell, ())
        if not history or files.generation >= history[0].generation:
            self._write(
                files.cell, (files, *(old for old in history if old.state != files.state))[:2]
            )

    def discard_checkpoint(self, files: Checkpoint) -> None:
        self._write(
            files.cell, tuple(old for old in self._histories().get(files.cell, ()) if old != files)
        )

    def _cells_folder(self) -> Path:
        resolution = self.stored.run.resolution
        return self.folder / f"cells-{resolution.blob[:12] if resolution else ''}"

    def _histories(self) -> dict[int, tuple[Checkpoint, ...]]:
        folder = self._cells_folder()
        if folder not in self._cells:
            found: list[Checkpoint] = []
            for path in sorted(folder.glob("*.json")):
                try:
                    found += Checkpoints.parse(path.read_bytes()).files
                except DamagedError as error:
                    logger.warning("%s is %s; skipping it", path, error)
            histories: dict[int, tuple[Checkpoint, ...]] = {}
            for files in sorted(found, key=lambda files: -files.generation):
                histories[files.cell] = (*histories.get(files.cell, ()), files)
            self._cells[folder] = histories
        return self._cells[folder]

    def _write(self, cell: int, history: tuple[Checkpoint, ...]) -> None:
        # Each has its own file, so that damage to one leaves the other. The older is written first.
        for name, files in (f"{cell}.previous.json", history[1:]), (f"{cell}.json", history[:1]):
            atomic.write(self._cells_folder() / name, Checkpoints(files=files).encode())
        self._histories()[cell] = history


class StateDir:
    def __init__(self, root: Path) -> None:
        root.mkdir(parents=True, exist_ok=True, mode=0o700)
        self.root = root
        self.blobs = Blobs(root / "blobs")
        self.runs: dict[str, RunStore] = {}
        self._mentions: dict[Path, tuple[int, list[str]]] = {}
        for path in sorted(root.glob("runs/*/run.json"), key=lambda path: path.stat().st_mtime):
            try:
                self.runs[path.parent.name] = RunStore(
                    path.parent, StoredRun.parse(path.read_bytes())
                )
            except DamagedError as error:
                logger.warning("%s is %s; leaving it alone", path, error)

    def store(self, run: Run) -> RunStore:
        """Save a run's state, and make it the most recent."""
        store = self.runs.get(run.id) or RunStore(self.root / "runs" / run.id, StoredRun(run=run))
        store.save(run)
        self.runs = {run_id: other for run_id, other in self.runs.items() if run_id != run.id} | {
            run.id: store
        }
        return store

    def listing(self) -> RunList:
        sizes = {
            run_id: sum(map(self.size, self.mentioned(store.folder)))
            for run_id, store in self.runs.items()
        }
        return RunList(runs=tuple(store.stored for store in self.runs.values()), sizes=sizes)

    def remove(self, run_id: str, in_use: Set[str] = frozenset()) -> None:
        folder = self.runs.pop(run_id).folder
        blobs = self.mentioned(folder)
        shutil.rmtree(folder)
        for blob in blobs - in_use - self.mentioned(self.root / "runs"):
            self.blobs.path(blob).unlink(missing_ok=True)

    def mentioned(self, folder: Path) -> set[str]:
        """Every hash in a folder's documents. They are not parsed, so even a damaged or newer one keeps its blobs."""
        found: set[str] = set()
        for path in folder.rglob("*.json"):
            with suppress(FileNotFoundError):
                changed = path.stat().st_mtime_ns
                if self._mentions.get(path, (0,))[0] != changed:
                    self._mentions[path] = (
                        changed,
                        re.findall("[0-9a-f]{64}", path.read_text("latin-1")),
                    )
                found.update(self._mentions[path][1])
        return found

    def collect(
        self, in_use: set[str], open_runs: list[str], cap_bytes: int, grace_seconds: float
    ) -> None:
        """Remove blobs that no run needs, and then the oldest datasets not in use while the rest is over the cap."""
        keep = self.mentioned(self.root / "runs") | in_use
        in_use = in_use.union(
            *(self.mentioned(self.root / "runs" / run_id) for run_id in open_runs)
        )
        excess = sum(self.size(blob) for blob in keep) - cap_bytes
        for store in list(self.runs.values()):
            if excess <= 0:
                break
            with suppress(FileNotFoundError, DamagedError):
                dataset = Request.parse((store.folder / "request.json").read_bytes()).data.blob
                if dataset in keep - in_use:
                    keep.remove(dataset)
                    excess -= self.size(dataset)
        self.blobs.sweep(keep, grace_seconds)

    def size(self, blob: str) -> int:
        try:
            return self.blobs.path(blob).stat().st_size
        except FileNotFoundError:
            return 0
