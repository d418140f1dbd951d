"""The training step, written once for a stack of cells. Every tensor's first dimension is the cell.

A step never reads a value back from the device, so a run of steps can be captured as a CUDA graph.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from lipnode.node.gan.adam import StackedAdam
from lipnode.node.gan.batch import Batch, joined
from lipnode.node.gan.losses import Loss, rebalanced, variety_gap
from lipnode.node.gan.recipe import Recipe
from lipnode.node.gan.stack import Stack


def scores_of(discriminator: Stack, batch: Batch, batches: int = 1) -> Tensor:
    """A discriminator's scores, as cells × samples × however many it gives each."""
    samples, *told = batch.tensors()
    scores: Tensor = discriminator(samples, batches, *told)
    return scores.float().view(*samples.shape[:2], -1)


class Step:
    def __init__(self, recipe: Recipe, cells: int) -> None:
        training, device, dtype = recipe.training, recipe.device, recipe.dtype
        self._recipe, self._training = recipe, training
        self.generator = StackedAdam(recipe.generator, cells, training.betas, device, dtype)
        self.discriminator = StackedAdam(
            recipe.discriminator, cells, training.betas, device, dtype, training.weight_decay
        )
        has_autoencoder = any(loss.autoencoder for loss in recipe.losses)
        self._needs_variety = has_autoencoder and recipe.network.minibatch_deviation
        self.average = torch.zeros_like(self.generator.weights)
        self.balance = torch.zeros(cells, 1, device=device)
        # Whether each cell uses each of the run's losses, and the losses that are worth computing.
        self.uses = torch.zeros(len(training.loss), cells, dtype=torch.bool, device=device)
        self.active = list(range(len(training.loss)))
        self.loss_sums = torch.zeros(2, cells, device=device)
        self.origins = torch.zeros(
            cells, 1, *recipe.space.network_shape, device=device, dtype=dtype
        )
        self.rival_generator = self.generator.network
        self.rival_discriminator = Stack(recipe.discriminator, self.discriminator.network.rows)
        if training.opponent == "random":
            self.rival_generator = recipe.stack(recipe.generator, cells)
            self.rival_discriminator = recipe.stack(recipe.discriminator, cells)

    def __call__(self, real: Batch, noise: Tensor, discriminator_turn: bool) -> None:
        latents = real.latents(noise)
        fake = self._draw(self.generator.network, latents, real)
        shown_real, shown_fake = self._shown(real), self._shown(fake)
        real_scores = None
        if discriminator_turn and self._training.opponent == "selected":
            real_scores = self._train_discriminator(shown_real, shown_fake.map(Tensor.detach))
        elif discriminator_turn:
            with torch.no_grad():
                rival_fake = self._shown(self._draw(self.rival_generator, latents, real))
            self._train_discriminator(shown_real, rival_fake)
        losses = self._generator_losses(shown_real, shown_fake, real_scores)
        self.loss_sums[0].add_(losses.detach())
        if self._needs_variety:
            losses = losses + variety_gap(real.samples, fake.samples)
        if self._recipe.generator_term:
            losses = losses + self._recipe.generator_term(real, fake)
        if weight := self._recipe.kind.likelihood_weight:
            losses = losses + weight * self.generator.network(real.samples, True).mean(1)
        self.generator.descend(losses)
        self._update_average()

    def _draw(self, generator: Stack, latents: Tensor, real: Batch) -> Batch:
        return self._recipe.encoded(Batch(generator(latents), real.conditions))

    def _shown(self, batch: Batch) -> Batch:
        """A batch as a discriminator sees it: centred and augmented, if the recipe says so.

        Adam moves every weight by about the rate. An input that hardly varies, such as a blank
        margin, would add all those moves to every score, and drown what tells the samples apart.
        """
        recipe, samples = self._recipe, batch.samples
        if recipe.centred:
            samples = samples - self.origins
        if recipe.augmentation and not batch.features:
            samples = recipe.augmentation(samples)
        return batch._replace(samples=samples)

    def _train_discriminator(self, real: Batch, fake: Batch) -> Tensor:
        """Take one step. Returns the real samples' scores, which the generator's can use again."""
        network = self.discriminator.network
        scores = scores_of(network, joined([real, fake]), 2)
        real_scores, fake_scores = scores.flatten(1).chunk(2, 1)

        def judge(samples: Tensor) -> Tensor:
            batch = self._recipe.encoded(real._replace(samples=samples))
            return scores_of(network, batch).mean(2)

        def objective(loss: Loss) -> Tensor:
            weighed = fake_scores * self.balance if loss.autoencoder else fake_scores
            value = loss.discriminator(real_scores, weighed).mean(1)
            if loss.penalty is None:
                return value
            return value + self._training.penalty * loss.penalty(judge, real.samples, fake.samples)

        losses = self._each_cells(objective)
        self.discriminator.descend(losses)
        self.loss_sums[1].add_(losses.detach())
        for index in self.active:
            loss = self._recipe.losses[index]
            if loss.clip:
                self.discriminator.clip(torch.where(self.uses[index], loss.clip, torch.inf))
            if loss.autoencoder:
                balance = rebalanced(self.balance, real_scores.detach(), fake_scores.detach())
                self.balance.copy_(balance)
        return real_scores.detach()

    def _generator_losses(self, real: Batch, fake: Batch, real_scores: Tensor | None) -> Tensor:
        scores = scores_of(self.rival_discriminator, fake).flatten(1)
        if real_scores is None and any(loss.needs_real for loss in self._recipe.losses):
            with torch.no_grad():
                real_scores = scores_of(self.rival_discriminator, real).flatten(1)
        compared = scores if real_scores is None else real_scores
        return self._each_cells(lambda loss: loss.generator(compared, scores).mean(1))

    def _update_average(self) -> None:
        """A young generator's average covers about the last tenth of its steps."""
        if self._training.average_decay:
            share = (10 / (self.generator.steps + 9)).clamp_(min=1 - self._training.average_decay)
            self.average.lerp_(self.generator.weights, share)

    def _each_cells(self, objective: Callable[[Loss], Tensor]) -> Tensor:
        """Each cell's value of the loss that it uses."""
        first, *others = self.active
        losses = objective(self._recipe.losses[first])
        for index in others:
            losses = torch.where(self.uses[index], objective(self._recipe.losses[index]), losses)
        return losses
