"""`lipnode assemble`."""

import json
from pathlib import Path
from typing import Any

import click

from lipnode.cli import node_options
from lipnode.cli.mixture_commands import device_option, overwrite_option, scorer_option, seed_option
from lipnode.cli.node_options import PATH, SECONDS, Parsed, count
from lipnode.node.errors import InputError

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
    out: Path | None,
    method: Any,
    max_size: int | None,
    size: int | None,
    evaluations: int | None,
    seconds: float | None,
    pareto: Path | None,
    pick: int | None,
    as_json: bool,
    overwrite: bool,
    **settings: Any,
) -> None:
    """Pick and weight generators into the best mixture.

    A SOURCE is a run folder, a run's id, a mixture file, a state_dict, a mixture.yml, or a folder of these.
    """
    if (pareto and (out is None) != (pick is None)) or (
        not pareto and (out is None or pick is not None)
    ):
        raise InputError(
            "give --out; or --pareto FRONT.png, with --pick N --out FILE to write one of its points"
        )
    from lipnode.api import assembling
    from lipnode.cli import wording
    from lipnode.node.assembly import methods
    from lipnode.node.store import outputs

    for path in filter(None, (out and assembling.destination(out), pareto)):
        outputs.check(path, overwrite)
    limit = assembling.choose_size(size, max_size)
    with assembling.workshop(**settings) as shop:
        if pareto:
            from lipnode.cli import charts

            points = methods.pareto_front(shop.objective, shop.parameters, limit.most)
            outputs.write(pareto, charts.front(points, shop.judge.scorer.name), overwrite)
            rows = [
                {
                    "point": n,
                    "FID": p.fid,
                    "TVD": p.tvd,
                    "parameters": p.parameters,
                    "generators": len(p.solution.members),
                }
                for n, p in enumerate(points)
            ]
            click.echo(
                json.dumps({"scorer": shop.judge.scorer.name, "front": rows})
                if as_json
                else wording.table(rows)
            )
            if pick is None or out is None:
                return
            if pick >= len(points):
                raise InputError(f"--pick {pick}: the front's points are 0 to {len(points) - 1}")
            solution = points[pick].solution._replace(bound=None)
        else:
            solution = methods.solve(shop.objective, method, limit, evaluations, seconds, shop.seed)
        mixture = shop.build(solution)
    assert out
    assert mixture.manifest.score
    report = {
        "mixture": str(assembling.save(mixture, out, overwrite)),
        "pool": len(shop.candidates),
        "generators": {
            shop.candidates[n].name: w
            for n, w in zip(solution.members, solution.weights, strict=True)
        },
        "objective": settings["objective"],
        "value": shop.objective(solution.members, solution.weights),
        "bound": solution.bound,
        "proven": solution.is_proven,
        **mixture.manifest.score.model_dump(),
    }
    click.echo(json.dumps(report) if as_json else wording.assembly(report))
