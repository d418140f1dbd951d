"""The evolutionary operators, on one side of one neighbourhood. Index 0 is always the cell's own individual."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from lipnode.node.cell.state import Individual
from lipnode.node.config.schema import Evolution, Mutation
from lipnode.node.gan.adam import NetworkState

# A neighbour's FID must be below this part of a cell's own to challenge it: scores are noisy, and a swap costs the
# cell its average.
_CLEARLY_BETTER = 0.7


def is_ruined(score: float, best_score: float, variance: float) -> bool:
    """Far worse than it has been, and nearly as bad as a collapse onto one point, whose FID is the data's variance."""
    return score > max(3 * best_score, variance / 2)


def screen(own: float | None, neighbours: dict[int, float]) -> list[int]:
    """Who may enter the tournament, by FID on the cell's own niche. A cell that is new or ruined has no score.

    A discriminator from another niche is no fair judge, so fitness alone would often swap a good cell for a stranger.
    """
    return [
        index for index, score in neighbours.items() if own is None or score < _CLEARLY_BETTER * own
    ] or [0]


def select(
    fitness: np.ndarray, entrants: Sequence[int], size: int, rng: np.random.Generator
) -> int:
    """The fittest of a tournament."""
    drawn: list[int] = rng.choice(entrants, min(size, len(entrants)), replace=False).tolist()
    return min(drawn, key=lambda index: (fitness[index], index))


def mutate(
    rate: float, base_rate: float, mutation: Mutation, steps: int, rng: np.random.Generator
) -> float:
    if mutation.kind == "gaussian":
        # The papers may mutate before each batch. A generation's mutations add up to one normal draw.
        rate += rng.normal(0, mutation.scale * math.sqrt(rng.binomial(steps, mutation.probability)))
    elif mutation.kind == "log-normal" and rng.random() < mutation.probability:
        rate *= math.exp(rng.normal(0, mutation.scale))
    return min(max(rate, base_rate / mutation.bound), base_rate * mutation.bound)


def offspring_survives(fitness: np.ndarray, evolution: Evolution) -> bool:
    """The offspring is last, and wins ties.

    A cell alone always takes its offspring: judged only by its own past, it would stand still or collapse.
    """
    return (
        evolution.replacement == "offspring" or len(fitness) == 2 or bool(fitness[-1] <= fitness[0])
    )


def averaged(own: NetworkState, kin: Sequence[Individual]) -> NetworkState:
    return (
        own._replace(weights=torch.stack([own.weights, *(each.weights for each in kin)]).mean(0))
        if kin
        else own
    )


def adopted(own: NetworkState, population: Sequence[Individual], index: int) -> NetworkState:
    """The cell keeps its own optimiser. A fresh one takes large first steps, and repeated, those collapse a grid."""
    return own._replace(weights=population[index].weights, rate=population[index].rate)
