"""The paper's two genetic algorithms.

Weights are whole hundredths that sum to 100, so a mixture has at most 100 members.
"""

import random
from collections.abc import Callable
from typing import NamedTuple

from lipnode.node.assembly.objective import Objective

POPULATION = 100
TOURNAMENT = 3
CROSSOVER = 0.8
MUTATION = 0.2
TOTAL = 100


class Genome(NamedTuple):
    """A mixture of its first `size` genes. The rest of the paper's permutation is left implicit."""

    size: int
    generators: list[int]
    weights: list[int]


class Restricted:
    """REO: mixtures of exactly `most` generators."""

    def __init__(self, pool: int, most: int, rng: random.Random) -> None:
        self._pool, self._most, self._rng = pool, most, rng

    def create(self) -> Genome:
        rng, size = self._rng, self._first_size()
        cuts = sorted(rng.sample(range(1, TOTAL), size - 1))
        weights = [end - start for start, end in zip([0, *cuts], [*cuts, TOTAL], strict=True)]
        dormant = [rng.randint(1, 2 * TOTAL // self._most) for _ in range(self._most - size)]
        return Genome(size, rng.sample(range(self._pool), self._most), weights + dormant)

    def cross(self, first: Genome, second: Genome) -> tuple[Genome, Genome]:
        start, end = sorted(self._rng.sample(range(self._most + 1), 2))

        def child(own: Genome, other: Genome) -> Genome:
            generators, weights = own.generators.copy(), own.weights.copy()
            generators[start:end] = other.generators[start:end]
            weights[start:end] = self._crossed(own.weights[start:end], other.weights[start:end])
            return self._repaired(Genome(own.size, generators, weights))

        return child(first, second), child(second, first)

    def mutate(self, genome: Genome) -> Genome:
        """With equal chance: a generator, a weight, or both."""
        rng, generators, weights = self._rng, genome.generators.copy(), genome.weights.copy()
        gene, kind = rng.randrange(genome.size), rng.randrange(3)
        if kind != 1:
            newcomer = self._other_than(generators[: genome.size], generators[gene])
            generators = [generators[gene] if each == newcomer else each for each in generators]
            generators[gene] = newcomer
        if kind != 0:
            weights[gene] = rng.randint(1, min(TOTAL, 2 * TOTAL // genome.size))
        return self._repaired(Genome(genome.size, generators, weights))

    def _first_size(self) -> int:
        return self._most

    def _crossed(self, own: list[int], other: list[int]) -> list[int]:
        return [(a + b + 1) // 2 for a, b in zip(own, other, strict=True)]

    def _other_than(self, taken: list[int], otherwise: int) -> int:
        while len(set(taken)) < self._pool:
            if (generator := self._rng.randrange(self._pool)) not in taken:
                return generator
        return otherwise

    def _repaired(self, genome: Genome) -> Genome:
        """No generator twice, and active weights that are positive and sum to the total."""
        size, generators, weights = genome
        if len(set(generators)) < len(generators):
            for gene, generator in enumerate(generators):
                if generator in generators[:gene]:
                    generators[gene] = self._other_than(generators, generator)
        total = sum(weights[:size])
        active = [max(1, round(weight * TOTAL / total)) for weight in weights[:size]]
        while excess := sum(active) - TOTAL:
            gene = self._rng.randrange(size)
            active[gene] = max(1, active[gene] + (-1 if excess > 0 else 1))
        return Genome(size, generators, active + weights[size:])


class NonRestricted(Restricted):
    """NREO: mixtures of at most `most` generators.

    Crossover swaps weights, and a fourth kind of mutation draws a new size.
    """

    def mutate(self, genome: Genome) -> Genome:
        if self._rng.randrange(4):
            return super().mutate(genome)
        return self._repaired(
            Genome(self._first_size(), genome.generators.copy(), genome.weights.copy())
        )

    def _first_size(self) -> int:
        return self._rng.randint(1, self._most)

    def _crossed(self, own: list[int], other: list[int]) -> list[int]:
        return other


def _evaluator(objective: Objective) -> Callable[[Genome], tuple[float, Genome]]:
    return lambda genome: (
        objective(genome.generators[: genome.size], genome.weights[: genome.size]),
        genome,
    )


def evolve(objective: Objective, coding: Restricted, budget: int, rng: random.Random) -> None:
    """Generational, with tournaments. The answer is the best that the objective ever saw."""
    evaluate = _evaluator(objective)
    population = [evaluate(coding.create()) for _ in range(min(POPULATION, budget))]
    while objective.evaluations < budget:
        parents = [
            min(rng.choices(population, k=TOURNAMENT), key=lambda each: each[0])[1]
            for _ in population
        ]
        children: list[Genome] = []
        for pair in zip(parents[::2], parents[1::2], strict=True):
            children += coding.cross(*pair) if rng.random() < CROSSOVER else pair
        mutants = [coding.mutate(child) if rng.random() < MUTATION else child for child in children]
        population = [evaluate(genome) for genome in mutants[: budget - objective.evaluations]]


def search_at_random(objective: Objective, coding: Restricted, budget: int) -> None:
    evaluate = _evaluator(objective)
    for _ in range(budget):
        evaluate(coding.create())
