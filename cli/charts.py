"""The plots that commands write, each as a PNG."""

import io
import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from lipnode.node.assembly.methods import Point
from lipnode.node.mixture.evaluation import Evaluation

_MOST_TICKS = 50


def class_shares(evaluations: Mapping[str, Evaluation], real_histogram: Sequence[float]) -> bytes:
    """Each mixture's shares beside the data's: of its classes, or else of the scorer's."""
    first = next(iter(evaluations.values()))
    figure = Figure((9, 4), layout="constrained")
    axes = figure.subplots()
    if first.classes:
        bars = [("data", [each.data_share for each in first.classes])]
        for name, evaluation in evaluations.items():
            bars.append((name, [each.share for each in evaluation.classes]))
        names = [_as_text(each.name) for each in first.classes]
        step = math.ceil(len(names) / _MOST_TICKS)
        axes.set_xticks(range(0, len(names), step), names[::step], rotation=45, ha="right")
    else:
        bars = [("data", list(real_histogram))]
        bars += [(name, evaluation.histogram) for name, evaluation in evaluations.items()]
        axes.set(xlabel=f"class, by {first.scorer}")
        axes.locator_params("x", integer=True, nbins=25)
    width = 0.8 / len(bars)
    for place, (name, shares) in enumerate(bars):
        centres = np.arange(len(shares)) + (place + 0.5) * width - 0.4
        axes.bar(centres, shares, width, label=_as_text(name))
    axes.set(ylabel="share of samples")
    figure.legend(loc="outside upper center", ncols=3)
    return _to_png(figure)


def _as_text(name: str) -> str:
    """Matplotlib hides a name with a leading underscore, and reads dollars as mathematics."""
    return " " + name.replace("$", r"\$")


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
