"""The flags for node options, and the types that commands' other options share."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from lipnode.node import option_sources
from lipnode.node.option_sources import OPTIONS, REACHING
from lipnode.node.options import DEFAULT_PORT

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


class Parsed(click.ParamType[object]):
    """A type made of a function that raises ValueError."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name = name
        self._parse = parse

    def convert(
        self, value: object, param: click.Parameter | None, ctx: click.Context | None
    ) -> object:
        try:
            return self._parse(str(value))
        except ValueError as error:
            self.fail(str(error), param, ctx)

    def split_envvar_value(self, rv: str) -> list[str]:
        return rv.split(os.pathsep)

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list["CompletionItem"]:
        return click.Path().shell_complete(ctx, param, incomplete) if self.name == "PATH" else []


def count(most: int, least: int = 1) -> Parsed:
    return Parsed("N", option_sources.count_parser(most, least))


PATH = Parsed("PATH", option_sources.parse_path)
DEVICE = Parsed("D", option_sources.parse_device)
SECONDS = Parsed("TIME", option_sources.parse_seconds)

# What each option's value is called in the help, and what the help says of it.
_HELP = {
    "cluster": ("PATH", "The cluster key. [default: cluster.pem in lipnode's config folder]"),
    "state_dir": ("PATH", "Where a node keeps its data; also picks the local daemon."),
    "join": ("HOST:PORT", "A peer to contact. Repeatable."),
    "discovery": ("", "Find peers by zeroconf. [default: on]"),
    "plugin": ("PATH", "A Python file of networks, losses or datasets. Repeatable."),
    "metrics": ("HOST:PORT", "Serve Prometheus metrics here, without TLS."),
    "listen": ("HOST:PORT", f"[default: every interface, on port {DEFAULT_PORT} or a free one]"),
    "advertise": ("HOST:PORT", "An address that peers should use, as behind NAT. Repeatable."),
    "device": ("D", "cpu, cuda or cuda:N. Repeatable. [default: every GPU, or else the CPU]"),
    "workers": ("N", "The most worker processes. [default: one for each GPU or core]"),
    "slots": ("N", "The most cells on this node. [default: what memory allows]"),
    "name": ("NAME", "This node's name in logs. [default: the host's]"),
    "disk_cap": ("SIZE", "Above this, datasets of ended runs are removed. [default: 20G]"),
    "minority_wait": (
        "TIME",
        "The extra wait before a node that lost most peers takes over. [default: 30s]",
    ),
    "hang_timeout": ("TIME", "The silence after which a worker is restarted. [default: 2m]"),
}
_NODE_FILE = click.Option(
    ["--node-file"],
    type=PATH,
    help="A YAML file of node options. [default: node.yaml in lipnode's config folder]",
)


def _flag(name: str) -> click.Option:
    """A flag that checks its text, so that an error names it, and then passes the text on."""
    option = OPTIONS[name]
    metavar, text = _HELP[name]
    flag = name.replace("_", "-")
    if not metavar:
        return click.Option([f"--{flag}/--no-{flag}"], default=None, help=text)

    def checked(value: str) -> str:
        option.parse(value)
        return value

    kind = Parsed(metavar, checked)
    return click.Option([f"--{flag}"], type=kind, multiple=option.repeatable, help=text)


def _with(names: Sequence[str]) -> Callable[[click.Command], click.Command]:
    """A decorator that adds these flags to a command, and hands it one `options` for them."""

    def decorate(command: click.Command) -> click.Command:
        callback = command.callback
        assert callback

        @functools.wraps(callback)
        def invoke(**values: Any) -> None:
            given = {name: values.pop(name) for name in (*names, "node_file")}
            is_start = command.name == "start"
            options = option_sources.configured(only=names, hosting=is_start, **given)
            if options.plugin:
                from lipnode.node.config import plugins

                plugins.use(options.plugin)
            callback(options=options, **values)

        command.callback = invoke
        command.params += [*map(_flag, names), _NODE_FILE]
        return command

    return decorate


reaching = _with(REACHING)
using = _with([*REACHING, "plugin"])
hosting = _with(list(OPTIONS))
