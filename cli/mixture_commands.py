"""The commands that use a mixture."""

from pathlib import Path

import click

from lipnode.cli.node_options import DEVICE, PATH, count

_device = click.option("--device", type=DEVICE, help="cpu, cuda or cuda:N. [default: a GPU if there is one]")
_seed = click.option(
    "--seed", type=count(2**63 - 1, least=0), default=0, help="The same seed gives the same result. [default: 0]"
)


@click.command()
@click.argument("mixture", type=PATH)
@click.option("-n", "n", type=count(10**10), default=100, help="How many samples. [default: 100]")
@click.option(
    "--out", type=PATH, required=True, help="A .png sheet, a .npy array, a .csv table, or a folder of images."
)
@_seed
@click.option("--drawn", is_flag=True, help="Draw each sample's generator at random, not in exact proportions.")
@_device
def sample(mixture: Path, n: int, out: Path, seed: int, drawn: bool, device: str | None) -> None:
    """Draw samples from MIXTURE, a mixture file or a run folder."""
    from lipnode.node.gan.recipe import choose_device
    from lipnode.node.mixture import file, writing

    loaded = file.load(mixture).to(choose_device(device))
    writing.warn_if_partial(loaded)
    writing.write_samples(loaded.blocks(n, seed, exact=not drawn), n, loaded.manifest.space, out)
    click.echo(out)


COMMANDS = [sample]
