"""The optimum, with proof where there is time for one.

TVD is a linear programme in the weights, and mixed-integer under a size limit. FID is convex in the
weights.
"""

import time
from collections.abc import Sequence
from functools import cache, partial

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp, minimize_scalar, nnls

from lipnode.node.assembly import supports
from lipnode.node.assembly.heuristics import best_singles
from lipnode.node.assembly.objective import Objective, Size, Solution, solution
from lipnode.node.mixture.weights import minimise_on_simplex
from lipnode.node.scoring.profile import Array

_TIE = 1e-7
_LINEAR_FITS, _CONVEX_FITS = 150_000, 3000
_POLISHED = 300
_PATIENCE = 400


def solve(objective: Objective, size: Size, seconds: float, effort: float = 1) -> Solution:
    """`effort` scales the search over supports, which also ends when the time is up."""
    if set(objective.terms) == {"tvd"}:
        found = _least_tvd(
            objective.with_terms({"tvd": 1}), size, time.monotonic() + seconds, effort
        )
        return found._replace(
            value=found.value * objective.terms["tvd"],
            bound=(found.bound or 0) * objective.terms["tvd"],
        )
    return _least_smooth(objective, size, time.monotonic() + seconds, effort)


class _Programme:
    """The linear programme for TVD.

    Its variables are a weight for each member, a deviation for each class and, with a size, whether
    each member is in.
    """

    def __init__(self, objective: Objective, members: Sequence[int], floor: float = 0) -> None:
        self._count, classes = len(members), len(objective.target)
        histograms, identity = objective.pool.histogram[list(members)].T, np.eye(classes)
        total = np.r_[np.ones(self._count), np.zeros(classes)]
        self._rows = sparse.csr_array(
            np.vstack([np.c_[histograms, -identity], np.c_[-histograms, -identity], total])
        )
        self._upper = np.r_[objective.target, -objective.target, 1]
        self._lower = np.r_[np.full(2 * classes, -np.inf), 1]
        self._tvd = np.r_[np.zeros(self._count), np.full(classes, 0.5)]
        self._least = np.r_[np.full(self._count, floor), np.zeros(classes)]

    def weights(self, cost: Array | None = None, most_tvd: float = np.inf) -> Array | None:
        """Those of least TVD or, given a cost for each, those of least cost within a TVD."""
        goal = self._tvd if cost is None else np.r_[cost, np.zeros(len(self._tvd) - self._count)]
        rules = [
            LinearConstraint(self._rows, self._lower, self._upper),
            LinearConstraint(self._tvd, ub=most_tvd),
        ]
        found = milp(goal, constraints=rules, bounds=Bounds(self._least, 1)).x
        return None if found is None else found[: self._count].clip(min=0)

    def with_size(self, size: Size, below: float, seconds: float) -> tuple[Array | None, float]:
        """A mixture better than `below`, if one is found, and a TVD that none can beat."""
        count, chosen = self._count, sparse.identity(self._count)
        weights, goal = sparse.eye(count, len(self._tvd)), np.r_[self._tvd, np.zeros(count)]
        membership = np.r_[np.zeros(len(self._tvd)), np.ones(count)]
        rules = [
            LinearConstraint(
                sparse.hstack([self._rows, sparse.csr_array((len(self._upper), count))]),
                self._lower,
                self._upper,
            ),
            LinearConstraint(sparse.hstack([weights, -chosen]), ub=0),
            LinearConstraint(sparse.hstack([weights, -size.floor * chosen]), lb=0),
            LinearConstraint(membership, size.most if size.fixed else 1, size.most),
            LinearConstraint(goal, ub=below),
        ]
        found = milp(
            goal,
            constraints=rules,
            integrality=membership,
            bounds=Bounds(0, 1),
            options={"time_limit": seconds, "mip_rel_gap": 1e-6},
        )
        if found.x is None:
            return None, below if found.status == 2 else 0
        return found.x[-count:].round(), min(below, float(found.mip_dual_bound))


def _least_tvd(objective: Objective, size: Size, deadline: float, effort: float) -> Solution:
    def polished(members: Sequence[int], floor: float = size.floor) -> Solution:
        weights = _Programme(objective, members, floor).weights()
        assert weights is not None
        return solution(objective(members, weights), members, weights)

    everyone = range(objective.size)
    relaxed = polished(everyone, 0)
    found, bound = [_least_fid_among_ties(objective, everyone, relaxed, 0)], relaxed.value
    if size.fixed or len(found[0].members) > size.most:
        # Least squares stands in for TVD in the search, at a hundredth of the cost. The column of
        # ones makes the weights sum to 1.
        gaps = np.hstack(
            [objective.pool.histogram - objective.target, np.ones((objective.size, 1))]
        )
        wanted = np.eye(gaps.shape[1])[-1]

        def fit(members: Sequence[int]) -> tuple[float, Array]:
            chosen = gaps[list(members)]
            weights, distance = nnls(chosen.T, wanted)
            return distance, gaps @ (weights @ chosen - wanted)

        until = time.monotonic() + 0.4 * (deadline - time.monotonic())
        fits = min(int(effort * _LINEAR_FITS), 1000 * objective.size)
        tried, complete = supports.search(
            fit, objective.size, size.most, relaxed.members, fits, until
        )
        found = [polished(support) for support in tried[: max(10, int(effort * _POLISHED))]]
        complete &= len(found) == len(tried)
        if not size.fixed and len(relaxed.members) <= size.most:
            found.append(relaxed)
        least = min(each.value for each in found)
        if complete:
            bound = least
        elif least > bound + _TIE and time.monotonic() < deadline and effort >= 1:
            chosen, proven = _Programme(objective, everyone).with_size(
                size, least - _TIE, deadline - time.monotonic()
            )
            if chosen is not None:
                found.append(polished(np.flatnonzero(chosen).tolist()))
            bound = max(bound, proven)
    least, by_fid = min(each.value for each in found), objective.with_terms({"fid": 1})

    def fid(each: Solution) -> float:
        return by_fid(each.members, each.weights)

    ties = sorted((each for each in found if each.value <= least + _TIE), key=fid)
    ties = [_least_fid_among_ties(objective, each.members, each, size.floor) for each in ties[:5]]
    return min(ties, key=fid)._replace(bound=min(bound, least))


def _least_fid_among_ties(
    objective: Objective, members: Sequence[int], start: Solution, floor: float
) -> Solution:
    """Frank-Wolfe over the mixtures of these members whose TVD is no worse."""
    pool, programme = objective.pool.pick(np.array(members)), _Programme(objective, members, floor)
    known, reference = dict(zip(start.members, start.weights, strict=True)), objective.reference
    weights = np.array([known.get(member, 0) for member in members])
    for _ in range(30):
        fid, slope = reference.fid_and_slope(pool, weights)
        corner = programme.weights(slope, start.value + 1e-9)
        if (
            corner is None
            or np.abs(corner - weights).max() < 1e-5
            or slope @ (weights - corner) < 1e-4 * fid
        ):
            break
        ends = pool.mixed(np.stack([weights, corner]))
        step = minimize_scalar(
            lambda t: reference.fid(ends.mixed(np.array([1 - t, t]))),  # noqa: B023
            bounds=(0, 1),
        ).x
        weights = corner if step > 0.999 else weights + step * (corner - weights)
    return solution(objective(members, weights), members, weights)


def _least_smooth(objective: Objective, size: Size, deadline: float, effort: float) -> Solution:
    pool = objective.pool

    @cache
    def descended(
        members: supports.Support, floor: float, steps: int, least_gain: float
    ) -> tuple[Solution, Array]:
        """The best weights on these members, and the objective's slope by every generator.

        A convex objective lies above its tangent plane, which gives the solution's bound.
        """
        rows, count = np.array(members), len(members)
        part, everyone = pool.pick(rows), np.zeros(objective.size)
        weights = minimise_on_simplex(
            partial(objective.smooth, part),
            np.full(count, 1 / count),
            np.full(count, floor),
            steps,
            least_gain,
        )
        everyone[rows] = weights
        value, slope = objective.smooth(pool, everyone)
        least_slope = slope[rows].min() * (1 - floor * count) + floor * slope[rows].sum()
        bound = value + float(least_slope - slope[rows] @ weights)
        return solution(value, members, weights, bound), slope

    def rough(members: Sequence[int]) -> tuple[Solution, Array]:
        return descended(tuple(sorted(members)), size.floor, 25, 1e-4)

    def fit(members: Sequence[int]) -> tuple[float, Array]:
        found, slope = rough(members)
        return found.value, slope

    def polished(members: supports.Support, floor: float = size.floor) -> Solution:
        found = descended(members, floor, 1000, 1e-12)[0]
        bound = None if "is" in objective.terms else found.bound
        return found._replace(value=objective(found.members, found.weights), bound=bound)

    relaxed = polished(tuple(range(objective.size)), 0)
    if len(relaxed.members) <= size.most and not size.fixed:
        return relaxed
    heaviest = [
        member
        for _, member in sorted(zip(relaxed.weights, relaxed.members, strict=True), reverse=True)
    ]
    tried: list[supports.Support]
    if size.most == 1:
        tried, complete = [(best_singles(objective, 1)[0],)], True
    else:
        tried, complete = supports.search(
            fit,
            objective.size,
            size.most,
            heaviest,
            int(effort * _CONVEX_FITS),
            deadline,
            _PATIENCE,
        )
    found = list(map(polished, tried[:5]))
    if complete:
        # Only a support whose bound is below the best so far can still win.
        least = min(each.value for each in found)
        rivals = [support for support in tried[5:] if (rough(support)[0].bound or 0) < least]
        found += map(polished, rivals[:_POLISHED])
        complete = len(rivals) <= _POLISHED
    best = min(found, key=lambda each: each.value)
    if relaxed.bound is None:
        return best
    searched = min(each.bound or 0 for each in found) if complete else -np.inf
    return best._replace(bound=max(relaxed.bound, searched))
