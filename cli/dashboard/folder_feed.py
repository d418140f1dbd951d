"""Shows a run folder."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from lipnode.api import account
from lipnode.api.run_folder import DESCRIPTION, LOG, MIXTURE, PICTURE, STATUS
from lipnode.cli.dashboard.feed import (
    Cursor,
    Moment,
    TrainingData,
    View,
    follow_file,
    gather_from,
)
from lipnode.node.config import yaml_files
from lipnode.node.errors import InputError
from lipnode.node.status import RunStatus, Status, has_ended


class FolderFeed:
    def __init__(self, folder: Path) -> None:
        if not (folder / DESCRIPTION).is_file():
            raise InputError(f"{folder} is not a run folder: it has no {DESCRIPTION}")
        self._folder = folder
        self._written_at: float | None = None
        self._noticed_at = 0.0
        self._inferred: tuple[object, Status] | None = None

    def view(self) -> View:
        status = account.read(self._folder)
        if status is None or status["run"] is None:
            return View(self._inferred_status(), is_live=False, note=f"From {self._folder}.")
        is_open = not has_ended(status["run"])
        return View(status, is_open, f"From {self._folder}.", self._silence() if is_open else 0)

    def stored_runs(self) -> list[RunStatus]:
        return []

    def account(self, run_id: str) -> RunStatus:
        run = self.view().status["run"]
        if run is None or run["id"] != run_id:
            raise InputError(f"{self._folder} no longer holds the run {run_id}")
        return run

    def new_lines(self, run: RunStatus, cursor: Cursor) -> Iterator[bytes]:
        # When a run ends its log is replaced by a merged one, in another order.
        with suppress(FileNotFoundError):
            path = self._folder / LOG
            yield from follow_file(path, cursor, path.stat().st_ino)

    def mixture_key(self, run: RunStatus) -> str | None:
        stamp = self._stamp(MIXTURE)
        return None if stamp is None else str(stamp)

    def moments(self, run: RunStatus, cell: int | None) -> Sequence[Moment]:
        key = self.mixture_key(run)
        if run["state"] != "done" or key is None:
            raise InputError(
                "a folder has only this picture until its run is done; "
                "`lipnode dashboard` with no folder draws large samples at any time"
            )
        return [Moment(None, ((key, 1),))]

    def generators(self, key: str) -> bytes:
        return (self._folder / MIXTURE).read_bytes()

    def picture(self, run: RunStatus) -> bytes:
        return (self._folder / PICTURE).read_bytes()

    def data(self, run: RunStatus) -> TrainingData:
        from lipnode.node.data.packing import packed_path

        path = packed_path(str(self._description()["data"]["sha256"]))
        if not path.is_file():
            raise InputError("the training data is not in this machine's cache")
        return TrainingData(partial(gather_from, path), niche=lambda cell: None)

    def _silence(self) -> float:
        """The seconds since the account was written. Once it is seen to change, by this
        machine's clock, which a file server's may differ from."""
        written_at = (self._folder / STATUS).stat().st_mtime
        if self._written_at is None:
            self._noticed_at = time.monotonic() - max(0, time.time() - written_at)
        elif written_at != self._written_at:
            self._noticed_at = time.monotonic()
        self._written_at = written_at
        return time.monotonic() - self._noticed_at

    def _description(self) -> dict[str, Any]:
        return yaml_files.read_settings(self._folder / DESCRIPTION)

    def _stamp(self, name: str) -> int | None:
        with suppress(FileNotFoundError):
            return (self._folder / name).stat().st_mtime_ns
        return None

    def _inferred_status(self) -> Status:
        """What the other files say, in a folder that has no account of its run."""
        stamps = (self._stamp(DESCRIPTION), self._stamp(MIXTURE))
        if self._inferred is None or self._inferred[0] != stamps:
            try:
                self._inferred = (stamps, self._infer(self._description()))
            except (KeyError, TypeError, ValueError, AttributeError) as error:
                raise InputError(
                    f"{self._folder / DESCRIPTION} does not describe a run that has started"
                ) from error
        return self._inferred[1]

    def _infer(self, described: dict[str, Any]) -> Status:
        config, is_done = described["config"], (self._folder / MIXTURE).exists()
        rows, columns = map(int, config["grid"].split("x"))
        run = RunStatus(
            id=str(described["run"]),
            name=str(config["name"]),
            request=str(described["request"]),
            training=described.get("training"),
            plan=None,
            state="done" if is_done else "interrupted",
            waiting="",
            failure="",
            failure_cause=None,
            grid=(rows, columns),
            generations=None,
            time_limit=None,
            trained_seconds=0,
            progress=float(is_done),
            seconds_left=None,
            scorer=str(described["scorer"]),
            cells=account.unheld_cells(described["niches"]),
            result=None,
            submitted_here=False,
        )
        return account.without_nodes(run)
