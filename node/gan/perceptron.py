"""The pair of perceptrons, for vectors and the smallest images."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from lipnode.node.config.schema import MIN_NICHE_SAMPLES, Network
from lipnode.node.config.space import Space
from lipnode.node.gan.architecture import (
    Augmentation,
    Defaults,
    Facts,
    Guards,
    NetworkKind,
    condition_length,
    forgetting_decay,
)
from lipnode.node.gan.augmentation import nudge
from lipnode.node.gan.layers import Critic, activation, normed

# A nudge keeps a discriminator from memorising less than full augmentation does.
_MOST_DECAY_NUDGED = 0.1


class Perceptron(NetworkKind):
    centres = True

    def build_generator(self, network: Network, space: Space) -> nn.Module:
        bias, width = not network.batch_norm, network.units
        layers: list[nn.Module] = []
        for inputs in (network.latent + condition_length(network, space), width):
            layers.append(nn.Linear(inputs, width, bias))
            layers += normed(nn.BatchNorm1d(width), network.batch_norm)
        layers.append(nn.Linear(width, space.size))
        if space.is_image:
            layers += [nn.Tanh(), nn.Unflatten(1, space.network_shape)]
        return nn.Sequential(*layers)

    def build_discriminator(self, network: Network, space: Space) -> nn.Module:
        width = network.units
        body = nn.Sequential(
            nn.Flatten(),
            nn.Linear(space.size, width),
            activation(),
            nn.Linear(width, width),
            activation(),
        )
        return Critic(body, width, network.minibatch_deviation, condition_length(network, space))

    def defaults(self, facts: Facts) -> Defaults:
        return Defaults(batch_size=100, learning_rate=2e-3)

    def guards(self, facts: Facts, share: float, augment: bool | None) -> Guards:
        is_scant = share < MIN_NICHE_SAMPLES
        if augment is None:
            augment = facts.space.is_image and is_scant
        decay = forgetting_decay(share, _MOST_DECAY_NUDGED) if augment else forgetting_decay(share)
        # Unchecked, a centred discriminator has scant data by heart before the generator is good.
        return Guards(augment, decay, centred=augment or not is_scant)

    def augmentation(self, space: Space, device: torch.device) -> Augmentation | None:
        return nudge if space.is_image else None

    def recentre(self, mean: Tensor, generator: Mapping[str, Tensor], space: Space) -> None:
        """Resets the last layer.

        Its weights shrink to a new layer's size, since trained ones saturate the pixels, which can
        then no longer move.
        """
        *_, weight, bias = generator.values()
        weight.renorm_(2, 0, 3**-0.5)
        bias.copy_((mean.clamp(-0.99, 0.99).atanh() if space.is_image else mean).flatten())
