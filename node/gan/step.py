"""The training step, written once for a stack of cells. Every tensor's first dimension is the cell.

A step never reads a value back from the device, so a run of steps can be captured as a CUDA graph.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from lipnode.node.gan.adam import StackedAdam
from lipnode.node.gan.losses import LOSSES, WGAN_CLIP, Loss, rebalanced
from lipnode.node.gan.recipe import Recipe
from lipnode.node.gan.stack import Stack


class Step:
    def __init__(self, recipe: Recipe, cells: int) -> None:
        training, device = recipe.training, recipe.device
        self._training = training
        self.generator = StackedAdam(recipe.generator, cells, training.betas, device, recipe.dtype)
        self.discriminator = StackedAdam(
            recipe.discriminator, cells, training.betas, device, recipe.dtype, recipe.weight_decay
        )
        self.average = torch.zeros_like(self.generator.weights)
        self.balance = torch.zeros(cells, 1, device=device)
        # Whether each cell uses each of the run's losses, and the losses that are worth computing.
        self.uses = torch.zeros(len(training.loss), cells, dtype=torch.bool, device=device)
        self.active = list(range(len(training.loss)))
        self.loss_sums = torch.zeros(2, cells, device=device)
        self._losses = recipe.losses
        self._needs_real = any(
            name == "relativistic" or name not in LOSSES for name in training.loss
        )
        self.origins = torch.zeros(
            cells, 1, *recipe.space.network_shape, device=device, dtype=recipe.dtype
        )
        self._centred, self._augmentation = recipe.centred, recipe.augmentation
        self.rival_generator = self.generator.network
        self.rival_discriminator = Stack(recipe.discriminator, self.discriminator.network.rows)
        if training.opponent == "random":
            self.rival_generator = recipe.stack(recipe.generator, cells)
            self.rival_discriminator = recipe.stack(recipe.discriminator, cells)

    def __call__(self, real: Tensor, latents: Tensor, discriminator_turn: bool) -> None:
        real, fake = self._shown(real), self._shown(self.generator.network(latents))
        judged_real = None
        if discriminator_turn and self._training.opponent == "selected":
            judged_real = self._train_discriminator(real, fake.detach())
        elif discriminator_turn:
            with torch.no_grad():
                rival_fake = self._shown(self.rival_generator(latents))
            self._train_discriminator(real, rival_fake)
        self._train_generator(real, fake, judged_real)

    def _shown(self, samples: Tensor) -> Tensor:
        """Samples as a discriminator sees them.

        Adam moves every weight by about the rate. An input that hardly varies, such as a blank margin, would add all
        those moves to every score, and drown what tells the samples apart.
        """
        samples = samples - self.origins if self._centred else samples
        return self._augmentation(samples) if self._augmentation else samples

    def _train_discriminator(self, real: Tensor, fake: Tensor) -> Tensor:
        """Returns the real samples' scores, which the generator's step can use again."""
        network = self.discriminator.network
        scores: Tensor = network(joined([real, fake]), 2)
        real_scores, fake_scores = scores.float().chunk(2, 1)

        def objective(loss: Loss) -> Tensor:
            value = loss.discriminator(
                real_scores, fake_scores * self.balance if loss.balanced else fake_scores
            )
            if loss.penalty is None:
                return value.mean(1)
            return value.mean(1) + self._training.penalty * loss.penalty(network, real, fake)

        losses = self._each_cells(objective)
        self.discriminator.descend(losses)
        self.loss_sums[1].add_(losses.detach())
        for index in self.active:
            if self._losses[index].clips_weights:
                limit = torch.where(self.uses[index], WGAN_CLIP, torch.inf)[:, None]
                self.discriminator.weights.clamp_(-limit, limit)
                self.discriminator.refresh()
            if self._losses[index].balanced:
                self.balance.copy_(
                    rebalanced(self.balance, real_scores.detach(), fake_scores.detach())
                )
        return real_scores.detach()

    def _train_generator(self, real: Tensor, fake: Tensor, judged_real: Tensor | None) -> None:
        scores = self.rival_discriminator(fake).float()
        if judged_real is None and self._needs_real:
            with torch.no_grad():
                judged_real = self.rival_discriminator(real).float()
        real_scores = scores if judged_real is None else judged_real
        losses = self._each_cells(lambda loss: loss.generator(real_scores, scores).mean(1))
        self.loss_sums[0].add_(losses.detach())
        self.generator.descend(losses)
        if self._training.average_decay:
            # A young generator's average covers about the last tenth of its steps, and so forgets its start.
            share = (10 / (self.generator.steps + 9)).clamp_(min=1 - self._training.average_decay)
            self.average.lerp_(self.generator.weights, share)

    def _each_cells(self, objective: Callable[[Loss], Tensor]) -> Tensor:
        """Each cell's value of the loss that it uses."""
        first, *others = self.active
        losses = objective(self._losses[first])
        for index in others:
            losses = torch.where(self.uses[index], objective(self._losses[index]), losses)
        return losses


def joined(batches: Sequence[Tensor]) -> Tensor:
    """Each cell's batches end to end. Images stay channels-last, which `cat` keeps only for four dimensions."""
    return torch.cat([batch.movedim(2, -1) for batch in batches], 1).movedim(-1, 2)
