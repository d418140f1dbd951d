"""Gathers node options: what the caller gave, then `LIPNODE_*`, then the node file, then Slurm.

Every command imports this, so whatever is slow to load is imported when it is needed.
"""

import os
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple

from lipnode.node import slurm
from lipnode.node.errors import InputError
from lipnode.node.options import Address, NodeOptions, config_dir
from lipnode.protocol.grid import MAX_CELLS

_YES = ("1", "true", "t", "yes", "y", "on")
_NO = ("0", "false", "f", "no", "n", "off")


def parse_path(text: str) -> Path:
    return Path(text).expanduser()


def parse_device(text: str) -> str:
    device = text.strip().lower()
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d?))?", device):
        raise ValueError(f"{text!r} is not cpu, cuda or cuda:N")
    return device


def parse_seconds(text: str) -> float:
    from lipnode.node.config.units import parse_duration

    return parse_duration(text)


def count_parser(most: int, least: int = 1) -> Callable[[str], int]:
    """A parser of whole numbers in a range, which takes `1e3` and `1_000` too."""

    def parse(text: str) -> int:
        text = text.strip()
        if not re.fullmatch(r"\+?\d[\d_]*(\.\d+)?([eE]\+?\d{1,2})?", text) or float(text) % 1:
            raise ValueError(f"{text!r} is not a whole number")
        value = int(text) if text.isdigit() else int(float(text))
        if not least <= value <= most:
            raise ValueError(f"{text} is not from {least} to {most}")
        return value

    return parse


def _parse_size(text: str) -> int:
    from lipnode.node.config.units import parse_size

    return parse_size(text)


def _parse_name(text: str) -> str:
    if not (text.isprintable() and 0 < len(text.strip()) <= 64):
        raise ValueError("a name is 1 to 64 printable characters")
    return text.strip()


def _parse_switch(text: str) -> bool:
    word = text.strip().lower()
    if word not in (*_YES, *_NO):
        raise ValueError(f"{text!r} is not true or false")
    return word in _YES


class Option(NamedTuple):
    parse: Callable[[str], object]
    repeatable: bool = False


OPTIONS = {
    "cluster": Option(parse_path),
    "state_dir": Option(parse_path),
    "join": Option(Address.parse, repeatable=True),
    "discovery": Option(_parse_switch),
    "plugin": Option(parse_path, repeatable=True),
    "metrics": Option(Address.parse),
    "listen": Option(Address.parse),
    "advertise": Option(Address.parse, repeatable=True),
    "device": Option(parse_device, repeatable=True),
    "workers": Option(count_parser(1024)),
    "slots": Option(count_parser(MAX_CELLS, least=0)),
    "name": Option(_parse_name),
    "disk_cap": Option(_parse_size),
    "minority_wait": Option(parse_seconds),
    "hang_timeout": Option(parse_seconds),
}
# Those that a command needs to find a daemon.
REACHING = ("cluster", "state_dir", "join", "discovery")


def configured(
    *,
    node_file: Path | None = None,
    only: Collection[str] = tuple(OPTIONS),
    hosting: bool = True,
    **given: object,
) -> NodeOptions:
    """The options of this user's node. A given value is parsed like a flag's, and None is no value.

    The environment and the node file supply `only` the options named. With `hosting`, a Slurm task
    also gets the port and the peers for a daemon of its own.
    """
    values = _from_file(node_file)
    values = {name: value for name, value in values.items() if name in only}
    for name in only:
        variable = f"LIPNODE_{name.upper()}"
        if os.environ.get(variable) and given.get(name) in (None, ()):
            values[name] = _parsed(name, os.environ[variable], variable)
    for name, value in given.items():
        if name not in OPTIONS:
            raise InputError(f"{name} is not a node option; they are {', '.join(OPTIONS)}")
        if value not in (None, ()):
            values[name] = _parsed(name, value, name)
    return NodeOptions(**slurm.with_allocation(values, os.environ, hosting))


def _from_file(chosen: Path | None) -> dict[str, Any]:
    named = os.environ.get("LIPNODE_NODE_FILE")
    if chosen is None and named:
        chosen = parse_path(named)
    path = chosen or config_dir() / "node.yaml"
    if chosen is None and not path.exists():
        return {}
    from lipnode.node.config.yaml_files import read_settings

    values: dict[str, Any] = {}
    for written, value in read_settings(path).items():
        name = written.replace("-", "_")
        if name not in OPTIONS or name in values:
            known = ", ".join(OPTIONS)
            raise InputError(
                f"{path}: the key {written} is unknown or repeated; the keys are {known}"
            )
        if value is not None:
            values[name] = _parsed(name, value, f"{path}: {written}", path.parent)
    return values


def _parsed(name: str, value: object, source: str, folder: Path = Path()) -> object:
    """One option's value. `source` names it in an error, and paths are relative to `folder`."""
    option = OPTIONS[name]

    def one(item: object) -> object:
        try:
            parsed = option.parse(str(item))
        except ValueError as error:
            raise InputError(f"{source}: {error}") from error
        return folder / parsed if isinstance(parsed, Path) else parsed

    if not option.repeatable or isinstance(value, Address | Path):
        return (one(value),) if option.repeatable else one(value)
    if isinstance(value, list | tuple):
        return tuple(map(one, value))
    if option.parse is parse_path:
        return tuple(map(one, str(value).split(os.pathsep)))
    return tuple(map(one, str(value).replace(",", " ").split()))
