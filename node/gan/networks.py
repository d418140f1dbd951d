"""The built-in networks.

A generator maps latents (N×Z) to samples. A discriminator maps samples to a score each, higher for real.
"""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from lipnode.node.config.schema import Network
from lipnode.node.config.space import Space
from lipnode.node.errors import InputError


def build_generator(network: Network, space: Space) -> nn.Module:
    def activated(layer: nn.Module, norm: nn.Module) -> list[nn.Module]:
        return [layer, norm, _activation()] if network.batch_norm else [layer, _activation()]

    bias = not network.batch_norm
    if network.kind == "perceptron":
        width = network.width
        return nn.Sequential(
            *activated(nn.Linear(network.latent, width, bias), nn.BatchNorm1d(width)),
            *activated(nn.Linear(width, width, bias), nn.BatchNorm1d(width)),
            nn.Linear(width, space.size),
            *([nn.Tanh(), nn.Unflatten(1, space.network_shape)] if space.is_image else []),
        )
    widths, seed = _pyramid(network, space)
    layers = activated(nn.Linear(network.latent, math.prod(seed), bias), nn.BatchNorm1d(math.prod(seed)))
    layers.append(_ToMaps(seed))
    for wide, narrow in pairwise(reversed(widths)):
        layers += activated(nn.ConvTranspose2d(wide, narrow, 4, 2, 1, bias=bias), nn.BatchNorm2d(narrow))
    # The last doubling is a convolution to four phases per channel: the same function class as a transposed
    # one, and several times faster when there are only one or three channels.
    return nn.Sequential(*layers, nn.Conv2d(widths[0], 4 * space.shape[-1], 3, 1, 1), nn.PixelShuffle(2), nn.Tanh())


def build_discriminator(network: Network, space: Space, autoencoder: bool = False) -> nn.Module:
    if network.kind == "perceptron":
        features = network.width
        layers = [nn.Flatten(), nn.Linear(space.size, features), _activation()]
        layers += [nn.Linear(features, features), _activation()]
    else:
        widths, seed = _pyramid(network, space)
        features, layers = math.prod(seed), []
        for narrow, wide in pairwise([space.shape[-1], *widths]):
            layers += [nn.Conv2d(narrow, wide, 4, 2, 1), _activation()]
        layers.append(_FromMaps())
    if autoencoder:
        return Autoencoder(nn.Sequential(*layers), features, network, space)
    return Critic(nn.Sequential(*layers), features, network.minibatch_deviation)


class Critic(nn.Module):
    """Its input is `batches` equal batches end to end, each judged as if it had come alone."""

    def __init__(self, body: nn.Module, features: int, minibatch_deviation: bool) -> None:
        super().__init__()
        self.body = body
        self.head = nn.Linear(features, 1)
        self.deviation = nn.Parameter(torch.zeros(1)) if minibatch_deviation else None

    def forward(self, samples: Tensor, batches: int = 1) -> Tensor:
        features = self.body(samples)
        scores: Tensor = self.head(features).view(batches, -1)
        if self.deviation is not None:
            # Minibatch standard deviation (Karras et al. 2018): a batch with too little variety gives itself away.
            grouped = features.unflatten(0, (batches, -1))
            variance = (grouped - grouped.mean(1, keepdim=True)).square().mean(1)
            scores = scores + self.deviation * (variance + 1e-6).sqrt().mean(1, keepdim=True)
        return scores.flatten()


class Autoencoder(nn.Module):
    """BEGAN's discriminator. A sample's score is minus its mean absolute reconstruction error."""

    def __init__(self, body: nn.Module, features: int, network: Network, space: Space) -> None:
        super().__init__()
        self.encoder = nn.Sequential(body, nn.Linear(features, network.latent))
        self.decoder = build_generator(network.model_copy(update={"batch_norm": False}), space)

    def forward(self, samples: Tensor, batches: int = 1) -> Tensor:
        error: Tensor = self.decoder(self.encoder(samples)) - samples
        return -error.abs().flatten(1).mean(1)


class _ToMaps(nn.Module):
    """Reads a vector as H×W×C, which makes channels-last maps without a copy."""

    def __init__(self, shape: tuple[int, int, int]) -> None:
        super().__init__()
        self._shape = shape

    def forward(self, vectors: Tensor) -> Tensor:
        return vectors.reshape(-1, *self._shape).permute(0, 3, 1, 2)


class _FromMaps(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        return maps.permute(0, 2, 3, 1).flatten(1)


def _activation() -> nn.Module:
    return nn.LeakyReLU(0.2)


def _pyramid(network: Network, space: Space) -> tuple[list[int], tuple[int, int, int]]:
    """The channels at each halving of an image, and H×W×C of the smallest maps."""
    if not space.is_image or space.shape[0] % 4 or space.shape[1] % 4:
        raise InputError(f"network.kind {network.kind} needs images whose sides divide by 4; use perceptron")
    height, width, widths = space.shape[0] // 2, space.shape[1] // 2, [network.width]
    while height % 2 == width % 2 == 0 and (len(widths) == 1 or min(height, width) >= 8):
        height, width = height // 2, width // 2
        widths.append(min(2 * widths[-1], 8 * network.width))
    return widths, (height, width, widths[-1])
