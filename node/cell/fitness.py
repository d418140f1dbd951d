"""All-pairs evaluation: each generator of a neighbourhood against each of its discriminators.

Fitness is a loss, so lower is fitter. It never depends on the loss that a cell trains with.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from lipnode.node.cell.state import Individual
from lipnode.node.config.schema import Evolution
from lipnode.node.gan.batch import Batch, joined
from lipnode.node.gan.losses import cross_entropy
from lipnode.node.gan.recipe import Recipe
from lipnode.node.gan.stack import Stack
from lipnode.node.gan.step import scores_of

# Both have an item for each cell of the stack.
Populations = Sequence[Sequence[Individual]]
Fitness = list[np.ndarray]

_COMBINE: dict[str, Callable[..., np.ndarray]] = {
    "average": np.mean,
    "worst": np.max,
    "best": np.min,
}


class InferenceStack:
    """Runs any weights without training them, one row for each cell."""

    def __init__(self, recipe: Recipe, cells: int) -> None:
        self.recipe = recipe
        self._generator = recipe.stack(recipe.generator, cells)
        self._discriminator = recipe.stack(recipe.discriminator, cells)

    @torch.no_grad()
    def draw(self, generators: Sequence[Tensor], latents: Tensor) -> Tensor:
        samples: Tensor = _loaded(self._generator, generators)(latents)
        return samples

    @torch.no_grad()
    def judge(self, discriminators: Sequence[Tensor], batches: Sequence[Batch]) -> Tensor:
        """Scores, as cells × batches × samples."""
        stack = _loaded(self._discriminator, discriminators)
        scores = scores_of(stack, joined(batches), len(batches)).mean(2)
        return scores.view(len(scores), len(batches), -1)


class AllPairsFitness:
    """One generation's evaluations. Each generator draws once, and each pair meets once."""

    def __init__(
        self,
        stack: InferenceStack,
        evolution: Evolution,
        real: Batch,
        noise: Tensor,
        origin: Tensor | int = 0,
    ) -> None:
        self._stack, self._evolution, self._origin = stack, evolution, origin
        self._real, self._latents = real, real.latents(noise)
        self._batches = [real._replace(samples=real.samples - origin)]
        self._discriminators: list[list[Tensor]] = []
        self._scores: list[Tensor] = []
        self._present = np.zeros((len(noise), 0), bool)

    def enter(
        self, generators: Populations, discriminators: Populations
    ) -> tuple[Fitness, Fitness]:
        """Add each cell's individuals. Returns the fitness of all that it has entered, in order."""
        fakes = list(map(self._fake, _columns(generators)))
        self._batches += fakes
        sizes = np.array([len(population) for population in generators])
        self._present = np.hstack([self._present, np.arange(len(fakes)) < sizes[:, None]])
        self._scores = [
            torch.cat([scores, self._stack.judge(column, fakes)], 1)
            for scores, column in zip(self._scores, self._discriminators, strict=True)
        ]
        for column in _columns(discriminators):
            self._discriminators.append(column)
            self._scores.append(self._stack.judge(column, self._batches))
        # cells × discriminators × (real, then each generator) × samples
        scores = torch.stack(self._scores, 1)
        losses = pair_losses(scores[:, :, :1], scores[:, :, 1:], self._evolution.measure)
        tables = torch.stack(losses, 1).cpu().numpy()
        kept = [each[:, at][:, :, at] for each, at in zip(tables, self._present, strict=True)]
        combine = _COMBINE[self._evolution.fitness]
        return [combine(each[0], 0) for each in kept], [combine(each[1], 1) for each in kept]

    def _fake(self, generators: Sequence[Tensor]) -> Batch:
        samples = self._stack.draw(generators, self._latents) - self._origin
        return self._stack.recipe.encoded(Batch(samples, self._real.conditions))


def pair_losses(real: Tensor, fake: Tensor, measure: str) -> tuple[Tensor, Tensor]:
    """The generator's and the discriminator's loss, from scores along the last dimension."""
    if measure == "bce":
        return softplus(-fake).mean(-1), cross_entropy(real, fake).mean(-1)
    # The chance that a fake outscores a real sample. No rescaling of scores changes it, so any two
    # discriminators compare.
    ranked, fake = real.sort().values.expand_as(fake).contiguous(), fake.contiguous()
    beaten = torch.searchsorted(ranked, fake) + torch.searchsorted(ranked, fake, right=True)
    fooled = beaten.float().mean(-1) / (2 * ranked.shape[-1])
    return 1 - fooled, fooled


def _columns(populations: Populations) -> list[list[Tensor]]:
    """Each cell's first individual, then each one's second, and so on; the last fills any gap."""
    longest = max(map(len, populations))
    return [
        [each[min(place, len(each) - 1)].weights for each in populations]
        for place in range(longest)
    ]


def _loaded(stack: Stack, rows: Sequence[Tensor]) -> Stack:
    stack.rows.copy_(torch.stack(list(rows)))
    return stack
