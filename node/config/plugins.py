"""Users' own networks, losses and datasets.

A plugin is a module with any of the dicts NETWORKS, LOSSES and DATASETS. It is installed under the
entry point group `lipnode.plugins`, or named with `--plugin` on each node. Runs carry only its
names and a hash of its source.
"""

import functools
import hashlib
import importlib.util
import sys
import traceback
from collections.abc import Iterable, Mapping
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from lipnode.node.config.schema import DATASET_NAMES, LOSS_NAMES, NETWORK_NAMES, RunConfig
from lipnode.node.errors import InputError

GROUP = "lipnode.plugins"
_TABLES = {"network.kind": "NETWORKS", "training.loss": "LOSSES", "dataset": "DATASETS"}
_BUILT_IN = {
    "network.kind": NETWORK_NAMES,
    "training.loss": LOSS_NAMES,
    "dataset": (*DATASET_NAMES, "torchvision:NAME"),
}

_files: dict[Path, None] = {}


class Part(NamedTuple):
    value: Any
    code: str


def use(files: Iterable[Path]) -> None:
    for path in files:
        if not path.is_file():
            raise InputError(f"the plugin {path} is not a file")
        _files[path.resolve()] = None


def find(key: str, name: str) -> Part:
    """The part that a setting names. Nothing is imported until a name is not built in."""
    modules = [*map(_from_file, _files), *_installed()]
    tables = [(getattr(module, _TABLES[key], {}), module) for module in modules]
    for table, module in tables:
        if name in table:
            return Part(
                table[name],
                hashlib.sha256(
                    Path(str(module.__file__)).read_bytes().replace(b"\r\n", b"\n")
                ).hexdigest(),
            )
    known = ", ".join([*_BUILT_IN[key], *(each for table, _ in tables for each in table)])
    raise InputError(
        f"{key} cannot be {name!r} on this machine; install its plugin or pass --plugin, "
        f"or use one of {known}"
    )


def code_of(config: RunConfig) -> dict[str, str]:
    """The hash of each plugin that training needs. A dataset's is not among them: its samples
    travel instead."""
    named = [
        ("network.kind", config.network.kind),
        *(("training.loss", loss) for loss in config.training.loss),
    ]
    return {
        f"{key}={name}": find(key, name).code for key, name in named if name not in _BUILT_IN[key]
    }


def check(config: RunConfig, expected: Mapping[str, str]) -> None:
    for part, code in code_of(config).items():
        if expected.get(part) != code:
            raise InputError(
                f"the plugin for {part} has different code on this machine; "
                "install the same everywhere"
            )


@functools.cache
def _from_file(path: Path) -> ModuleType:
    name = f"lipnode_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise InputError(f"the plugin {path} must be a .py file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        lines = [
            frame.lineno
            for frame in traceback.extract_tb(error.__traceback__)
            if frame.filename == str(path)
        ]
        raise InputError(
            f"the plugin {path} fails{f' at line {lines[-1]}' if lines else ''}: {error!r}"
        ) from error
    return module


@functools.cache
def _installed() -> list[ModuleType]:
    return [entry.load() for entry in entry_points(group=GROUP)]
