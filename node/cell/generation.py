"""One generation of Lipizzaner (Schmiedlechner et al. 2018; Toutouh et al. 2019), for a stack of cells at once.

Evaluate the neighbourhood, select, mutate, train, evaluate again, replace the centre. Every published variant
is a setting of this loop.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lipnode.node.cell import operators
from lipnode.node.cell.fitness import Arena, Contest
from lipnode.node.cell.resources import RunResources
from lipnode.node.cell.state import Cell, Centre, Individual
from lipnode.node.gan.adam import NetworkState
from lipnode.node.gan.trainer import Pair, Trained, Trainer, TrainingInput
from lipnode.node.mixture import weights as mixing
from lipnode.node.scoring.profile import Profile

# No working network has a weight anywhere near this.
DIVERGED_WEIGHT = 1e4
GENERATOR, DISCRIMINATOR = SIDES = (0, 1)


class Outcome(NamedTuple):
    cell: Cell
    trained: Trained
    loss: str
    # The cells whose generator and discriminator the new centre descends from.
    parents: list[int]
    diverged: bool


@dataclass
class _Neighbourhood:
    cell: Cell
    neighbours: Sequence[Centre]
    rng: np.random.Generator
    # By side: the cell's own individual, then its neighbours'.
    populations: list[list[Individual]]
    selected: list[int] = field(default_factory=lambda: [0, 0])

    def selected_pair(self) -> Pair:
        own, sides = self.cell.pair, self.selected
        generator = operators.adopted(own.generator, self.populations[GENERATOR], sides[GENERATOR])
        discriminator = operators.adopted(
            own.discriminator, self.populations[DISCRIMINATOR], sides[DISCRIMINATOR]
        )
        return Pair(
            generator,
            discriminator,
            generator.weights if sides[GENERATOR] else own.average,
            own.balance,
        )


class Coevolution:
    def __init__(self, resources: RunResources, cells: int) -> None:
        self.size = cells
        self.trainer = Trainer(resources.recipe, resources.dataset, cells)
        self._resources, self._config = resources, resources.config
        self._arena = Arena(resources.recipe, cells)

    def generation(
        self,
        cells: Sequence[Cell],
        neighbours: Sequence[Sequence[Centre]],
        interrupted: Callable[[], bool] = bool,
    ) -> list[Outcome]:
        hoods = [self._gather(cell, around) for cell, around in zip(cells, neighbours, strict=True)]
        contest = self._select(hoods) if self._config.evolution.selection else None
        lessons = [self._lesson(hood) for hood in hoods]
        trained = self.trainer.train(lessons, interrupted)
        healthy = _are_healthy([each.pair for each in trained])
        offspring = [
            t.pair if ok else _restarted(each.pair)
            for t, each, ok in zip(trained, lessons, healthy, strict=True)
        ]
        centres, parents = self._replace(hoods, offspring, contest)
        profiles = self._profiles(hoods, centres)
        return [
            Outcome(
                self._successor(
                    hood, centres[index], profiles.pick(index), trained[index].steps, parents[index]
                ),
                trained[index],
                self._config.training.loss[lessons[index].loss],
                [hood.populations[side][parents[index][side]].cell for side in SIDES],
                not healthy[index],
            )
            for index, hood in enumerate(hoods)
        ]

    def _gather(self, cell: Cell, neighbours: Sequence[Centre]) -> _Neighbourhood:
        """A cell first averages with those of its niche, unless they lag and would hold it back."""
        # A newborn settles only now, when its niche's data is sure to be here.
        if not (cell.generation or self._resources.plan.ancestors):
            cell = cell._replace(pair=self._resources.settled(cell.pair, cell.number))
        kin = [
            n
            for n in neighbours
            if self._resources.are_kin(cell.number, n.cell) and n.generation >= cell.generation - 1
        ]
        pair = cell.pair._replace(
            generator=operators.averaged(cell.pair.generator, [each.generator for each in kin]),
            discriminator=operators.averaged(
                cell.pair.discriminator, [each.discriminator for each in kin]
            ),
        )
        cell = cell._replace(pair=pair)
        centres = [cell.centre, *neighbours]
        populations = [
            [each.generator for each in centres],
            [each.discriminator for each in centres],
        ]
        return _Neighbourhood(
            cell, neighbours, np.random.default_rng(self._resources.seed(cell)), populations
        )

    def _select(self, hoods: Sequence[_Neighbourhood]) -> Contest | None:
        """Evaluate all pairs and hold the tournaments, unless no fitness could change anything."""
        evolution, entrants = self._config.evolution, [self._entrants(hood) for hood in hoods]
        replaces = evolution.replacement == "best" and any(hood.neighbours for hood in hoods)
        if not replaces and max(map(len, entrants)) == 1:
            for hood, (only,) in zip(hoods, entrants, strict=True):
                hood.selected = [only, only]
            return None
        contest = self._contest(hoods)
        fitness = contest.enter(*([hood.populations[side] for hood in hoods] for side in SIDES))
        for hood, allowed, *by_side in zip(hoods, entrants, *fitness, strict=True):
            size = len(allowed) if evolution.tournament == "all" else evolution.tournament
            hood.selected = [
                operators.select(values, allowed, size, hood.rng) for values in by_side
            ]
        return contest

    def _entrants(self, hood: _Neighbourhood) -> list[int]:
        if not self._config.evolution.screening:
            return list(range(1 + len(hood.neighbours)))
        cell, reference = hood.cell, self._resources.reference(hood.cell.number)
        own = self._standing(cell)
        # Kin have just been averaged in, so they matter here only to a cell that needs a fresh start.
        trained = [
            (index, each) for index, each in enumerate(hood.neighbours, 1) if each.generation
        ]
        kin = {index for index, each in trained if self._resources.are_kin(cell.number, each.cell)}
        scores = {
            index: reference.fid(each.profile)
            for index, each in trained
            if each.profile and (index in kin) == (own is None and bool(kin))
        }
        return operators.screen(own, scores)

    def _standing(self, cell: Cell) -> float | None:
        """Its score, unless it is new or ruined."""
        variance = self._resources.reference(cell.number).variance
        if cell.score is None or operators.is_ruined(
            cell.score, cell.best_score or cell.score, variance
        ):
            return None
        return cell.score

    def _contest(self, hoods: Sequence[_Neighbourhood]) -> Contest:
        """All of a neighbourhood is judged on the centre's own share of the data."""
        resources, count = self._resources, self._config.evolution.fitness_samples
        rows = torch.stack(
            [resources.share(hood.cell.number).read(hood.cell.position, count) for hood in hoods]
        )
        real = resources.dataset.batch(rows).to(resources.recipe.dtype)
        origins = [
            mean for hood in hoods if (mean := resources.origin(hood.cell.number)) is not None
        ]
        origin = torch.stack(origins)[:, None].to(real.dtype) if origins else 0
        return Contest(
            self._arena, self._config.evolution, real, self._latents(hoods, count), origin
        )

    def _lesson(self, hood: _Neighbourhood) -> TrainingInput:
        recipe, cell = self._resources.recipe, hood.cell

        def mutated(trainee: NetworkState) -> NetworkState:
            mutation = self._config.evolution.mutation
            rate = operators.mutate(
                trainee.rate, recipe.learning_rate, mutation, recipe.steps, hood.rng
            )
            return trainee._replace(rate=rate)

        pair, niches = hood.selected_pair(), self._resources.plan.cell_niches
        parent = hood.populations[GENERATOR][hood.selected[GENERATOR]].cell
        if niches[parent] != niches[cell.number] and self._standing(cell) is None:
            pair = self._resources.settled(pair, cell.number)
        return TrainingInput(
            pair._replace(
                generator=mutated(pair.generator), discriminator=mutated(pair.discriminator)
            ),
            self._resources.share(cell.number).read(
                cell.position, recipe.steps * recipe.batch_size
            ),
            _seed(hood.rng),
            int(hood.rng.integers(len(recipe.losses))),
            [each.weights for each in hood.populations[GENERATOR]],
            [each.weights for each in hood.populations[DISCRIMINATOR]],
            self._resources.origin(cell.number),
        )

    def _replace(
        self, hoods: Sequence[_Neighbourhood], offspring: list[Pair], contest: Contest | None
    ) -> tuple[list[Pair], list[list[int]]]:
        """The new centres, and the index of each side's parent in its population."""
        evolution = self._config.evolution
        if contest is None or evolution.replacement == "offspring":
            return offspring, [hood.selected for hood in hoods]
        fitness = contest.enter(
            [[Individual(pair.generator.weights, pair.generator.rate, -1)] for pair in offspring],
            [
                [Individual(pair.discriminator.weights, pair.discriminator.rate, -1)]
                for pair in offspring
            ],
        )
        centres, parents = [], []
        for hood, child, *by_side in zip(hoods, offspring, *fitness, strict=True):
            won = [operators.offspring_survives(values, evolution) for values in by_side]
            parents.append([hood.selected[side] if won[side] else 0 for side in SIDES])
            first, second = (child if won[side] else hood.cell.pair for side in SIDES)
            centres.append(
                Pair(first.generator, second.discriminator, first.average, second.balance)
            )
        return centres, parents

    def _profiles(self, hoods: Sequence[_Neighbourhood], centres: Sequence[Pair]) -> Profile:
        resources, averages = self._resources, [pair.average for pair in centres]
        latents = self._latents(hoods, self._config.score_samples)
        # Batch norm runs on each batch's own statistics here, so batches stay as large as in training.
        size = max(
            resources.recipe.batch_size,
            resources.recipe.space.batch_on(resources.device.type) // self.size,
        )
        batches = latents.tensor_split(max(1, latents.shape[1] // size), 1)
        return resources.scorer.profile(self._arena.draw(averages, batch) for batch in batches)

    def _successor(
        self, hood: _Neighbourhood, pair: Pair, profile: Profile, steps: int, parents: list[int]
    ) -> Cell:
        cell, reference = hood.cell, self._resources.reference(hood.cell.number)
        score, evolves = reference.fid(profile), self._config.mixture.method == "evolved"
        return Cell(
            cell.number,
            cell.generation + 1,
            pair,
            cell.position + steps * self._resources.recipe.batch_size,
            score,
            profile,
            self._evolve_mixture(hood, profile) if evolves else (),
            score if parents[GENERATOR] or cell.best_score is None else min(score, cell.best_score),
        )

    def _evolve_mixture(self, hood: _Neighbourhood, own: Profile) -> tuple[float, ...]:
        search, around = self._config.mixture, self._resources.plan.neighbours(hood.cell.number)
        weights = np.array(hood.cell.mixture_weights or [1 / (len(around) + 1)] * (len(around) + 1))
        known = {each.cell: each.profile for each in hood.neighbours if each.profile is not None}
        pool = Profile.pool([own, *(known.get(cell, own) for cell in around)])
        reference = self._resources.scorer.reference

        def cost_of(candidate: np.ndarray) -> float:
            return mixing.cost(search.objective, reference, pool.mixed(candidate))

        return tuple(mixing.evolve(weights, cost_of, search.sigma, hood.rng).tolist())

    def _latents(self, hoods: Sequence[_Neighbourhood], count: int) -> Tensor:
        recipe = self._resources.recipe
        sources = [torch.Generator(recipe.device).manual_seed(_seed(hood.rng)) for hood in hoods]
        noise = [
            torch.randn(count, recipe.latent, generator=source, device=recipe.device)
            for source in sources
        ]
        return torch.stack(noise).to(recipe.dtype)


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**62))


def _are_healthy(pairs: Sequence[Pair]) -> list[bool]:
    """NaN fails every comparison, so it counts as diverged too. The moments are tested as a checkpoint keeps them."""
    verdicts = []
    for sides in zip(*((pair.generator, pair.discriminator) for pair in pairs), strict=True):
        verdicts.append(
            torch.stack([side.weights for side in sides]).abs().amax(1) < DIVERGED_WEIGHT
        )
        verdicts.append(torch.stack([side.second_moment for side in sides]).amax(1) < torch.inf)
    return torch.stack(verdicts).all(0).tolist()


def _restarted(pair: Pair) -> Pair:
    """What a diverged cell goes back to: the selected weights, with fresh optimisers and half the rates."""
    generator, discriminator = (
        NetworkState.starting(side.weights, side.rate / 2)
        for side in (pair.generator, pair.discriminator)
    )
    return Pair(generator, discriminator, pair.average)
