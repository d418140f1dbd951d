"""One generation of Lipizzaner, for a stack of cells at once.

See Schmiedlechner et al. 2018 and Toutouh et al. 2019. Every published variant is a setting of
`Coevolution.generation`.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lipnode.node.cell import operators
from lipnode.node.cell.averaging import averaged
from lipnode.node.cell.fitness import AllPairsFitness, InferenceStack
from lipnode.node.cell.neighbourhood import DISCRIMINATOR, GENERATOR, SIDES, Neighbourhood
from lipnode.node.cell.resources import RunResources
from lipnode.node.cell.selection import OpenTournament, ScreenedTournament, needs_fresh_start
from lipnode.node.cell.state import Cell, Centre, Individual
from lipnode.node.gan.adam import NetworkState
from lipnode.node.gan.trainer import Pair, Trained, Trainer, TrainingInput
from lipnode.node.mixture import weights as mixing
from lipnode.node.scoring.profile import Profile

# No working network has a weight anywhere near this.
DIVERGED_WEIGHT = 1e4


class Outcome(NamedTuple):
    cell: Cell
    trained: Trained
    loss: str
    # The cells whose generator and discriminator the new centre descends from.
    parents: list[int]
    diverged: bool


class _Training(NamedTuple):
    given: TrainingInput
    trained: Trained
    diverged: bool


class Coevolution:
    def __init__(self, resources: RunResources, cells: int) -> None:
        self.size = cells
        self.trainer = Trainer(resources.recipe, resources.dataset, cells)
        self._resources, self._config = resources, resources.config
        self._evolution = resources.config.evolution
        self._inference = InferenceStack(resources.recipe, cells)
        self._tournament = (
            ScreenedTournament(resources) if self._evolution.screening else OpenTournament()
        )

    def generation(
        self,
        cells: Sequence[Cell],
        neighbours: Sequence[Sequence[Centre]],
        interrupted: Callable[[], bool] = lambda: False,
        progress: Callable[[float], float] = lambda _: 0.0,
    ) -> list[Outcome]:
        """Select, mutate, train, replace and score. The callables are those of `Trainer.train`."""
        hoods = [self._gather(*each) for each in zip(cells, neighbours, strict=True)]
        fitness = self._select(hoods) if self._evolution.selection else None
        for hood in hoods:
            self._mutate(hood)
        trainings = self._train(hoods, interrupted, progress)
        if fitness and self._evolution.replacement == "best":
            self._replace(hoods, fitness)
        profiles = self._profiles(hoods)
        return [
            self._outcome(hood, trainings[index], profiles.pick(index))
            for index, hood in enumerate(hoods)
        ]

    def _gather(self, cell: Cell, neighbours: Sequence[Centre]) -> Neighbourhood:
        """A cell's neighbourhood, once the cell has averaged with those of its niche."""
        resources = self._resources
        # A new cell is centred only now, when its niche's data is sure to be here.
        if cell.generation == 0 and not resources.plan.ancestors:
            cell = cell._replace(pair=resources.recentred(cell.pair, cell.number))
        kin = [centre for centre in neighbours if resources.are_kin(cell.number, centre.cell)]
        cell = averaged(cell, kin, resources.recipe)
        return Neighbourhood(cell, neighbours, resources.seed(cell))

    def _select(self, hoods: Sequence[Neighbourhood]) -> AllPairsFitness | None:
        """Evaluate all pairs and hold the tournaments, unless no fitness could change anything."""
        evolution = self._evolution
        entrants = [self._tournament.entrants(hood) for hood in hoods]
        replaces = evolution.replacement == "best" and any(hood.neighbours for hood in hoods)
        if not replaces and max(map(len, entrants)) == 1:
            for hood, (only,) in zip(hoods, entrants, strict=True):
                hood.adopt([only, only])
            return None
        fitness = self._fitness(hoods)
        generators, discriminators = ([hood.populations[side] for hood in hoods] for side in SIDES)
        results = fitness.enter(generators, discriminators)
        for hood, allowed, *by_side in zip(hoods, entrants, *results, strict=True):
            size = len(allowed) if evolution.tournament == "all" else evolution.tournament
            hood.adopt([operators.select(values, allowed, size, hood.rng) for values in by_side])
        return fitness

    def _fitness(self, hoods: Sequence[Neighbourhood]) -> AllPairsFitness:
        """Set up the evaluations, in which a neighbourhood is judged on its centre's own data."""
        resources, count = self._resources, self._evolution.fitness_samples
        rows = [resources.share(hood.cell.number).read(hood.cell.position, count) for hood in hoods]
        real = self.trainer.feed.batch(torch.stack(rows))
        origins = [resources.origin(hood.cell.number) for hood in hoods]
        known = [origin for origin in origins if origin is not None]
        origin = torch.stack(known)[:, None].to(real.samples.dtype) if known else 0
        noise = self._noise([hood.next_seed() for hood in hoods], count)
        return AllPairsFitness(self._inference, self._evolution, real, noise, origin)

    def _mutate(self, hood: Neighbourhood) -> None:
        """Mutate the learning rates. A fresh start from another niche first moves to this one."""
        resources, cell, recipe = self._resources, hood.cell, self._resources.recipe
        niches = resources.plan.cell_niches
        is_stranger = niches[hood.parent(GENERATOR).cell] != niches[cell.number]
        if is_stranger and needs_fresh_start(cell, resources):
            hood.pair = resources.recentred(hood.pair, cell.number)

        def mutated(state: NetworkState) -> NetworkState:
            first, mutation = recipe.training.learning_rate, self._evolution.mutation
            rate = operators.mutate(state.learning_rate, first, mutation, recipe.steps, hood.rng)
            return state._replace(learning_rate=rate)

        generator, discriminator = mutated(hood.pair.generator), mutated(hood.pair.discriminator)
        hood.pair = hood.pair._replace(generator=generator, discriminator=discriminator)

    def _train(
        self,
        hoods: Sequence[Neighbourhood],
        interrupted: Callable[[], bool],
        progress: Callable[[float], float],
    ) -> list[_Training]:
        """Make each neighbourhood's pair its offspring, unless that has diverged."""
        inputs = list(map(self._training_input, hoods))
        trained = self.trainer.train(inputs, interrupted, progress)
        diverged = _have_diverged([each.pair for each in trained])
        trainings = list(map(_Training, inputs, trained, diverged))
        for hood, training in zip(hoods, trainings, strict=True):
            hood.pair = _restarted(hood.pair) if training.diverged else training.trained.pair
        return trainings

    def _training_input(self, hood: Neighbourhood) -> TrainingInput:
        resources, cell, recipe = self._resources, hood.cell, self._resources.recipe
        return TrainingInput(
            pair=hood.pair,
            rows=resources.share(cell.number).read(cell.position, recipe.steps * recipe.batch_size),
            seed=hood.next_seed(),
            loss=int(hood.rng.integers(len(recipe.losses))),
            rival_generators=[each.weights for each in hood.populations[GENERATOR]],
            rival_discriminators=[each.weights for each in hood.populations[DISCRIMINATOR]],
            origin=resources.origin(cell.number),
        )

    def _replace(self, hoods: Sequence[Neighbourhood], fitness: AllPairsFitness) -> None:
        """Evaluate the offspring, and on each side keep the old centre if it is fitter."""
        results = fitness.enter(
            [[Individual.of(hood.pair.generator, hood.cell.number)] for hood in hoods],
            [[Individual.of(hood.pair.discriminator, hood.cell.number)] for hood in hoods],
        )
        for side in SIDES:
            for hood, values in zip(hoods, results[side], strict=True):
                if not operators.offspring_survives(values):
                    hood.keep_centre(side)

    def _profiles(self, hoods: Sequence[Neighbourhood]) -> Profile:
        """The profiles of the new centres' averaged generators."""
        resources, recipe = self._resources, self._resources.recipe
        count, seeds = self._config.score_samples, [hood.next_seed() for hood in hoods]
        latents = self._noise(seeds, count)
        if recipe.condition:
            conditions = [
                resources.conditions(hood.cell.number, count, seed + 1)
                for hood, seed in zip(hoods, seeds, strict=True)
            ]
            latents = torch.cat([latents, torch.stack(conditions).to(latents.dtype)], 2)
        # Batch norm runs on each batch's own statistics here, so no batch is smaller than a step's.
        size = max(recipe.batch_size, recipe.space.batch_on(recipe.device.type) // self.size)
        batches = latents.tensor_split(max(1, count // size), 1)
        averages = [hood.pair.average for hood in hoods]
        return resources.scorer.profile(self._inference.draw(averages, each) for each in batches)

    def _outcome(self, hood: Neighbourhood, training: _Training, profile: Profile) -> Outcome:
        resources, old, pair = self._resources, hood.cell, hood.pair
        score = resources.reference(old.number).fid(profile)
        starts_anew = hood.parents[GENERATOR] != 0 or old.best_score is None
        cell = Cell(
            number=old.number,
            generation=old.generation + 1,
            pair=pair,
            position=old.position + training.trained.steps * resources.recipe.batch_size,
            score=score,
            profile=profile,
            best_score=score if starts_anew else min(score, old.best_score or 0.0),
        )
        if self._config.mixture.method == "evolved":
            cell = cell._replace(mixture_weights=self._evolve_mixture(hood, profile))
        if resources.has_kin(old.number) and not self._config.lockstep:
            sides = zip(pair[:2], training.given.pair[:2], strict=True)
            cell = cell._replace(last_steps=[new.weights - was.weights for new, was in sides])
        loss = self._config.training.loss[training.given.loss]
        parents = [hood.parent(side).cell for side in SIDES]
        return Outcome(cell, training.trained, loss, parents, training.diverged)

    def _evolve_mixture(self, hood: Neighbourhood, own: Profile) -> tuple[float, ...]:
        """The neighbourhood's mixture weights after one step of their evolution."""
        search, around = self._config.mixture, self._resources.plan.neighbours(hood.cell.number)
        weights = np.array(hood.cell.mixture_weights or [1 / (len(around) + 1)] * (len(around) + 1))
        known = {each.cell: each.profile for each in hood.neighbours if each.profile is not None}
        pool = Profile.pool([own, *(known.get(cell, own) for cell in around)])
        reference = self._resources.scorer.reference

        def cost_of(candidate: np.ndarray) -> float:
            return mixing.cost(search.objective, reference, pool.mixed(candidate))

        return tuple(mixing.evolve(weights, cost_of, search.sigma, hood.rng).tolist())

    def _noise(self, seeds: Sequence[int], count: int) -> Tensor:
        recipe = self._resources.recipe
        rngs = [torch.Generator(recipe.device).manual_seed(seed) for seed in seeds]
        noise = [
            torch.randn(count, recipe.latent, generator=rng, device=rng.device) for rng in rngs
        ]
        return torch.stack(noise).to(recipe.dtype)


def _have_diverged(pairs: Sequence[Pair]) -> list[bool]:
    """Whether each pair has a huge weight, or a moment that no checkpoint could hold."""
    # NaN fails every comparison, so it counts as diverged too.
    healthy = []
    for states in ([pair.generator for pair in pairs], [pair.discriminator for pair in pairs]):
        weights = torch.stack([state.weights for state in states])
        moments = torch.stack([state.second_moment for state in states])
        healthy += [weights.abs().amax(1) < DIVERGED_WEIGHT, moments.amax(1) < torch.inf]
    return (~torch.stack(healthy).all(0)).tolist()


def _restarted(pair: Pair) -> Pair:
    """What a diverged cell goes back to: the selected weights, new optimisers, half the rates."""
    generator, discriminator = (
        NetworkState.starting(state.weights, state.learning_rate / 2) for state in pair[:2]
    )
    return Pair(generator, discriminator, pair.average)
