"""The commands that use a mixture: `sample`, `evaluate` and `export`."""

import json
from pathlib import Path

import click

from lipnode.cli import node_options, wording
from lipnode.cli.node_options import DEVICE, PATH, count
from lipnode.node.errors import InputError
from lipnode.node.options import NodeOptions

device_option = click.option(
    "--device", type=DEVICE, help="cpu, cuda or cuda:N. [default: a GPU if there is one]"
)
seed_option = click.option("--seed", type=count(2**63 - 1, least=0), default=0, help="[default: 0]")
scorer_option = click.option(
    "--scorer",
    default="auto",
    help="classifier, backbone, random, fourier, inception[:WEIGHTS], or mnist_cnn.pkl.",
)
overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Replace a file that is not an earlier, unchanged output."
)


@node_options.using
@click.command()
@click.argument("mixture", type=PATH)
@click.option("-n", "n", type=count(10**10), default=100, help="How many samples. [default: 100]")
@click.option(
    "--out",
    type=PATH,
    required=True,
    help="A .png sheet, .npy, .csv, a .gif of latent walks, or a folder.",
)
@seed_option
@click.option(
    "--drawn",
    is_flag=True,
    help="Draw each sample's generator at random, not in exact proportions.",
)
@overwrite_option
@device_option
def sample(
    options: NodeOptions,
    mixture: Path,
    n: int,
    out: Path,
    seed: int,
    drawn: bool,
    overwrite: bool,
    device: str | None,
) -> None:
    """Draw samples from MIXTURE, a mixture file, a run folder or a run's id."""
    from lipnode.api.loading import open_mixture
    from lipnode.node.gan.recipe import choose_device
    from lipnode.node.mixture import animation, writing
    from lipnode.node.store import outputs

    loaded = open_mixture(mixture, options).to(choose_device(device))
    if out.suffix.lower() == ".gif":
        outputs.write(out, animation.interpolation(loaded, n, seed), overwrite)
    else:
        writing.write_samples(
            loaded.blocks(n, seed, exact=not drawn), n, loaded.manifest.space, out, overwrite
        )
    click.echo(out)


@node_options.using
@click.command()
@click.argument("mixtures", metavar="MIXTURE...", type=PATH, nargs=-1, required=True)
@click.option(
    "--data",
    help="The data to compare with: a path, or a dataset's name. [default: a drawn dataset's own]",
)
@click.option("--held-out", type=PATH, help="Rows of a table that the run did not train on.")
@click.option(
    "--split",
    type=click.Choice(["train", "validation", "test", "all"]),
    default="train",
    help="Use `test` for held-out data.",
)
@scorer_option
@click.option(
    "-n",
    "n",
    type=count(10**8, least=2),
    help="Samples of each mixture. [default: as many as the data has, from 1000 to 10000]",
)
@seed_option
@click.option("--plot", type=PATH, help="Plot the classes, or a table's columns, to this .png.")
@click.option(
    "--nearest",
    type=PATH,
    help="Write samples beside their nearest images in the data to this .png.",
)
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each mixture.")
@overwrite_option
@device_option
def evaluate(
    options: NodeOptions,
    mixtures: list[Path],
    data: str | None,
    held_out: Path | None,
    split: str,
    scorer: str,
    n: int | None,
    seed: int,
    plot: Path | None,
    nearest: Path | None,
    as_json: bool,
    overwrite: bool,
    device: str | None,
) -> None:
    """Measure mixtures side by side: FID, TVD, IS, KID, precision, recall and each class.

    For a table: each column and pair, a classifier's test, and closeness to the training rows.
    """
    from lipnode.api import evaluating, loading
    from lipnode.node.store import outputs

    for path in filter(None, (plot, nearest)):
        if path.suffix.lower() != ".png":
            raise InputError("--plot and --nearest write .png files")
        outputs.check(path, overwrite)
    loaded = {str(path): loading.open_mixture(path, options) for path in mixtures}
    if evaluating.are_tables(loaded.values(), held_out, split, scorer, nearest):
        from lipnode.cli import table_report

        picture = table_report.evaluate(loaded, data, held_out, n, seed, as_json)
        if plot:
            outputs.write(plot, picture, overwrite)
        return
    evaluator = evaluating.open_evaluator(loaded, data, split, scorer, device)
    found = {name: evaluating.measure(evaluator, each, n, seed) for name, each in loaded.items()}
    rows = [evaluating.as_row(name, loaded[name], each) for name, each in found.items()]
    click.echo("\n".join(map(json.dumps, rows)) if as_json else wording.evaluation(rows))
    if plot:
        from lipnode.cli import charts

        real = evaluator.judge.scorer.reference.real.histogram.tolist()
        outputs.write(plot, charts.class_shares(found, real), overwrite)
    if nearest:
        outputs.write(nearest, evaluating.nearest_sheet(evaluator, loaded, seed), overwrite)


@node_options.using
@click.command()
@click.argument("mixture", type=PATH)
@click.option("--out", type=PATH, required=True, help="A new folder.")
def export(options: NodeOptions, mixture: Path, out: Path) -> None:
    """Write MIXTURE as a program that runs with torch alone."""
    from lipnode.api.loading import open_mixture
    from lipnode.node.mixture import exporting

    exporting.export(open_mixture(mixture, options), out)
    click.echo(out / "sample.py")


COMMANDS = [sample, evaluate, export]
