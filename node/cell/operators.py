"""The evolutionary operators, on one side of one neighbourhood. Index 0 is always the cell's own individual."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from lipnode.node.cell.state import Individual
from lipnode.node.config.schema import Evolution, Mutation
from lipnode.node.gan.learner import Trainee


def select(fitness: np.ndarray, evolution: Evolution, rng: np.random.Generator) -> int:
    """The winner of a tournament. A neighbour must beat the cell's own individual by the margin."""
    size = len(fitness) if evolution.tournament == "all" else min(evolution.tournament, len(fitness))
    entrants = sorted(rng.choice(len(fitness), size, replace=False).tolist())
    winner: int = min(entrants, key=lambda index: fitness[index] + (evolution.margin if index else 0))
    return winner


def mutate(rate: float, base_rate: float, mutation: Mutation, steps: int, rng: np.random.Generator) -> float:
    if mutation.kind == "gaussian":
        # The papers may mutate before each batch. A generation's mutations add up to one normal draw.
        rate += rng.normal(0, mutation.scale * math.sqrt(rng.binomial(steps, mutation.probability)))
    elif mutation.kind == "log-normal" and rng.random() < mutation.probability:
        rate *= math.exp(rng.normal(0, mutation.scale))
    return min(max(rate, base_rate / mutation.bound), base_rate * mutation.bound)


def survivor(fitness: np.ndarray, evolution: Evolution) -> int:
    """Who becomes the centre. The offspring is last, and wins ties.

    A cell alone always takes its offspring: judged only by its own past, it would stand still or collapse.
    """
    last = len(fitness) - 1
    if evolution.replacement == "offspring" or last == 1:
        return last
    return min(reversed(range(len(fitness))), key=lambda index: fitness[index])


def averaged(own: Trainee, kin: Sequence[Individual]) -> Trainee:
    return own._replace(weights=torch.stack([own.weights, *(each.weights for each in kin)]).mean(0)) if kin else own


def adopted(own: Trainee, population: Sequence[Individual], index: int) -> Trainee:
    """Another cell's weights start with a fresh optimiser: the cell's own moments describe another network."""
    return Trainee.starting(population[index].weights, population[index].rate) if index else own
