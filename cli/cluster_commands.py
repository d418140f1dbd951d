"""The commands that form a cluster, and ask or tell it something."""

import json
import logging
import sys
import time
from pathlib import Path

import click

from lipnode.api import client as clients
from lipnode.cli import node_options, wording
from lipnode.cli.node_options import PATH
from lipnode.node.options import KEY_NAME, NodeOptions, config_dir

logger = logging.getLogger(__name__)


@click.command()
@click.option(
    "--cluster",
    type=PATH,
    envvar="LIPNODE_CLUSTER",
    help="Where to write it. [default: lipnode's config folder]",
)
def init(cluster: Path | None) -> None:
    """Make the cluster key, to copy to each machine."""
    from lipnode.node.trust import create_key

    path = cluster or config_dir() / KEY_NAME
    path = path / KEY_NAME if path.is_dir() else path
    create_key(path)
    click.echo(path)
    where = "name it with --cluster" if cluster else "put it at the same path"
    logger.info("Copy this file to each machine, %s, and run `lipnode start` there.", where)
    logger.info("Keep it private: whoever holds it can read the data and cancel runs.")


@node_options.reaching
@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON; with --watch, a line a second.")
@click.option("--watch", is_flag=True, help="Keep showing it until Ctrl-C.")
def status(options: NodeOptions, as_json: bool, watch: bool) -> None:
    """Show the nodes, the grid and the run's progress."""
    client = clients.connect(options)
    if watch and not as_json:
        from lipnode.cli.views import open_view

        with open_view() as view:
            while True:
                view.show(client.status())
                time.sleep(0.5)
    if sys.stdout.isatty() and not as_json:
        from rich.console import Console

        from lipnode.cli.panel import render

        console = Console()
        return console.print(render(client.status(), console))
    while True:
        click.echo(json.dumps(client.status()) if as_json else wording.report(client.status()))
        if not watch:
            return None
        time.sleep(1)


@node_options.reaching
@click.command()
@click.argument("run_id", required=False)
def stop(options: NodeOptions, run_id: str | None) -> None:
    """Finish the run now, with a mixture of what has been trained."""
    from lipnode.api import runs

    client = clients.connect(options)
    run = runs.find_open(client, run_id)
    client.stop(run["id"])
    logger.info(
        "%s (%s) is finishing; `lipnode result` fetches its mixture", run["name"], run["id"]
    )


@node_options.reaching
@click.command()
@click.argument("run_id", required=False)
def cancel(options: NodeOptions, run_id: str | None) -> None:
    """Abandon the run, without a mixture."""
    from lipnode.api import runs

    client = clients.connect(options)
    run = runs.find_open(client, run_id)
    client.cancel(run["id"])
    logger.info("%s (%s) is cancelled", run["name"], run["id"])


COMMANDS = [init, status, stop, cancel]
