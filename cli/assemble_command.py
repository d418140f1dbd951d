"""`lipnode assemble`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from lipnode.api.meters import meter
from lipnode.cli import node_options, wording
from lipnode.cli.mixture_commands import device_option, overwrite_option, scorer_option, seed_option
from lipnode.cli.node_options import PATH, SECONDS, Parsed, count
from lipnode.node.errors import InputError
from lipnode.node.options import NodeOptions

if TYPE_CHECKING:
    from lipnode.node.assembly.methods import Method, Point

_METHODS = ("exact", "reo", "nreo", "greedy", "random-greedy", "random", "uniform", "es")
_NUMBERS = Parsed(
    "W,W,...", lambda text: [float(part) for part in text.strip("[]").replace(",", " ").split()]
)


def _pairs(text: str) -> dict[str, str]:
    """A word alone is the kind."""
    parts = (part.rpartition("=") for part in text.split(","))
    return {key.strip() or "kind": value.strip() for key, _, value in parts}


@node_options.using
@click.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option("--data", required=True, help="The data to match: a path, or a dataset's name.")
@click.option("--out", type=PATH, help="The mixture file to write.")
@click.option("--method", type=click.Choice(_METHODS), default="exact", help="[default: exact]")
@click.option(
    "--objective", default="fid", help="fid, tvd, is, or a sum such as fid+100*tvd. [default: fid]"
)
@click.option("--max-size", type=count(20_000), help="At most this many generators.")
@click.option(
    "--size", type=count(100), help="Exactly this many, each with at least 0.01 of the weight."
)
@scorer_option
@click.option("--max-fid", type=float, help="Leave out generators whose own FID is not below this.")
@click.option(
    "--class-weights",
    type=_NUMBERS,
    help="The class balance that TVD aims at. [default: the data's]",
)
@click.option(
    "--network",
    type=Parsed("KEY=VALUE,...", _pairs),
    help="The network of plain state_dicts, as in kind=dcgan,latent=100,width=64.",
)
@click.option(
    "--samples",
    type=count(10**7, least=2),
    default=50_000,
    help="Samples in each profile. [default: 50000]",
)
@click.option(
    "--evaluations",
    type=count(10**8),
    help="The budget of a search. [default: 10000; none for greedy]",
)
@click.option(
    "--time-limit",
    "seconds",
    type=SECONDS,
    help="How long `exact` seeks a proof. [default: 4s to 30s]",
)
@click.option(
    "--pareto",
    type=PATH,
    help="Print the front over FID, TVD and parameters, and plot it to this .png.",
)
@click.option(
    "--pick", type=count(10**6, least=0), help="With --pareto and --out: the point to write."
)
@overwrite_option
@seed_option
@device_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def assemble(
    options: NodeOptions,
    sources: tuple[str, ...],
    data: str,
    out: Path | None,
    method: "Method",
    objective: str,
    max_size: int | None,
    size: int | None,
    scorer: str,
    max_fid: float | None,
    class_weights: list[float] | None,
    network: dict[str, str] | None,
    samples: int,
    evaluations: int | None,
    seconds: float | None,
    pareto: Path | None,
    pick: int | None,
    overwrite: bool,
    seed: int,
    device: str | None,
    as_json: bool,
) -> None:
    """Pick and weight generators into the best mixture.

    A SOURCE is a run folder, a run's id, a mixture file, a state_dict, a mixture.yml, or a folder
    of these.
    """
    given = (bool(out), bool(pareto), pick is not None)
    if given not in ((True, False, False), (False, True, False), (True, True, True)):
        raise InputError(
            "give --out; or --pareto FRONT.png, with --pick N --out FILE to write one of its points"
        )
    from lipnode.api import assembling
    from lipnode.node.assembly import methods
    from lipnode.node.store import outputs

    limit = assembling.choose_size(size, max_size)
    if out:
        assembling.destination(out, overwrite)
    if pareto:
        outputs.check(pareto, overwrite)
    criteria = assembling.Criteria(
        objective=objective,
        scorer=scorer,
        max_fid=max_fid,
        class_weights=class_weights,
        network=network,
        samples=samples,
        seed=seed,
        device=device,
        options=options,
    )
    with assembling.profile_pool(sources, data, criteria) as pool:
        with meter("searching"):
            if pareto:
                points = methods.pareto_front(pool.objective, pool.parameters, limit.most)
            else:
                solution = methods.solve(pool.objective, method, limit, evaluations, seconds, seed)
        if pareto:
            _show_front(points, pool.judge.scorer.name, pareto, overwrite, as_json)
            if pick is None:
                return
            if pick >= len(points):
                raise InputError(f"--pick {pick}: the front's points are 0 to {len(points) - 1}")
            solution = points[pick].solution._replace(bound=None)
        mixture = pool.build(solution)
    assert out
    report = {"mixture": str(assembling.write(mixture, out, overwrite))}
    report |= pool.report(solution, mixture)
    click.echo(json.dumps(report) if as_json else wording.assembly(report))


def _show_front(
    points: Sequence["Point"], scorer: str, out: Path, overwrite: bool, as_json: bool
) -> None:
    from lipnode.cli import charts
    from lipnode.node.store import outputs

    outputs.write(out, charts.front(points, scorer), overwrite)
    rows = [
        {
            "point": number,
            "FID": point.fid,
            "TVD": point.tvd,
            "parameters": point.parameters,
            "generators": len(point.solution.members),
        }
        for number, point in enumerate(points)
    ]
    click.echo(json.dumps({"scorer": scorer, "front": rows}) if as_json else wording.table(rows))
