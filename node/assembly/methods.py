"""Runs a method by name, and traces the front between FID, TVD and size."""

import math
import random
from collections.abc import Callable
from typing import Literal, NamedTuple, ParamSpec, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from lipnode.node.assembly import exact, genetic, heuristics
from lipnode.node.assembly.objective import Objective, Size, Solution
from lipnode.node.errors import InputError

Method = Literal["exact", "reo", "nreo", "greedy", "random-greedy", "random", "uniform", "es"]
DEFAULT_EVALUATIONS = 10_000
_FRONT_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)

P = ParamSpec("P")
T = TypeVar("T")


# Threads only get in each other's way on matrices this small, and badly on shared cores.
_one_thread: Callable[[Callable[P, T]], Callable[P, T]] = threadpool_limits.wrap(1, "blas")


@_one_thread
def solve(
    objective: Objective,
    method: Method,
    size: Size,
    evaluations: int | None = None,
    seconds: float | None = None,
    seed: int = 0,
) -> Solution:
    """The best mixture of the allowed size that a method finds."""
    rng = random.Random(seed)
    budget = evaluations or DEFAULT_EVALUATIONS
    if size.fixed and size.most > min(objective.size, genetic.TOTAL):
        raise InputError(
            f"--size {size.most}: the pool has {objective.size} generators, "
            f"and the limit is {genetic.TOTAL}"
        )
    if (method == "reo" and not size.fixed) or (method == "nreo" and size.fixed):
        raise InputError("reo is for a fixed --size, and nreo for a --max-size")
    size = size._replace(most=min(size.most, objective.size))
    kind = genetic.Restricted if size.fixed else genetic.NonRestricted
    coding = kind(objective.size, min(size.most, genetic.TOTAL), rng)
    if method == "exact":
        return exact.solve(objective, size, seconds or _default_seconds(objective))
    if method in ("reo", "nreo"):
        genetic.evolve(objective, coding, budget, rng)
    elif method == "random":
        genetic.search_at_random(objective, coding, budget)
    elif method in ("greedy", "random-greedy"):
        order = list(range(objective.size))
        if method == "random-greedy":
            order = rng.sample(order, len(order))
        heuristics.greedy(objective, order, size, evaluations or math.inf)
    elif method == "uniform":
        heuristics.uniform(objective, size)
    else:
        heuristics.one_plus_one(objective, size, budget, rng)
    return objective.best


def _default_seconds(objective: Objective) -> float:
    return 4 if set(objective.terms) == {"tvd"} and objective.size <= 500 else 30


class Point(NamedTuple):
    fid: float
    tvd: float
    parameters: int
    solution: Solution


@_one_thread
def pareto_front(objective: Objective, parameters: list[int], most: int) -> list[Point]:
    """The mixtures that no other found beats on FID, TVD and parameters together.

    No clock ends a search, so the front repeats.
    """
    fid, tvd = objective.with_terms({"fid": 1}), objective.with_terms({"tvd": 1})
    found = [Solution(0, (member,), (1.0,)) for member in range(objective.size)]
    exchange = np.median(
        [fid(each.members, [1]) / max(tvd(each.members, [1]), 1e-3) for each in found]
    )
    blends = [{"fid": 1.0, "tvd": float(exchange * factor)} for factor in (0.2, 1, 5)]
    most = min(most, objective.size)
    for count in sorted({min(count, most) for count in _FRONT_SIZES} - {1}):
        for terms in ({"fid": 1.0}, *blends, {"tvd": 1.0}):
            found.append(
                exact.solve(objective.with_terms(terms), Size(count), math.inf, effort=0.03)
            )
    points = {}
    for each in found:
        # Mixtures whose figures print alike count as one.
        point = Point(
            fid=float(f"{fid(each.members, each.weights):.4g}"),
            tvd=round(float(f"{tvd(each.members, each.weights):.4g}"), 5),
            parameters=sum(parameters[member] for member in each.members),
            solution=each,
        )
        points[point[:3]] = point
    table = np.array(list(points))
    front = [
        point
        for row, point in zip(table, points.values(), strict=True)
        if (table <= row).all(1).sum() == 1
    ]
    return sorted(front, key=lambda point: (point.parameters, point.fid))
