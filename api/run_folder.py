"""The run folder. Several nodes may write the same one: they append whole lines, and replace whole files."""

import io
import platform
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from ruamel.yaml import YAML

from lipnode import __version__
from lipnode.api import tensorboard
from lipnode.node.config import yaml_files
from lipnode.node.errors import InputError
from lipnode.node.store import atomic, log
from lipnode.node.store.formats import Plan
from lipnode.protocol.runs import Limits

DESCRIPTION = "run.yaml"
PICTURE = "samples.png"
LOG = "log.jsonl"
MIXTURE = "mixture.safetensors"
GENERATORS = "generators"
TENSORBOARD = "tensorboard"
_ENTRIES = (PICTURE, LOG, MIXTURE, GENERATORS, TENSORBOARD, DESCRIPTION)


class RunFolder:
    def __init__(self, path: Path, run_id: str, request: str) -> None:
        self.path, self._run_id, self._request = path, run_id, request
        self._logged = set(log.index(log.read(path / LOG)))
        self._described = _owner(path) or {}
        if not (path / DESCRIPTION).exists():
            self._write_description({})

    @classmethod
    def claim(cls, out: Path | None, name: str, run_id: str, request: str) -> Self:
        """Never takes another run's files. By default the run goes beside them; another attempt's are set aside."""
        path = out or Path("runs", name)
        if path.exists() and not path.is_dir():
            raise InputError(f"--out {path} is a file; name a folder")
        owner = _owner(path)
        if owner is not None and owner.get("run") != run_id:
            if out is None:
                return cls.claim(path.with_name(f"{name}-{run_id}"), name, run_id, request)
            if owner.get("request") != request:
                raise InputError(
                    f"{path} holds the files of another run, whose settings or data differ; choose another --out"
                )
            (earlier := path / f"earlier-{Path(str(owner['run'])).name}").mkdir(exist_ok=True)
            for entry in _ENTRIES:
                with suppress(FileNotFoundError):
                    (path / entry).replace(earlier / entry)
        return cls(path, run_id, request)

    def release_if_unused(self) -> None:
        """A run that left nothing must not keep a corrected command from using the folder."""
        with suppress(OSError):
            if [entry.name for entry in self.path.iterdir()] == [DESCRIPTION]:
                (self.path / DESCRIPTION).unlink()
                self.path.rmdir()

    def describe(self, plan: Plan, limits: Limits, hardware: dict[str, str]) -> None:
        config = plan.config.model_copy(
            update={"generations": limits.generations, "time_limit": limits.seconds}
        )
        data = plan.data
        description = {
            "config": config.model_dump(mode="json"),
            "data": {"sha256": data.blob, "samples": data.count, "shape": list(data.space.shape)},
            "scorer": plan.scorer_name,
            "niches": list(plan.cell_niches),
            "versions": {
                "lipnode": __version__,
                "torch": version("torch"),
                "python": platform.python_version(),
            },
            "hardware": self._described.get("hardware", {}) | hardware,
        }
        if description != self._described or not (self.path / DESCRIPTION).exists():
            self._write_description(description)

    def append(self, text: bytes) -> None:
        new = {key: line for key, line in log.index(text).items() if key not in self._logged}
        if new:
            log.append(self.path / LOG, b"".join(new.values()))
            self._logged.update(new)
            tensorboard.append(self.path / TENSORBOARD, new.values())

    def merge_log(self, text: bytes) -> None:
        self._logged = set(log.index(log.read(self.path / LOG)))
        self.append(text)
        self.write(LOG, log.merge([log.read(self.path / LOG), text]))

    def write(self, name: str, data: bytes) -> None:
        atomic.write(self.path / name, data)

    def _write_description(self, description: dict[str, Any]) -> None:
        yaml, text = YAML(), io.BytesIO()
        yaml.default_flow_style, yaml.width = None, 120
        yaml.dump({"version": 1, "run": self._run_id, "request": self._request} | description, text)
        self.write(DESCRIPTION, text.getvalue())
        self._described = description


def _owner(path: Path) -> dict[str, Any] | None:
    """What a folder says of its run: None if it has no run's files, and nothing if it does not say."""
    if not any((path / name).exists() for name in _ENTRIES):
        return None
    try:
        return yaml_files.read_settings(path / DESCRIPTION)
    except (InputError, FileNotFoundError):
        return {}
