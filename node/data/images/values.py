"""Finds the range of a set's values, so that a few faulty pixels or frames do not decide it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lipnode.node.data.images.frame import Pixels

# At most this part of the pictures, or else one of at least ten, can be outliers.
_OUTLYING_PICTURES = 0.05
_FEWEST_WITH_AN_OUTLIER = 10
# A range that fills this much of a conventional one is taken to be that.
_NEARLY_ALL = 0.75
_CONVENTIONS = {"uint16": [(0, 65535)], "float32": [(0, 1), (-1, 1), (0, 255)]}
# 8-bit pictures that stay below this are masks or counts, and would train as black.
_DIM = 64


class Range(NamedTuple):
    """The values that are black and white: one of each, or one for each band."""

    low: NDArray[np.float64]
    high: NDArray[np.float64]

    @classmethod
    def between(cls, low: Any, high: Any) -> "Range":
        return cls(np.array(low, np.float64, ndmin=1), np.array(high, np.float64, ndmin=1))

    def fractions(self, pixels: Pixels) -> Pixels:
        """Pixels as 0 for black to 1 for white."""
        span = np.where(self.high > self.low, self.high - self.low, 1)
        fractions: Pixels = ((pixels - self.low) / span).clip(0, 1)
        return fractions

    def overlap(self, other: "Range") -> float:
        """The part of the two ranges that is common to both, in the band where it is least."""
        common = np.minimum(self.high, other.high) - np.maximum(self.low, other.low)
        either = np.maximum(self.high, other.high) - np.minimum(self.low, other.low)
        return float(np.min(np.where(either > 0, common / np.where(either > 0, either, 1), 1)))


EIGHT_BITS = Range.between(0, 255)


class Extremes:
    """Gathers the lowest and highest values of each picture of one pixel type."""

    def __init__(self) -> None:
        # N×4×C: the lowest pixel, the lowest pair of pixels, the highest pair, the highest pixel.
        self._parts: list[Pixels] = []
        self._highest_byte = 0

    def add(self, pixels: Pixels) -> None:
        """Takes N×H×W×C pixels without their opacity. Colours share a range, and bands do not."""
        if pixels.dtype == np.uint8:
            if self._highest_byte < 255:
                self._highest_byte = max(self._highest_byte, int(pixels.max()))
            return
        bands = np.ascontiguousarray(np.moveaxis(pixels, 3, 1))
        low, high = _pair_extremes(bands)
        lows = np.stack([bands.min(axis=(2, 3)), low], axis=1)
        highs = np.stack([high, bands.max(axis=(2, 3))], axis=1)
        if pixels.shape[3] == 3:
            lows, highs = lows.min(axis=2, keepdims=True), highs.max(axis=2, keepdims=True)
        self._parts.append(np.concatenate([lows, highs], axis=1))

    def range(self, pixel_type: str) -> Range:
        if pixel_type == "uint8":
            return Range.between(0, self._highest_byte if 0 < self._highest_byte < _DIM else 255)
        ends = [_robust_ends(band) for band in np.moveaxis(self._all(), 2, 0)]
        found = Range.between(*zip(*ends, strict=True))
        for low, high in _CONVENTIONS.get(pixel_type, ()):
            usual = Range.between(low, high)
            is_inside = found.low.min() >= low and found.high.max() <= high
            if is_inside and found.overlap(usual) >= _NEARLY_ALL:
                return usual
        return found

    def beyond(self, limits: Range) -> tuple[int, float, float]:
        """How many pictures have values outside `limits`, and the lowest and highest of all."""
        if not self._parts:
            return 0, 0, self._highest_byte
        extremes = self._all()
        lowest, highest = extremes[:, 0], extremes[:, 3]
        slack = 1e-6 * (limits.high - limits.low)
        outside = (lowest < limits.low - slack) | (highest > limits.high + slack)
        return int(outside.any(axis=1).sum()), float(lowest.min()), float(highest.max())

    def _all(self) -> NDArray[np.float64]:
        return np.concatenate(self._parts, dtype=np.float64)


def without_faulty_pixels(pixels: Pixels) -> Pixels:
    """Brings in lone pixels that lie far outside an H×W×C picture's other values.

    Scaling would smear them over their neighbours, where they could no longer be told from signal.
    """
    bands = np.ascontiguousarray(pixels.transpose(2, 0, 1))
    if min(bands.shape[1:]) < 2:
        return pixels
    low, high = (ends.astype(np.float64) for ends in _pair_extremes(bands))
    lowest, highest = bands.min(axis=(1, 2)), bands.max(axis=(1, 2))
    span = np.where(high > low, high - low, np.inf)
    if (lowest >= low - span).all() and (highest <= high + span).all():
        return pixels
    is_faulty = (pixels < low - span) | (pixels > high + span)
    return np.where(is_faulty, pixels.clip(low, high), pixels).astype(pixels.dtype)


def _pair_extremes(bands: Pixels) -> tuple[Pixels, Pixels]:
    """The lowest and highest values that two neighbouring pixels both reach, over the last axes."""
    pairs = [(bands[..., 1:, :], bands[..., :-1, :]), (bands[..., 1:], bands[..., :-1])]
    low = np.minimum(*(np.maximum(*pair).min(axis=(-2, -1)) for pair in pairs))
    high = np.maximum(*(np.minimum(*pair).max(axis=(-2, -1)) for pair in pairs))
    return low, high


def _robust_ends(extremes: NDArray[np.float64]) -> tuple[float, float]:
    """The range of one band, from its N×4 extremes.

    It starts as what nearly all pictures reach, and takes in the rest until a gap as wide as
    itself: a long tail is signal, and what lies beyond a gap is a fault.
    """
    lows, highs = np.sort(extremes[:, 1]), np.sort(extremes[:, 2])
    count = len(extremes)
    doubtful = max(int(count * _OUTLYING_PICTURES), int(count >= _FEWEST_WITH_AN_OUTLIER))
    low, high = lows[doubtful], highs[count - 1 - doubtful]
    if low >= high:  # Nearly everything is flat, so the rare values are all that there is to learn.
        return float(extremes.min()), float(extremes.max())
    for value in highs[count - doubtful :]:
        if value - high <= high - low:
            high = value
    for value in lows[:doubtful][::-1]:
        if low - value <= high - low:
            low = value
    margin = high - low
    near = extremes[(extremes >= low - margin) & (extremes <= high + margin)]
    return float(near.min()), float(near.max())
