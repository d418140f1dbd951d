"""The commands that look after a machine."""

import logging
import sys
import time
from pathlib import Path

import click

from lipnode.api import client as clients
from lipnode.cli import node_options
from lipnode.cli.node_options import PATH, count
from lipnode.node.errors import InputError
from lipnode.node.options import NodeOptions

logger = logging.getLogger(__name__)

_COLOURS = {"ok": "green", "note": "yellow", "problem": "red"}


def _this_machine(options: NodeOptions) -> list[clients.Client]:
    """The local daemons, or the one that `--join` names, but never one that discovery finds."""
    daemons = [clients.connect(options)] if options.join else list(clients.all_local(options))
    if not daemons:
        raise InputError(
            f"no daemon uses {options.state_dir}; name another with --state-dir or --join"
        )
    return daemons


@node_options.reaching
@click.command()
def pause(options: NodeOptions) -> None:
    """Lend this machine back to its owner: its cells move away and its GPU memory is freed."""
    daemons = _this_machine(options)
    for daemon in daemons:
        daemon.pause()
    deadline = time.monotonic() + 60
    while any(daemon.status()["workers"] for daemon in daemons) and time.monotonic() < deadline:
        time.sleep(0.1)
    is_free = time.monotonic() < deadline
    logger.info(
        "%s; `lipnode resume` undoes it",
        "paused" if is_free else "pausing as soon as its cells are saved",
    )


@node_options.reaching
@click.command()
def resume(options: NodeOptions) -> None:
    """Let a paused machine train again."""
    for daemon in _this_machine(options):
        daemon.resume()
    logger.info("resumed")


@node_options.hosting
@click.command()
def doctor(options: NodeOptions) -> None:
    """Find out why machines do not meet or train. Exits with 1 if something is wrong."""
    from lipnode.cli.doctor import examine

    levels = set()
    for level, text in examine(options):
        click.echo(f"{click.style(level.ljust(7), fg=_COLOURS[level])} {text}")
        levels.add(level)
    sys.exit("problem" in levels)


@click.command()
@click.option("--user", "kind", flag_value="user", help="A user's unit, for a workstation.")
@click.option("--per-gpu", "kind", flag_value="gpu", help="A template for one daemon on each GPU.")
@click.option(
    "--install", is_flag=True, help="Write it where systemd looks, and say what remains to do."
)
def service(kind: str | None, install: bool) -> None:
    """Print a systemd unit that runs this installation."""
    from lipnode.cli import systemd_units

    if not install:
        click.echo(systemd_units.render(kind or "system"), nl=False)
        return
    path, steps = systemd_units.install(kind or "system")
    click.echo(path)
    logger.info("Now run:\n  %s", "\n  ".join(steps))


@node_options.using
@click.command()
@click.argument("folder", type=PATH, required=False)
@click.option(
    "--port",
    type=count(65535, least=0),
    default=0,
    help="The port, on loopback. [default: a free one]",
)
def dashboard(options: NodeOptions, folder: Path | None, port: int) -> None:
    """Serve a page that shows the cluster, or the run in FOLDER."""
    from lipnode.cli.dashboard.board import Board
    from lipnode.cli.dashboard.cluster_feed import ClusterFeed
    from lipnode.cli.dashboard.folder_feed import FolderFeed
    from lipnode.cli.dashboard.server import Dashboard

    board = Board(FolderFeed(folder) if folder else ClusterFeed(options))
    with Dashboard(board, port) as server:
        click.echo(server.url)
        logger.info(
            "Open that address in a browser on this machine, or through `ssh -L`. Ctrl-C ends it."
        )
        board.read_ahead()
        server.serve_forever()


COMMANDS = [pause, resume, doctor, service, dashboard]
