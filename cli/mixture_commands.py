"""The commands that use a mixture: `sample`, `classes`, `evaluate` and `export`."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import click

from lipnode.cli import node_options, wording
from lipnode.cli.node_options import DEVICE, PATH, count
from lipnode.node.errors import InputError
from lipnode.node.options import NodeOptions

if TYPE_CHECKING:
    from lipnode.node.mixture.model import Mixture

F = TypeVar("F", bound=Callable[..., None])

device_option = click.option(
    "--device", type=DEVICE, help="cpu, cuda or cuda:N. [default: a GPU if there is one]"
)
seed_option = click.option("--seed", type=count(2**63 - 1, least=0), default=0, help="[default: 0]")
scorer_option = click.option(
    "--scorer",
    default="auto",
    help="classifier, backbone, random, fourier, dinov2, inception[:WEIGHTS], or mnist_cnn.pkl.",
)
overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Replace a file that is not an earlier, unchanged output."
)


def _choosing(command: F) -> F:
    """Adds the options that narrow a mixture, for `Mixture.only`."""
    for option in (
        click.option(
            "--truncation", type=float, help="Below 1, trades variety for quality. From 0 to 2."
        ),
        click.option(
            "--balanced", is_flag=True, help="Equally many of each class, or else of each cluster."
        ),
        click.option(
            "--from-cluster",
            "clusters",
            type=count(2**31, least=0),
            multiple=True,
            help="Only this cluster of the data; see `lipnode classes`. Repeatable.",
        ),
        click.option(
            "--class", "classes", metavar="NAME", multiple=True, help="Only this class. Repeatable."
        ),
    ):
        command = option(command)
    return command


def _chosen(
    wanted: Path,
    options: NodeOptions,
    classes: Sequence[str],
    clusters: Sequence[int],
    balanced: bool,
    truncation: float | None,
) -> "Mixture":
    from lipnode.api.loading import open_mixture

    mixture = open_mixture(wanted, options)
    if classes or clusters or balanced or truncation is not None:
        return mixture.only(classes, clusters, balanced, truncation)
    return mixture


def _conditions(texts: Sequence[str]) -> dict[str, list[str]]:
    conditions: dict[str, list[str]] = {}
    for text in texts:
        column, equals, value = text.partition("=")
        if not equals:
            raise InputError(f"--where {text}: write COLUMN=VALUE")
        conditions.setdefault(column, []).append(value)
    return conditions


@node_options.using
@click.command()
@click.argument("mixture", type=PATH)
@click.option("-n", "n", type=count(10**10), default=100, help="How many samples. [default: 100]")
@click.option(
    "--out",
    type=PATH,
    required=True,
    help="A .png sheet, .npy, .npz, .tif, .csv, .parquet, a .gif of latent walks, or a folder.",
)
@_choosing
@click.option(
    "--where",
    metavar="COLUMN=VALUE",
    multiple=True,
    help="Only a table's rows that have this value. Repeatable.",
)
@seed_option
@click.option(
    "--drawn",
    is_flag=True,
    help="Draw each sample's class and generator at random, not in exact proportions.",
)
@overwrite_option
@device_option
def sample(
    options: NodeOptions,
    mixture: Path,
    n: int,
    out: Path,
    classes: tuple[str, ...],
    clusters: tuple[int, ...],
    balanced: bool,
    truncation: float | None,
    where: tuple[str, ...],
    seed: int,
    drawn: bool,
    overwrite: bool,
    device: str | None,
) -> None:
    """Draw samples from MIXTURE, a mixture file, a run folder or a run's id."""
    from lipnode.api import sampling
    from lipnode.node.gan.recipe import choose_device

    chosen = _chosen(mixture, options, classes, clusters, balanced, truncation)
    chosen.to(choose_device(device))
    sampling.write(chosen, n, out, seed, not drawn, _conditions(where), overwrite)
    click.echo(out)


@node_options.using
@click.command("classes")
@click.argument("mixture", type=PATH)
@click.option("--clusters", is_flag=True, help="List the clusters, though there are classes.")
@click.option(
    "--class", "classes", metavar="NAME", multiple=True, help="Only this class. Repeatable."
)
@click.option("--out", type=PATH, help="Write a row of samples for each to this .png.")
@seed_option
@overwrite_option
def list_classes(
    options: NodeOptions,
    mixture: Path,
    clusters: bool,
    classes: tuple[str, ...],
    out: Path | None,
    seed: int,
    overwrite: bool,
) -> None:
    """List the classes that MIXTURE can be asked for or, without labels, its clusters."""
    from lipnode.node.mixture import catalogue
    from lipnode.node.store import outputs

    if out and out.suffix.lower() != ".png":
        raise InputError("--out writes a .png file")
    chosen = _chosen(mixture, options, classes, (), balanced=False, truncation=None)
    entries = catalogue.entries(chosen, clusters)
    title = "class" if chosen.classes and not clusters else "cluster"
    rows = [{title: wording.printable(str(key)), "share": f"{share:.1%}"} for key, share in entries]
    click.echo(wording.table(rows))
    if out:
        outputs.write(out, catalogue.sheet(chosen, entries, seed), overwrite)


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
@click.option("--out", type=PATH, required=True, help="A .onnx file, a .pt2 file, or a folder.")
@_choosing
@overwrite_option
def export(
    options: NodeOptions,
    mixture: Path,
    out: Path,
    classes: tuple[str, ...],
    clusters: tuple[int, ...],
    balanced: bool,
    truncation: float | None,
    overwrite: bool,
) -> None:
    """Write MIXTURE as a program that runs with onnxruntime or torch alone."""
    from lipnode.api.meters import meter
    from lipnode.node.mixture import exporting

    chosen = _chosen(mixture, options, classes, clusters, balanced, truncation)
    with meter("exporting"):
        program = exporting.export(chosen, out, overwrite)
    click.echo(program)


COMMANDS = [sample, list_classes, evaluate, export]
