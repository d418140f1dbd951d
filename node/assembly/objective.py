"""The one evaluation function that every method uses. Lower is better."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from lipnode.node.errors import InputError
from lipnode.node.scoring.metrics import Reference, inception_score, total_variation
from lipnode.node.scoring.profile import Array, Profile

# For descent, |x| becomes √(x² + this²).
_SMOOTHING = 3e-4


class Solution(NamedTuple):
    value: float
    members: tuple[int, ...]
    weights: tuple[float, ...]
    # No mixture of the allowed size is better than this, as far as the method could prove.
    bound: float | None = None

    @property
    def is_proven(self) -> bool:
        return self.bound is not None and self.value - self.bound <= 1e-6 + 1e-4 * abs(self.value)


def parse_terms(text: str) -> dict[str, float]:
    """`fid`, `tvd`, `is`, or a weighted sum such as `fid+100*tvd`."""
    terms: dict[str, float] = {}
    for part in re.split(r"(?<!\de)\+", "".join(text.lower().split())):
        match = re.fullmatch(r"(?:(\d*\.?\d+(?:e[-+]?\d{1,2})?)\*?)?(fid|tvd|is)", part)
        if not match or match[2] in terms or float(match[1] or 1) == 0:
            raise InputError(
                f"--objective {text}: write fid, tvd, is, or a weighted sum such as fid+100*tvd"
            )
        terms[match[2]] = float(match[1] or 1)
    return terms


class Objective:
    """Scores mixtures of a pool by a weighted sum of terms, in which IS counts negatively.

    `best` is the best mixture so far, and `history` has each improvement with its evaluation.
    """

    def __init__(
        self,
        pool: Profile,
        reference: Reference,
        terms: Mapping[str, float],
        target: Array | None = None,
    ):
        self.pool, self.reference, self.terms = pool, reference, dict(terms)
        self.target = reference.real.histogram if target is None else target
        self.size = len(pool.histogram)
        self.evaluations = 0
        self.history: list[tuple[int, float]] = []
        self.best = Solution(np.inf, (), ())

    def with_terms(self, terms: Mapping[str, float]) -> "Objective":
        return Objective(self.pool, self.reference, terms, self.target)

    def __call__(self, members: Sequence[int], weights: Sequence[float] | Array) -> float:
        """The weights may be in any units."""
        rows, shares = np.array(members), np.asarray(weights, float)
        shares = shares / shares.sum()
        value = 0.0
        if "tvd" in self.terms:
            histogram = shares @ self.pool.histogram[rows]
            value += self.terms["tvd"] * total_variation(histogram, self.target)
        if "fid" in self.terms or "is" in self.terms:
            mixed = self.pool.pick(rows).mixed(shares)
            if "fid" in self.terms:
                value += self.terms["fid"] * self.reference.fid(mixed)
            if "is" in self.terms:
                value -= self.terms["is"] * inception_score(mixed)
        self.evaluations += 1
        if value < self.best.value:
            self.best = solution(value, members, shares)
            self.history.append((self.evaluations, value))
        return value

    def smooth(self, pool: Profile, weights: Array) -> tuple[float, Array]:
        """The value with its corners rounded, and its derivative by each weight."""
        value, slope = 0.0, np.zeros(len(weights))
        if factor := self.terms.get("fid"):
            fid, by_weight = self.reference.fid_and_slope(pool, weights)
            value += factor * fid
            slope += factor * by_weight
        if factor := self.terms.get("tvd"):
            gap = weights @ pool.histogram - self.target
            rounded = np.hypot(gap, _SMOOTHING)
            value += factor * (rounded - _SMOOTHING).sum() / 2
            slope += factor * pool.histogram @ (gap / rounded) / 2
        if factor := self.terms.get("is"):
            marginal = (weights @ pool.probabilities).clip(min=1e-300)
            score = factor * np.exp(entr(marginal).sum() - weights @ pool.entropy)
            value -= score
            slope += score * (pool.probabilities @ (np.log(marginal) + 1) + pool.entropy)
        return float(value), slope


def solution(
    value: float, members: Sequence[int], weights: Array, bound: float | None = None
) -> Solution:
    kept = sorted(
        (int(member), float(weight))
        for member, weight in zip(members, weights, strict=True)
        if weight > 1e-9
    )
    total = sum(weight for _, weight in kept)
    return Solution(
        value,
        tuple(member for member, _ in kept),
        tuple(weight / total for _, weight in kept),
        bound,
    )


class Size(NamedTuple):
    most: int
    # Exactly `most` members, each with at least a hundredth of the weight, as in the paper.
    fixed: bool = False

    @property
    def floor(self) -> float:
        return 0.01 if self.fixed else 0
