"""One cluster-conditional GAN (Liu et al. 2020): the strongest single-machine rival to a grid of
niches.

It has a cell's networks and recipe. The generator is told the niche, and the discriminator has a
head for each.
"""

import copy

import torch
from torch import nn
from torch.nn.functional import softplus
from torch.optim.swa_utils import update_bn

from lipnode.node.gan.networks import build_discriminator, build_generator


class Conditional:
    def __init__(self, resources):
        config, space, device = resources.config, resources.dataset.space, resources.device
        self._resources, self._steps = resources, 0
        cells = [resources.plan.cell_niches.index(n) for n in range(len(resources.plan.niches))]
        niches = [resources.share(cell).rows for cell in cells]
        self._origins = torch.stack([resources.origin(cell) for cell in cells])
        self._rows = torch.cat(niches)
        self._clusters = torch.cat(
            [torch.full_like(rows, number) for number, rows in enumerate(niches)]
        )
        self._codes = 3 * torch.eye(len(niches), device=device)
        torch.manual_seed(config.seed)
        wider = config.network.model_copy(update={"latent": config.network.latent + len(niches)})
        self._generator = build_generator(wider, space).to(device)
        resources.recipe.kind.recentre(
            self._origins.mean(0),
            {name: p.data for name, p in self._generator.named_parameters()},
            space,
        )
        self._critic = nn.ModuleList(
            [
                build_discriminator(config.network, space).body,
                nn.Linear(config.network.units + 1, len(niches)),
            ]
        ).to(device)
        self._average = copy.deepcopy(self._generator).requires_grad_(False)
        training = config.training
        self._optimisers = [
            torch.optim.AdamW(
                net.parameters(),
                training.learning_rate,
                training.betas,
                weight_decay=decay,
                fused=True,
            )
            for net, decay in ((self._generator, 0), (self._critic, training.weight_decay))
        ]

    def _inputs(self, count):
        picks = torch.randint(len(self._rows), (count,), device=self._rows.device)
        noise = torch.randn(count, self._resources.config.network.latent, device=picks.device)
        return picks, torch.cat([noise, self._codes[self._clusters[picks]]], 1)

    def _score(self, samples, picks):
        features = self._critic[0](samples - self._origins[self._clusters[picks]])
        deviation = (features.float().var(0) + 1e-6).sqrt().mean().expand(len(features), 1)
        return (
            self._critic[1](torch.cat([features, deviation], 1))
            .gather(1, self._clusters[picks, None])
            .float()
        )

    def step(self):
        resources = self._resources
        autocast = torch.autocast(
            resources.device.type, torch.bfloat16, resources.recipe.dtype == torch.bfloat16
        )
        for _ in range(resources.recipe.steps):
            picks, inputs = self._inputs(resources.config.training.batch_size)
            with autocast:
                fake, real = self._generator(inputs), resources.dataset.batch(self._rows[picks])
                loss = (
                    softplus(-self._score(real, picks))
                    + softplus(self._score(fake.detach(), picks))
                ).mean()
            self._descend(1, loss, self._critic)
            with autocast:
                loss = softplus(-self._score(fake, picks)).mean()
            self._descend(0, loss, self._generator)
            self._steps += 1
            share = max(1 - resources.config.training.average_decay, 10 / (self._steps + 9))
            for averaged, current in zip(
                self._average.parameters(), self._generator.parameters(), strict=True
            ):
                averaged.lerp_(current.detach(), share)

    def _descend(self, side, loss, network):
        self._optimisers[side].zero_grad()
        loss.backward(inputs=list(network.parameters()))
        self._optimisers[side].step()

    def blocks(self, n, seed):
        torch.manual_seed(seed)
        update_bn([self._inputs(1000)[1]], self._average)
        yield self._resources.dataset.scaling.to_stored(self._average.eval()(self._inputs(n)[1]))

    def to(self, device):
        return self
