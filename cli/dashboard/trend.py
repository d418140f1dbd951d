"""Whether a run is still improving."""

from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any, Literal, TypedDict

_FEWEST_POINTS = 4
# Scores of the same generator differ by about this much from one draw to the next.
_NOISE = 0.05


class Trend(TypedDict):
    direction: Literal["improving", "level", "worsening"]
    # The last quarter's median score against that of the quarter before: -0.2 is a fifth lower.
    change: float
    of: Literal["mixture", "cells"]


def trend_of(curves: Mapping[str, Any]) -> Trend | None:
    """By the mixture's curve or, while that is too short, the cells' mean. None if both are."""
    mixture = curves["mixture"]
    of: Literal["mixture", "cells"] = "mixture"
    change = _change(mixture["generations"], mixture["scores"])
    if change is None:
        of, change = "cells", _change(curves["generations"], curves["mean"])
    if change is None:
        return None
    if abs(change) <= _NOISE:
        return Trend(direction="level", change=change, of=of)
    return Trend(direction="improving" if change < 0 else "worsening", change=change, of=of)


def _change(generations: Sequence[int], scores: Sequence[float | None]) -> float | None:
    pairs = zip(generations, scores, strict=True)
    points = [(generation, score) for generation, score in pairs if score is not None]
    if len(points) < _FEWEST_POINTS:
        return None
    end = points[-1][0]
    recent = [score for generation, score in points if generation > 0.75 * end]
    before = [score for generation, score in points if 0.5 * end < generation <= 0.75 * end]
    if not before or median(before) <= 0:
        return None
    return round(median(recent) / median(before) - 1, 3)
