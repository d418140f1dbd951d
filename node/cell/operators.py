"""The evolutionary operators, on one side of one neighbourhood. Place 0 is the cell's own."""

import math
from collections.abc import Sequence

import numpy as np

from lipnode.node.cell.state import Individual
from lipnode.node.config.schema import Mutation
from lipnode.node.gan.adam import NetworkState


def select(
    fitness: np.ndarray, entrants: Sequence[int], size: int, rng: np.random.Generator
) -> int:
    """The fittest of a tournament."""
    drawn: list[int] = rng.choice(entrants, min(size, len(entrants)), replace=False).tolist()
    return min(drawn, key=lambda place: (fitness[place], place))


def mutate(
    learning_rate: float, first: float, mutation: Mutation, steps: int, rng: np.random.Generator
) -> float:
    """The next learning rate, within the mutation's bound of the `first`."""
    if mutation.kind == "gaussian":
        # The papers may mutate before each batch. A generation's mutations add up to one draw.
        mutations = rng.binomial(steps, mutation.probability)
        learning_rate += rng.normal(0, mutation.scale * math.sqrt(mutations))
    elif mutation.kind == "log-normal" and rng.random() < mutation.probability:
        learning_rate *= math.exp(rng.normal(0, mutation.scale))
    return min(max(learning_rate, first / mutation.bound), first * mutation.bound)


def offspring_survives(fitness: np.ndarray) -> bool:
    """Whether the offspring, which is last, is as fit as the old centre.

    A cell alone always takes its offspring: judged only by its own past, it would stand still.
    """
    return len(fitness) == 2 or bool(fitness[-1] <= fitness[0])


def adopted(own: NetworkState, parent: Individual) -> NetworkState:
    """The parent's network with the cell's own optimiser.

    A fresh optimiser takes large first steps, and repeated, those collapse a grid.
    """
    return own._replace(weights=parent.weights, learning_rate=parent.learning_rate)
