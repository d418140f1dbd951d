"""One cell's view of its neighbours, and what becomes of it during one generation."""

from collections.abc import Sequence

import numpy as np

from lipnode.node.cell import operators
from lipnode.node.cell.state import Cell, Centre, Individual
from lipnode.node.gan.trainer import Pair

GENERATOR, DISCRIMINATOR = SIDES = (0, 1)


class Neighbourhood:
    def __init__(self, cell: Cell, neighbours: Sequence[Centre], seed: int) -> None:
        self.cell = cell
        self.neighbours = neighbours
        self.rng = np.random.default_rng(seed)
        centres = [cell.centre, *neighbours]
        # By side: the cell's own individual, and then its neighbours'.
        self.populations: list[list[Individual]] = [
            [centre.generator for centre in centres],
            [centre.discriminator for centre in centres],
        ]
        # By side: the place in the population of the individual that the new centre descends from.
        self.parents = [0, 0]
        # The pair that is being worked on: selected, mutated, trained, and at last the new centre.
        self.pair = cell.pair

    def adopt(self, parents: Sequence[int]) -> None:
        """Go on from these individuals."""
        own, self.parents = self.cell.pair, list(parents)
        generator = operators.adopted(own.generator, self.parent(GENERATOR))
        discriminator = operators.adopted(own.discriminator, self.parent(DISCRIMINATOR))
        average = generator.weights if parents[GENERATOR] else own.average
        self.pair = Pair(generator, discriminator, average, own.balance)

    def keep_centre(self, side: int) -> None:
        """Drop one side's offspring for the old centre's individual."""
        own, self.parents[side] = self.cell.pair, 0
        if side == GENERATOR:
            self.pair = self.pair._replace(generator=own.generator, average=own.average)
        else:
            self.pair = self.pair._replace(discriminator=own.discriminator, balance=own.balance)

    def parent(self, side: int) -> Individual:
        return self.populations[side][self.parents[side]]

    def next_seed(self) -> int:
        return int(self.rng.integers(2**62))
