"""Whether a run is still improving."""

from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any, Literal, TypedDict

# A fall shows early. To say that there is none takes more.
_POINTS_FOR_A_FALL = 4
_POINTS_FOR_NO_FALL = 8
# A smaller change is taken for chance.
_NOISE = 0.05


class Trend(TypedDict):
    direction: Literal["improving", "level", "worsening"]
    # The last quarter's median score against that of the quarter before: -0.2 is a fifth lower.
    change: float
    of: Literal["mixture", "cells"]


def trend_of(curves: Mapping[str, Any]) -> Trend | None:
    """By the mixture's curve or, while that is too short, the cells' mean. None if both are."""
    mixture = curves["mixture"]
    by_mixture = _trend(mixture["generations"], mixture["scores"], "mixture")
    return by_mixture or _trend(curves["generations"], curves["mean"], "cells")


def _trend(
    generations: Sequence[int], scores: Sequence[float | None], of: Literal["mixture", "cells"]
) -> Trend | None:
    pairs = zip(generations, scores, strict=True)
    points = [(generation, score) for generation, score in pairs if score]
    if len(points) < _POINTS_FOR_A_FALL:
        return None
    end = points[-1][0]
    recent = [score for generation, score in points if generation > 0.75 * end]
    before = [score for generation, score in points if 0.5 * end < generation <= 0.75 * end]
    if not before:
        return None
    change = round(median(recent) / median(before) - 1, 3)
    if change < -_NOISE:
        return Trend(direction="improving", change=change, of=of)
    if len(points) < _POINTS_FOR_NO_FALL:
        return None
    return Trend(direction="worsening" if change > _NOISE else "level", change=change, of=of)
