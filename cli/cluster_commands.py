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
from lipnode.node.errors import InputError
from lipnode.node.options import KEY_NAME, NodeOptions, config_dir
from lipnode.node.status import has_ended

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


def _end(options: NodeOptions, wanted: str | None, action: str) -> str:
    client = clients.connect(options)
    seen = client.status()
    runs = [run for run in (seen["run"], *seen["queue"]) if run and not has_ended(run)]
    matches = (
        [run for run in runs if run["id"].startswith(wanted) or run["name"] == wanted]
        if wanted
        else runs[:1]
    )
    if len(matches) != 1:
        known = ", ".join(f"{run['id']} ({run['name']})" for run in runs) or "none"
        raise InputError(f"name one open run to {action}; open runs: {known}")
    client.read(f"/runs/{matches[0]['id']}/{action}", "POST")
    return f"{matches[0]['name']} ({matches[0]['id']})"


@node_options.reaching
@click.command()
@click.argument("run_id", required=False)
def stop(options: NodeOptions, run_id: str | None) -> None:
    """Finish the run now, with a mixture of what has been trained."""
    logger.info(
        "%s is finishing; `lipnode result` fetches its mixture", _end(options, run_id, "stop")
    )


@node_options.reaching
@click.command()
@click.argument("run_id", required=False)
def cancel(options: NodeOptions, run_id: str | None) -> None:
    """Abandon the run, without a mixture."""
    logger.info("%s is cancelled", _end(options, run_id, "cancel"))


@node_options.reaching
@click.command()
@click.argument("run_id", required=False)
@click.option(
    "--all", "everything", is_flag=True, help="Also copy every cell's generators into generators/."
)
@click.option("--out", type=PATH, help="The run folder. [default: runs/NAME]")
def result(options: NodeOptions, run_id: str | None, everything: bool, out: Path | None) -> None:
    """Fetch a run's agreed mixture, by default the latest, from any node."""
    from lipnode.api import results
    from lipnode.api.run_folder import GENERATORS, RunFolder

    source = results.open_source(options)
    stored = results.wait_if_finishing(source, run_id)
    run, mixture = stored.run, results.agreed(stored)
    folder = RunFolder.claim(out, run.name, run.id, run.request)
    plan = results.deliver(source, run, mixture, folder)
    if everything:
        results.deliver_generators(source, run, folder)
        click.echo(f"generators: {folder.path / GENERATORS}")
    results.announce(folder, plan)


COMMANDS = [init, status, stop, cancel, result]
