"""The paper's simpler methods. Each leaves its answer in the objective's `best`."""

import itertools
import random
from collections.abc import Iterator, Sequence

import numpy as np

from lipnode.node.assembly.objective import Objective, Size, solution
from lipnode.node.mixture.weights import evolve

_TENTHS = 10
_SIGMA = 0.01


def _tenths(parts: int) -> Iterator[list[int]]:
    """Every way to give each of `parts` a positive number of tenths."""
    for cuts in itertools.combinations(range(1, _TENTHS), parts - 1):
        yield [end - start for start, end in itertools.pairwise((0, *cuts, _TENTHS))]


def greedy(objective: Objective, order: Sequence[int], size: Size, budget: float) -> None:
    """Keeps each generator in turn, up to ten, if some weights in tenths improve the score."""
    kept: list[int] = []
    for generator in order:
        before = objective.best.value
        for weights in _tenths(len(kept) + 1):
            if objective.evaluations >= budget:
                return
            objective([*kept, generator], weights)
        if objective.best.value < before:
            kept.append(generator)
        if len(kept) == min(size.most, _TENTHS):
            return


def best_singles(objective: Objective, count: int) -> list[int]:
    alone = objective.with_terms(objective.terms)
    return sorted(range(objective.size), key=lambda member: alone([member], [1]))[:count]


def uniform(objective: Objective, size: Size) -> None:
    members = best_singles(objective, size.most)
    objective(members, np.ones(len(members)))


def one_plus_one(objective: Objective, size: Size, budget: int, rng: random.Random) -> None:
    """Lipizzaner's own search for weights, over the generators that are best alone."""
    members, source = best_singles(objective, size.most), np.random.default_rng(rng.getrandbits(64))
    weights = np.full(len(members), 1 / len(members))
    value = objective(members, weights)

    def cost_of(candidate: np.ndarray) -> float:
        if candidate is weights:
            return value
        return objective(members, candidate) if candidate.min() >= size.floor else np.inf

    for _ in range(budget - 1):
        weights = evolve(weights, cost_of, _SIGMA, source)
        value = objective.best.value
    objective.best = solution(value, members, weights)
