"""The commands that use a mixture: `sample`, `evaluate` and `export`."""

import json
from pathlib import Path

import click

from lipnode.cli.node_options import DEVICE, PATH, count
from lipnode.node.errors import InputError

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
_plugins = click.option(
    "--plugin",
    "plugins",
    type=PATH,
    multiple=True,
    envvar="LIPNODE_PLUGIN",
    help="The file that defines its network.",
)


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
@_plugins
def sample(
    mixture: Path,
    n: int,
    out: Path,
    seed: int,
    drawn: bool,
    overwrite: bool,
    device: str | None,
    plugins: list[Path],
) -> None:
    """Draw samples from MIXTURE, a mixture file or a run folder."""
    from lipnode.api.loading import load
    from lipnode.node.gan.recipe import choose_device
    from lipnode.node.mixture import animation, writing
    from lipnode.node.store import outputs

    loaded = load(mixture, plugins).to(choose_device(device))
    if out.suffix.lower() == ".gif":
        outputs.write(out, animation.interpolation(loaded, n, seed), overwrite)
    else:
        writing.write_samples(
            loaded.blocks(n, seed, exact=not drawn), n, loaded.manifest.space, out, overwrite
        )
    click.echo(out)


@click.command()
@click.argument("mixtures", metavar="MIXTURE...", type=PATH, nargs=-1, required=True)
@click.option(
    "--data",
    help="The data to compare with: a path, or a dataset's name. [default: a drawn dataset's own]",
)
@click.option(
    "--split",
    type=click.Choice(["train", "test"]),
    default="train",
    help="Use `test` for held-out data.",
)
@scorer_option
@click.option(
    "-n",
    "n",
    type=count(10**8, least=2),
    default=10_000,
    help="Samples of each mixture. [default: 10000]",
)
@seed_option
@click.option("--plot", type=PATH, help="Write the class histograms to this .png.")
@click.option(
    "--nearest",
    type=PATH,
    help="Write samples beside their nearest images in the data to this .png.",
)
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each mixture.")
@overwrite_option
@device_option
@_plugins
def evaluate(
    mixtures: list[Path],
    data: str | None,
    split: str,
    scorer: str,
    n: int,
    seed: int,
    plot: Path | None,
    nearest: Path | None,
    as_json: bool,
    overwrite: bool,
    device: str | None,
    plugins: list[Path],
) -> None:
    """Measure mixtures side by side: FID, TVD, IS, KID, precision and recall."""
    from lipnode.api import loading
    from lipnode.cli import wording
    from lipnode.node.data import pictures, synthetic
    from lipnode.node.mixture.evaluation import Evaluator
    from lipnode.node.store import outputs

    if any(path and path.suffix.lower() != ".png" for path in (plot, nearest)):
        raise InputError("--plot and --nearest write .png files")
    for path in filter(None, (plot, nearest)):
        outputs.check(path, overwrite)
    loaded = {str(path): loading.load(path, plugins) for path in mixtures}
    first = next(iter(loaded.values())).manifest
    if data is None and first.dataset not in synthetic.DRAWN:
        raise InputError("name the data to compare with: --data PATH")
    judge = loading.open_judge(data or str(first.dataset), scorer, first.space, split, device)
    evaluator, rows = Evaluator(judge), []
    for name, mixture in loaded.items():
        if (shape := mixture.manifest.space.shape) != judge.dataset.space.shape:
            raise InputError(
                f"{name} makes samples of shape {shape}, and the data's is {judge.dataset.space.shape}"
            )
    for name, mixture in loaded.items():
        figures = evaluator.figures(mixture, n, seed)._asdict()
        members = [
            member.model_dump(mode="json", exclude_none=True) for member in mixture.manifest.members
        ]
        rows.append(
            {
                "mixture": name,
                "scorer": judge.scorer.name,
                "samples": n,
                **figures,
                "generators": members,
            }
        )
    click.echo("\n".join(map(json.dumps, rows)) if as_json else wording.evaluation(rows))
    if plot:
        from lipnode.cli import charts

        histograms = {row["mixture"]: row["histogram"] for row in rows}
        real = {"data": judge.scorer.reference.real.histogram.tolist()}
        outputs.write(
            plot, charts.class_histograms(real | histograms, judge.scorer.name), overwrite
        )
    if nearest:
        sheets = [evaluator.nearest_picture(mixture, seed) for mixture in loaded.values()]
        sheet = pictures.tile(sheets, len(sheets), gap=16)
        outputs.write(nearest, pictures.to_png(sheet), overwrite)


@click.command()
@click.argument("mixture", type=PATH)
@click.option("--out", type=PATH, required=True, help="A new folder.")
@_plugins
def export(mixture: Path, out: Path, plugins: list[Path]) -> None:
    """Write MIXTURE as a program that runs with torch alone."""
    from lipnode.api.loading import load
    from lipnode.node.mixture import exporting

    exporting.export(load(mixture, plugins), out)
    click.echo(out / "sample.py")


COMMANDS = [sample, evaluate, export]
