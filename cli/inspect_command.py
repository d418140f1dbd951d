"""The `inspect` command."""

import json
from pathlib import Path

import click

from lipnode.cli.mixture_commands import overwrite_option
from lipnode.cli.node_options import PATH


@click.command()
@click.argument("data", type=PATH)
@click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    help="Change a setting, as for `start`. Repeatable.",
)
@click.option("--out", type=PATH, help="Write a contact sheet (.png) or the packed samples (.npy).")
@click.option(
    "--json", "as_json", is_flag=True, help="Print JSON, which names all that is left out."
)
@overwrite_option
def inspect(
    data: Path, overrides: tuple[str, ...], out: Path | None, as_json: bool, overwrite: bool
) -> None:
    """Say what a run would train on. DATA is a path, or a dataset's name."""
    from lipnode.api.inspecting import inspect_data

    inspection = inspect_data(data, overrides, out, overwrite)
    click.echo(json.dumps(inspection.to_dict()) if as_json else inspection)
