"""All-pairs evaluation: every generator of a neighbourhood against every discriminator, for a stack of cells.

Fitness is a loss, so lower is fitter. It never depends on the loss that a cell trains with.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from lipnode.node.cell.state import Individual
from lipnode.node.config.schema import Evolution
from lipnode.node.gan.losses import cross_entropy
from lipnode.node.gan.recipe import Recipe
from lipnode.node.gan.stack import Stack
from lipnode.node.gan.step import joined

Populations = Sequence[Sequence[Individual]]
Fitness = list[np.ndarray]

_COMBINE: dict[str, Callable[..., np.ndarray]] = {
    "average": np.mean,
    "worst": np.max,
    "best": np.min,
}


class Arena:
    """Runs any weights without training them, one row for each cell."""

    def __init__(self, recipe: Recipe, cells: int) -> None:
        self._generator = recipe.stack(recipe.generator, cells)
        self._discriminator = recipe.stack(recipe.discriminator, cells)

    @torch.no_grad()
    def draw(self, generators: Sequence[Tensor], latents: Tensor) -> Tensor:
        samples: Tensor = _loaded(self._generator, generators)(latents)
        return samples

    @torch.no_grad()
    def judge(self, discriminators: Sequence[Tensor], samples: Tensor, batches: int) -> Tensor:
        """Scores, as cells×batches×samples."""
        scores: Tensor = _loaded(self._discriminator, discriminators)(samples, batches)
        return scores.float().view(len(scores), batches, -1)


class Contest:
    """One generation's evaluations. Each generator draws once, and each pair meets once."""

    def __init__(
        self,
        arena: Arena,
        evolution: Evolution,
        real: Tensor,
        latents: Tensor,
        origin: Tensor | int = 0,
    ) -> None:
        self._arena, self._evolution, self._latents, self._origin = (
            arena,
            evolution,
            latents,
            origin,
        )
        self._batches = [real - origin]
        self._discriminators: list[list[Tensor]] = []
        self._scores: list[Tensor] = []
        self._present = np.zeros((len(real), 0), bool)

    def enter(
        self, generators: Populations, discriminators: Populations
    ) -> tuple[Fitness, Fitness]:
        """Add each cell's individuals. Returns the fitness of all that it has entered so far, in order."""
        arena, sizes = self._arena, np.array([len(population) for population in generators])
        new = [arena.draw(column, self._latents) - self._origin for column in _columns(generators)]
        self._batches += new
        self._present = np.hstack([self._present, np.arange(len(new)) < sizes[:, None]])
        if self._discriminators:
            samples = joined(new)
            self._scores = [
                torch.cat([scores, arena.judge(column, samples, len(new))], 1)
                for scores, column in zip(self._scores, self._discriminators, strict=True)
            ]
        samples = joined(self._batches)
        for column in _columns(discriminators):
            self._discriminators.append(column)
            self._scores.append(arena.judge(column, samples, len(self._batches)))
        scores = torch.stack(
            self._scores, 1
        )  # cells × discriminators × (real, then each generator) × samples
        tables = torch.stack(
            pair_losses(scores[:, :, :1], scores[:, :, 1:], self._evolution.measure), 1
        )
        combine = _COMBINE[self._evolution.fitness]
        kept = [
            table[:, here][:, :, here]
            for table, here in zip(tables.cpu().numpy(), self._present, strict=True)
        ]
        return [combine(table[0], 0) for table in kept], [combine(table[1], 1) for table in kept]


def pair_losses(real: Tensor, fake: Tensor, measure: str) -> tuple[Tensor, Tensor]:
    """The generator's and the discriminator's loss from their scores, which lie along the last dimension."""
    if measure == "bce":
        return softplus(-fake).mean(-1), cross_entropy(real, fake).mean(-1)
    # The chance that a fake outscores a real sample. No rescaling of scores changes it, so any two critics compare.
    ranked, fake = real.sort().values.expand_as(fake).contiguous(), fake.contiguous()
    beaten = torch.searchsorted(ranked, fake) + torch.searchsorted(ranked, fake, right=True)
    fooled = beaten.float().mean(-1) / (2 * ranked.shape[-1])
    return 1 - fooled, fooled


def _columns(populations: Populations) -> list[list[Tensor]]:
    """Every cell's first individual, then every cell's second, and so on. A smaller population repeats its last."""
    longest = max(map(len, populations))
    return [
        [each[min(place, len(each) - 1)].weights for each in populations]
        for place in range(longest)
    ]


def _loaded(stack: Stack, rows: Sequence[Tensor]) -> Stack:
    stack.rows.copy_(torch.stack(list(rows)))
    return stack
