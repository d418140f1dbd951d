"""The run folder, which holds the files of one training and no other.

Several nodes may write the same folder: they append whole lines, and replace whole files.
"""

import functools
import hashlib
import io
import itertools
import logging
import os
import platform
from collections.abc import Collection
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple, Self

from ruamel.yaml import YAML

from lipnode import __version__
from lipnode.api import tensorboard
from lipnode.node.config import yaml_files
from lipnode.node.errors import InputError
from lipnode.node.store import atomic, log
from lipnode.node.store.formats import Plan
from lipnode.protocol.runs import Limits

logger = logging.getLogger(__name__)

DEFAULT_PARENT = Path("runs")
DESCRIPTION = "run.yaml"
PICTURE = "samples.png"
LOG = "log.jsonl"
STATUS = "status.json"
MIXTURE = "mixture.safetensors"
# The best mixture of a run that had not ended when it was fetched.
SO_FAR = "so-far.safetensors"
GENERATORS = "generators"
TENSORBOARD = "tensorboard"
# The description is last, so that a folder that is half set aside still says whose it is.
_ENTRIES = (PICTURE, LOG, STATUS, MIXTURE, SO_FAR, GENERATORS, TENSORBOARD, DESCRIPTION)


class Owner(NamedTuple):
    """The training that a folder belongs to."""

    run: str
    request: str
    # Tells apart trainings of one run that never met. Those of 0.1.0 have none.
    training: str | None

    @classmethod
    def of(cls, run_id: str, request: str, training: str, plan: str) -> Self:
        """A training without an identity of its own goes by the start of its plan's hash."""
        return cls(run_id, request, None if plan.startswith(training) else training)


def owner_of(path: Path) -> Owner | None:
    """What a folder says of its training, or None if it is no run folder."""
    described = _read_description(path)
    if not {"run", "request"} <= described.keys():
        return None
    training = described.get("training")
    return Owner(str(described["run"]), str(described["request"]), training and str(training))


def check(out: Path | None, request: str) -> None:
    """Refuses, before a run is submitted, a folder that is another run's or cannot be written."""
    path = out or DEFAULT_PARENT
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file; name a folder with --out")
    if out and not _is_free(out):
        found = owner_of(out)
        if found is None or found.request != request:
            raise InputError(
                f"{out} holds the files of another run, whose settings or data differ; "
                "choose another --out"
            )
    nearest = next(each for each in (path, *path.absolute().parents) if each.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise InputError(f"no run folder can be made in {nearest}; name another with --out")


def claim(out: Path | None, name: str, owner: Owner, again: bool = False) -> "RunFolder":
    """The folder for a training: `out` or runs/NAME, unless that holds another one's files.

    The training then goes in NAME-ID, within `out` or runs/. But in `out` it sets aside the files
    of an earlier attempt at the same run, and those of a training that left no mixture.
    """
    found = owner_of(out) if out else None
    if out and found and found.request == owner.request:
        has_folder = owner in map(owner_of, _candidates(out, name, owner))
        is_superseded = again or found.run != owner.run or not (out / MIXTURE).exists()
        if is_superseded and not has_folder:
            _set_aside(out, found)
    return RunFolder(out, name, owner)


class RunFolder:
    """Writes one training's files, in the first folder that is its own or free."""

    def __init__(self, out: Path | None, name: str, owner: Owner) -> None:
        self._out, self._name, self.owner = out, name, owner
        # When the description had last been modified, as of the last look at its owner.
        self._checked: int | None = -1
        self._settle()

    def keep_apart(self) -> bool:
        """Moves to another folder if another training has taken this one. Says if it has moved."""
        stamp = _modified(self.path / DESCRIPTION)
        if stamp == self._checked:
            return False
        self._checked = stamp
        if owner_of(self.path) == self.owner:
            return False
        self._settle()
        return True

    def release_if_unused(self) -> None:
        """Removes a folder in which nothing was trained, so that a corrected command can use it."""
        with suppress(OSError):
            entries = list(self.path.iterdir())
            if {entry.name for entry in entries} <= {DESCRIPTION, STATUS}:
                for entry in entries:
                    entry.unlink()
                self.path.rmdir()

    def describe(self, plan: Plan, limits: Limits, hardware: dict[str, str]) -> None:
        """Writes run.yaml, if it has changed."""
        config = plan.config.model_copy(
            update={"generations": limits.generations, "time_limit": limits.seconds}
        )
        data = plan.data
        description = {
            "config": config.model_dump(mode="json"),
            "data": {"sha256": data.blob, "samples": data.count, "shape": list(data.space.shape)},
            "scorer": plan.scorer_name,
            "niches": list(plan.cell_niches),
            "versions": _versions(),
            "hardware": self._described.get("hardware", {}) | hardware,
        }
        if description != self._described:
            self._write_description(description)

    def append(self, text: bytes) -> None:
        """Adds the lines of a log that the folder does not have yet."""
        new = {key: line for key, line in log.index(text).items() if key not in self._logged}
        if new:
            log.append(self.path / LOG, b"".join(new.values()))
            self._logged.update(new)
            tensorboard.append(self.path / TENSORBOARD, new.values())

    def merge_log(self, text: bytes) -> None:
        """Adds a log's lines, and puts the whole in order."""
        self._logged = set(log.index(log.read(self.path / LOG)))
        self.append(text)
        self.write(LOG, log.merge([log.read(self.path / LOG), text]))

    def write_mixture(self, mixture: bytes, replaceable: Collection[str]) -> Path:
        """Writes the result. One that is there already is kept, unless its hash is replaceable."""
        with suppress(FileNotFoundError):
            present = (self.path / MIXTURE).read_bytes()
            digest = hashlib.sha256(present).hexdigest()
            if present != mixture and digest not in replaceable:
                kept = f"earlier-{digest[:12]}.safetensors"
                self.write(kept, present)
                logger.warning("%s held another mixture, which is now %s", self.path, kept)
        self.write(MIXTURE, mixture)
        return self.path / MIXTURE

    def write(self, name: str, data: bytes) -> None:
        atomic.write(self.path / name, data)

    def _settle(self) -> None:
        candidates = _candidates(self._out, self._name, self.owner)
        own = [path for path in candidates if owner_of(path) == self.owner]
        usable = own or [path for path in candidates if _is_free(path)]
        if not usable:
            raise InputError(f"{candidates[-1]} holds other files; choose another --out")
        self.path = usable[0]
        if self.path != candidates[0]:
            logger.info("%s holds another training; this one is in %s", candidates[0], self.path)
        self._logged = set(log.index(log.read(self.path / LOG)))
        self._described = _read_description(self.path)
        self._checked = -1
        if not own:
            self._write_description({})

    def _write_description(self, description: dict[str, Any]) -> None:
        identity = {key: value for key, value in self.owner._asdict().items() if value}
        yaml, text = YAML(), io.BytesIO()
        yaml.default_flow_style = None
        yaml.width = 120
        yaml.dump({"version": 1} | identity | description, text)
        self.write(DESCRIPTION, text.getvalue())
        self._described = description


def _candidates(out: Path | None, name: str, owner: Owner) -> list[Path]:
    """The folders that a training may have, the first choice first."""
    parent = out or DEFAULT_PARENT
    return [
        out or parent / name,
        parent / f"{name}-{owner.run}",
        parent / f"{name}-{owner.run}-{owner.training or 0}",
    ]


def _is_free(path: Path) -> bool:
    return not path.is_file() and not any((path / name).exists() for name in _ENTRIES)


def _set_aside(path: Path, owner: Owner) -> None:
    stem = f"earlier-{Path(owner.run).name}"
    for number in itertools.count(1):
        earlier = path / (stem if number == 1 else f"{stem}-{number}")
        if not earlier.exists():
            break
    earlier.mkdir(exist_ok=True)
    for entry in _ENTRIES:
        with suppress(FileNotFoundError):
            (path / entry).replace(earlier / entry)
    logger.info("the files of an earlier attempt are now in %s", earlier)


def _read_description(path: Path) -> dict[str, Any]:
    try:
        return yaml_files.read_settings(path / DESCRIPTION)
    except (InputError, FileNotFoundError, NotADirectoryError):
        return {}


def _modified(path: Path) -> int | None:
    try:
        return path.stat().st_mtime_ns
    except FileNotFoundError:
        return None


@functools.cache
def _versions() -> dict[str, str]:
    return {"lipnode": __version__, "torch": version("torch"), "python": platform.python_version()}
