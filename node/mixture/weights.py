"""Mixture weights from profiles: fitted by descent, or evolved as in the Lipizzaner papers."""

from collections.abc import Callable

import numpy as np

from lipnode.node.scoring.metrics import Reference, inception_score
from lipnode.node.scoring.profile import Array, Profile

# A member with less of the weight than this, times an equal share, is not worth its bytes.
_NEGLIGIBLE = 0.02
# A stiffer one slows the descent, and without any it can stall short of the optimum.
_SPRING = 0.01

Smooth = Callable[[Array], tuple[float, Array]]


def minimise_on_simplex(
    function: Smooth,
    start: Array,
    floors: Array | None = None,
    steps: int = 300,
    least_gain: float = 1e-12,
) -> Array:
    """Minimise over weights that sum to 1, each at least its floor. Weights that do not help end at
    exactly that.

    It ends with a step that gains less than `least_gain` of the value at the start.
    """
    from scipy.optimize import minimize  # A quarter of a second that training cells never need.

    base = np.zeros_like(start) if floors is None else floors
    free, unit = 1 - base.sum(), max(abs(function(start)[0]), 1e-12)

    def unconstrained(parts: Array) -> tuple[float, Array]:
        """Only the parts' proportions count, so a spring holds their sum near 1. All zeros are
        worse than the start."""
        if not (total := parts.sum()):
            return 2.0, -start
        value, slope = function(base + free * parts / total)
        slope = free * (slope - slope @ parts / total) / total
        return value / unit + _SPRING * (total - 1) ** 2, slope / unit + 2 * _SPRING * (total - 1)

    options = {"maxiter": steps, "ftol": least_gain, "gtol": 1e-9}
    bounds = [(0, None)] * len(start)
    parts = minimize(
        unconstrained, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    ).x  # type: ignore[call-overload]
    weights: Array = base + free * parts / parts.sum()
    return weights


def fit(
    pool: Profile,
    reference: Reference,
    start: Array,
    floors: Array,
    balance: float,
    shares: Array,
    target: Array,
) -> Array:
    """Minimise FID plus `balance` times the χ² of the mixed `shares` against `target`, in units of
    the variance."""
    stress = balance * reference.variance / np.maximum(target, 0.1 / len(target))

    def objective(weights: Array) -> tuple[float, Array]:
        fid, slope = reference.fid_and_slope(pool, weights)
        gap = weights @ shares - target
        return fid + float(stress @ gap**2), slope + shares @ (2 * stress * gap)

    weights = minimise_on_simplex(objective, start, floors)
    weights[(weights < _NEGLIGIBLE / len(weights)) & (floors == 0)] = 0
    return weights / float(weights.sum())


def cost(objective: str, reference: Reference, profile: Profile) -> float:
    """Lower is better."""
    return reference.fid(profile) if objective == "fid" else -inception_score(profile)


def evolve(
    weights: Array, cost_of: Callable[[Array], float], sigma: float, rng: np.random.Generator
) -> Array:
    """One step of the (1+1) evolution strategy: the mutant replaces its parent if it is better."""
    mutant = (weights + rng.normal(0, sigma, len(weights))).clip(min=0)
    if not mutant.any():
        return weights
    mutant /= mutant.sum()
    return mutant if cost_of(mutant) < cost_of(weights) else weights
