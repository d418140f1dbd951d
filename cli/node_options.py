"""Node options, from flags, then `LIPNODE_*` variables, then the node file."""

import dataclasses
import functools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from lipnode.node import slurm
from lipnode.node.errors import InputError
from lipnode.node.options import DEFAULT_PORT, Address, NodeOptions, config_dir

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


class Parsed(click.ParamType[object]):
    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name, self._parse = name, parse

    def convert(
        self, value: object, param: click.Parameter | None, ctx: click.Context | None
    ) -> object:
        try:
            return self._parse(str(value))
        except ValueError as error:
            self.fail(str(error), param, ctx)

    def split_envvar_value(self, rv: str) -> list[str]:
        return rv.split(os.pathsep) if self is PATH else rv.replace(",", " ").split()

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list["CompletionItem"]:
        return click.Path().shell_complete(ctx, param, incomplete) if self is PATH else []


def _device(text: str) -> str:
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d?))?", device := text.strip().lower()):
        raise ValueError(f"{text!r} is not cpu, cuda or cuda:N")
    return device


def _name(text: str) -> str:
    if not (text.isprintable() and 0 < len(text.strip()) <= 64):
        raise ValueError("a name is 1 to 64 printable characters")
    return text.strip()


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([kmgt])(?:i?b)?", text.strip().lower())
    if not match:
        raise ValueError("write a size such as 500M or 20G")
    return int(float(match[1]) * 1024 ** (1 + "kmgt".index(match[2])))


def _seconds(text: str) -> float:
    from lipnode.node.config.units import parse_duration

    return parse_duration(text)


def count(most: int, least: int = 1) -> Parsed:
    def parse(text: str) -> int:
        if (
            not re.fullmatch(r"\+?\d[\d_]*(\.\d+)?([eE]\+?\d{1,2})?", text.strip())
            or float(text) % 1
        ):
            raise ValueError(f"{text!r} is not a whole number")
        if (
            not least
            <= (value := int(text) if text.strip().isdigit() else int(float(text)))
            <= most
        ):
            raise ValueError(f"{text} is not from {least} to {most}")
        return value

    return Parsed("N", parse)


PATH = Parsed("PATH", lambda text: Path(text).expanduser())
ADDRESS = Parsed("HOST:PORT", Address.parse)
DEVICE = Parsed("D", _device)
SECONDS = Parsed("TIME", _seconds)


def _option(name: str, kind: Parsed, text: str, multiple: bool = False) -> click.Option:
    return click.Option(
        [f"--{name}"],
        type=kind,
        multiple=multiple,
        help=text,
        envvar=f"LIPNODE_{name}".upper().replace("-", "_"),
    )


_REACHING = [
    _option("cluster", PATH, "The cluster key. [default: cluster.pem in lipnode's config folder]"),
    _option("state-dir", PATH, "Where a node keeps its data; also picks the local daemon."),
    _option("join", ADDRESS, "A peer to contact. Repeatable.", multiple=True),
    click.Option(
        ["--discovery/--no-discovery"],
        default=None,
        envvar="LIPNODE_DISCOVERY",
        help="Find peers by zeroconf. [default: on]",
    ),
]
_PLUGIN = _option(
    "plugin", PATH, "A Python file of networks, losses or datasets. Repeatable.", multiple=True
)
_HOSTING = [
    _PLUGIN,
    _option("metrics", ADDRESS, "Serve Prometheus metrics here, without TLS."),
    _option("listen", ADDRESS, f"[default: every interface, on port {DEFAULT_PORT} or a free one]"),
    _option(
        "advertise",
        ADDRESS,
        "An address that peers should use, as behind NAT. Repeatable.",
        multiple=True,
    ),
    _option(
        "device",
        DEVICE,
        "cpu, cuda or cuda:N. Repeatable. [default: every GPU, or else the CPU]",
        multiple=True,
    ),
    _option(
        "workers", count(1024), "The most worker processes. [default: one for each GPU or core]"
    ),
    _option(
        "slots", count(4096, least=0), "The most cells on this node. [default: what memory allows]"
    ),
    _option("name", Parsed("NAME", _name), "This node's name in logs. [default: the host's]"),
    _option(
        "disk-cap",
        Parsed("SIZE", _size),
        "Above this, datasets of ended runs are removed. [default: 20G]",
    ),
    _option(
        "minority-wait",
        SECONDS,
        "The extra wait before a node that lost most peers takes over. [default: 30s]",
    ),
    _option(
        "hang-timeout", SECONDS, "The silence after which a worker is restarted. [default: 2m]"
    ),
]


def _read_node_file(
    context: click.Context, parameter: click.Parameter, chosen: Path | None
) -> None:
    path = chosen or config_dir() / "node.yaml"
    if not chosen and not path.exists():
        return
    from lipnode.node.config.yaml_files import read_settings

    options, context.default_map = {option.name: option for option in (*_REACHING, *_HOSTING)}, {}
    for written, value in read_settings(path).items():
        key = written.replace("-", "_")
        if key not in options or key in context.default_map:
            known = ", ".join(map(str, options))
            raise InputError(
                f"{path}: the key {written} is unknown or repeated; the keys are {known}"
            )
        if value is None:
            continue
        option = options[key]
        if option.multiple and not isinstance(value, list):
            value = option.type.split_envvar_value(str(value))
        if option.type is PATH:
            paths = [
                path.parent / Path(str(each)).expanduser()
                for each in (value if option.multiple else [value])
            ]
            value = paths if option.multiple else paths[0]
        try:
            option.type_cast_value(context, value if option.multiple else str(value))
        except click.BadParameter as error:
            raise InputError(f"{path}: {written}: {error.message}") from error
        context.default_map[key] = value


_NODE_FILE = click.Option(
    ["--node-file"],
    type=PATH,
    envvar="LIPNODE_NODE_FILE",
    is_eager=True,
    expose_value=False,
    callback=_read_node_file,
    help="A YAML file of node options. [default: node.yaml in lipnode's config folder]",
)


def _with(options: list[click.Option]) -> Callable[[click.Command], click.Command]:
    def decorate(command: click.Command) -> click.Command:
        callback = command.callback
        assert callback

        @functools.wraps(callback)
        def invoke(**values: Any) -> None:
            given = {
                field.name: values.pop(field.name, None)
                for field in dataclasses.fields(NodeOptions)
            }
            if given["plugin"]:
                from lipnode.node.config import plugins

                plugins.use(given["plugin"])
            given = {key: value for key, value in given.items() if value not in (None, ())}
            given = slurm.with_allocation(given, os.environ, hosting=command.name == "start")
            callback(options=NodeOptions(**given), **values)

        command.callback = invoke
        command.params += [*options, _NODE_FILE]
        return command

    return decorate


reaching = _with(_REACHING)
using = _with([*_REACHING, _PLUGIN])
hosting = _with([*_REACHING, *_HOSTING])
