"""The commands for what nodes have stored: `result` and `runs`."""

import dataclasses
import json
import logging
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import click

from lipnode.cli import node_options, wording
from lipnode.cli.node_options import PATH
from lipnode.node.options import NodeOptions

if TYPE_CHECKING:
    from lipnode.api.results import Delivery

logger = logging.getLogger(__name__)


def announce(delivery: "Delivery") -> None:
    """Prints where a mixture is, and how to go on from there."""
    more = "more.png" if delivery.plan.data.space.is_image else "more.csv"
    command = ["lipnode", "sample", str(delivery.mixture), "-n", "100", "--out", more]
    if delivery.generators:
        click.echo(f"generators: {delivery.generators}")
    click.echo(f"mixture: {delivery.mixture}")
    click.echo(f"picture: {delivery.picture}")
    click.echo(f"for more samples: {shlex.join(command)}")


@node_options.reaching
@click.command()
@click.argument("run_id", required=False)
@click.option(
    "--all", "everything", is_flag=True, help="Also copy every cell's generators into generators/."
)
@click.option("--out", type=PATH, help="The run folder. [default: runs/NAME]")
def result(options: NodeOptions, run_id: str | None, everything: bool, out: Path | None) -> None:
    """Fetch a run's agreed mixture, by default the latest, from any node.

    Of a run that is still open, it fetches the best mixture so far.
    """
    from lipnode.api import fetching

    announce(fetching.fetch(options, run_id, out, generators=everything))


@node_options.reaching
@click.command("runs")
@click.option(
    "--remove",
    metavar="RUN_ID",
    help="Delete a run's mixtures, checkpoints and snapshots from this node.",
)
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each run.")
def list_runs(options: NodeOptions, remove: str | None, as_json: bool) -> None:
    """List this node's runs, with their scores and the settings in which they differ."""
    from lipnode.api import comparing, runs

    if remove is not None:
        run = runs.remove(options, remove).run
        logger.info("removed %s (%s) from this node; run folders are untouched", run.name, run.id)
        return
    groups = comparing.summarise(runs.open_own(options))
    if not as_json:
        click.echo("\n\n".join(map(wording.stored_runs, groups)) or "no runs")
        return
    for group in groups:
        for summary in group:
            click.echo(json.dumps(dataclasses.asdict(summary)))


COMMANDS = [result, list_runs]
