"""The plots that commands write."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from lipnode.node.assembly.methods import Point
from lipnode.node.store import atomic


def class_histograms(histograms: Mapping[str, Sequence[float]], scorer: str, out: Path) -> None:
    figure = Figure((9, 4), layout="constrained")
    axes, width = figure.subplots(), 0.8 / len(histograms)
    for place, (name, shares) in enumerate(histograms.items()):
        # The space keeps a leading underscore from hiding a name, and the escape keeps dollars from being mathematics.
        label = " " + name.replace("$", r"\$")
        axes.bar(np.arange(len(shares)) + (place + 0.5) * width - 0.4, shares, width, label=label)
    axes.set(xlabel=f"class, by {scorer}", ylabel="share of samples")
    axes.locator_params("x", integer=True, nbins=25)
    figure.legend(loc="outside upper center", ncols=3)
    _save(figure, out)


def front(points: Sequence[Point], scorer: str, out: Path) -> None:
    figure = Figure((8, 5.5), layout="constrained")
    axes = figure.subplots()
    dots = axes.scatter(
        [p.tvd for p in points],
        [p.fid for p in points],
        c=[p.parameters / 1e6 for p in points],
        s=50,
    )
    for number, point in enumerate(points):
        axes.annotate(
            str(number), (point.tvd, point.fid), (4, 4), textcoords="offset points", fontsize=8
        )
    axes.set(
        xlabel="TVD",
        ylabel=f"FID on {scorer}",
        title="The Pareto front; --pick takes a point's number",
    )
    figure.colorbar(dots, label="million parameters")
    _save(figure, out)


def _save(figure: Figure, out: Path) -> None:
    with atomic.replacing(out) as file:
        figure.savefig(file, format="png", dpi=110)
