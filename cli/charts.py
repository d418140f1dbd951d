"""The plots that commands write, each as a PNG."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from lipnode.node.assembly.methods import Point


def class_histograms(histograms: Mapping[str, Sequence[float]], scorer: str) -> bytes:
    figure = Figure((9, 4), layout="constrained")
    axes, width = figure.subplots(), 0.8 / len(histograms)
    for place, (name, shares) in enumerate(histograms.items()):
        # Matplotlib hides a name with a leading underscore, and reads dollars as mathematics.
        label = " " + name.replace("$", r"\$")
        axes.bar(np.arange(len(shares)) + (place + 0.5) * width - 0.4, shares, width, label=label)
    axes.set(xlabel=f"class, by {scorer}", ylabel="share of samples")
    axes.locator_params("x", integer=True, nbins=25)
    figure.legend(loc="outside upper center", ncols=3)
    return _to_png(figure)


def front(points: Sequence[Point], scorer: str) -> bytes:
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
    return _to_png(figure)


def _to_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()
