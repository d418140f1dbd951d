"""The commands that begin a run: `start` and `submit`."""

import glob
import logging
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import click

from lipnode.api import client as clients
from lipnode.cli import node_options
from lipnode.cli.node_options import PATH
from lipnode.cli.result_commands import announce
from lipnode.node.errors import InputError
from lipnode.node.options import NodeOptions
from lipnode.node.status import has_ended

logger = logging.getLogger(__name__)

F = TypeVar("F", bound=Callable[..., None])


class Interruption(KeyboardInterrupt):
    """A signal that ends the command, by its number."""

    def __init__(self, number: int) -> None:
        self.number = number


def _interrupt(number: int, frame: object) -> None:
    raise Interruption(number)


def _interrupt_on_signals() -> None:
    signal.signal(signal.SIGINT, _interrupt)
    signal.signal(signal.SIGTERM, _interrupt)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it
        signal.signal(signal.SIGHUP, _interrupt)


def _complete_run(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    from lipnode.node.config.loading import presets

    return [
        name
        for name in (*presets(), *glob.glob(f"{glob.escape(typed)}*.y*ml"))  # noqa: PTH207
        if name.startswith(typed)
    ]


def _complete_key(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    from lipnode.node.config.loading import all_keys
    from lipnode.node.config.schema import RunConfig

    return [key for key in all_keys(RunConfig) if key.startswith(typed)]


def run_options(command: F) -> F:
    for option in (
        click.option(
            "--again", is_flag=True, help="Train anew, though the same run was trained before."
        ),
        click.option(
            "--from",
            "ancestor",
            metavar="MIXTURE|RUN_ID",
            help="Fine-tune a mixture, or a stored run.",
        ),
        click.option(
            "--set",
            "overrides",
            multiple=True,
            metavar="KEY=VALUE",
            shell_complete=_complete_key,
            help="Change a setting. Repeatable.",
        ),
        click.option("--data", type=PATH, help="The training data. Only one machine needs it."),
    ):
        command = option(command)
    return command


@node_options.hosting
@click.command()
@click.argument("run", required=False, shell_complete=_complete_run)
@run_options
@click.option("--out", type=PATH, help="The run folder. [default: runs/NAME]")
@click.option(
    "--exit-when-idle", is_flag=True, help="Without RUN: leave when the cluster's run has ended."
)
def start(
    options: NodeOptions,
    run: str | None,
    data: Path | None,
    overrides: tuple[str, ...],
    ancestor: str | None,
    again: bool,
    out: Path | None,
    exit_when_idle: bool,
) -> None:
    """Train RUN, a preset or a YAML file. Without RUN, serve the cluster's runs.

    Repeating the command resumes, and a higher limit extends a finished run. RUN may also be a
    run folder or a run's id, which goes on with that run as it was asked for.
    """
    from lipnode.api import following, hosting
    from lipnode.cli.views import open_view

    if run is None and (data or overrides or ancestor or again):
        raise InputError(
            "--data, --set, --from and --again describe a run; "
            "name one, as in `lipnode start mnist`"
        )
    _interrupt_on_signals()
    try:
        if run is None:
            with hosting.hosted(options, serving=True) as client:
                following.serve(client, out, exit_when_idle, open_view, announce)
        else:
            from lipnode.api import submitting, training

            wish = submitting.Wish(run, data, overrides, ancestor, again)
            announce(training.train_to_end(wish, out, options, open_view))
    except Interruption as interruption:
        logger.info("stopped%s", "; repeat the command to resume" if run else "")
        sys.exit(128 + interruption.number if run else 0)


@node_options.using
@click.command()
@click.argument("run", shell_complete=_complete_run)
@run_options
def submit(
    options: NodeOptions,
    run: str,
    data: Path | None,
    overrides: tuple[str, ...],
    ancestor: str | None,
    again: bool,
) -> None:
    """Hand RUN to the cluster without training here, and print its id."""
    from lipnode.api import submitting

    wish = submitting.Wish(run, data, overrides, ancestor, again)
    config = wish.config()
    client = clients.connect(options)
    admitted = submitting.PreparedRun.of(wish, config, client).submit(client)
    submitting.explain_admission(client, admitted)
    serving = client.status()["run"]
    if admitted.is_open and serving and serving["id"] != admitted.id and not has_ended(serving):
        logger.info("queued: the cluster is busy with %s (%s)", serving["name"], serving["id"])
    logger.info(
        "follow it with `lipnode status --watch`, and fetch it with `lipnode result %s`",
        admitted.id,
    )
    click.echo(admitted.id)


COMMANDS = [start, submit]
