"""The networks that a run can name.

A generator maps latents (N×Z) to samples. A discriminator maps samples to a score each, higher for real. Its input
is `batches` equal batches end to end, and it judges each as if it had come alone.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from lipnode.node.config import plugins
from lipnode.node.config.schema import NETWORK_NAMES, Network
from lipnode.node.config.space import Space
from lipnode.node.errors import InputError
from lipnode.node.gan.layers import FromMaps, Residual, ToMaps, activation

Builder = Callable[[Network, tuple[int, ...]], nn.Module]


@dataclass(frozen=True)
class Architecture:
    """A plugin's pair. Each builder gets the run's `network` settings and a sample's shape: C×H×W, or D."""

    generator: Builder
    discriminator: Builder
    # Set this if both run in bf16, under `torch.func.vmap` and in a CUDA graph. They then get the fast paths.
    accelerated: bool = False


def plugged_in(network: Network) -> Architecture | None:
    if network.kind in NETWORK_NAMES:
        return None
    architecture = plugins.find("network.kind", network.kind).value
    if not isinstance(architecture, Architecture):
        raise InputError(f"the plugin's network {network.kind} must be a lipnode.Architecture")
    return architecture


def automatic(network: Network, space: Space, on_gpu: bool) -> Network:
    if network.kind != "auto":
        return network.model_copy(update={"width": network.units})
    if not space.is_image or space.size <= 28 * 28:
        return network.model_copy(update={"kind": "perceptron", "width": network.width or 256})
    # The largest maps cost the most, so larger images get fewer channels there.
    width = (32 if on_gpu else 16) * 64 // max(64, space.shape[0])
    return network.model_copy(update={"kind": "dcgan", "width": network.width or max(8, width)})


def build_generator(network: Network, space: Space) -> nn.Module:
    if architecture := plugged_in(network):
        return architecture.generator(network, space.network_shape)

    def normed(norm: nn.Module) -> list[nn.Module]:
        return [norm, activation()] if network.batch_norm else [activation()]

    bias, width = not network.batch_norm, network.units
    if network.kind == "perceptron":
        return nn.Sequential(
            *(nn.Linear(network.latent, width, bias), *normed(nn.BatchNorm1d(width))),
            *(nn.Linear(width, width, bias), *normed(nn.BatchNorm1d(width))),
            nn.Linear(width, space.size),
            *([nn.Tanh(), nn.Unflatten(1, space.network_shape)] if space.is_image else []),
        )
    widths, seed = _pyramid(network, space)
    layers = [
        nn.Linear(network.latent, math.prod(seed), bias),
        *normed(nn.BatchNorm1d(math.prod(seed))),
        ToMaps(seed),
    ]
    for wide, narrow in pairwise(reversed(widths)):
        layers += [
            nn.ConvTranspose2d(wide, narrow, 4, 2, 1, bias=bias),
            *normed(nn.BatchNorm2d(narrow)),
        ]
        layers += [Residual(narrow)] if network.kind == "residual" else []
    # The last doubling is a convolution to four phases of each channel. It can learn all that a transposed one can,
    # and is several times faster when there are only one or three channels.
    return nn.Sequential(
        *layers, nn.Conv2d(width, 4 * space.shape[-1], 3, 1, 1), nn.PixelShuffle(2), nn.Tanh()
    )


def start_at(mean: Tensor, perceptron: Mapping[str, Tensor], space: Space) -> None:
    """Reset a generator's last layer so that its samples scatter about `mean`.

    The weights shrink to a new layer's size, since trained ones saturate the pixels, which can then no longer move.
    """
    *_, weight, bias = perceptron.values()
    weight.renorm_(2, 0, 3**-0.5)
    bias.copy_((mean.clamp(-0.99, 0.99).atanh() if space.is_image else mean).flatten())


def build_discriminator(network: Network, space: Space, autoencoder: bool = False) -> nn.Module:
    if architecture := plugged_in(network):
        if autoencoder:
            raise InputError(
                "the loss began needs a built-in network, which it turns into an autoencoder"
            )
        return _BatchByBatch(architecture.discriminator(network, space.network_shape))
    if network.kind == "perceptron":
        features = network.units
        layers = [nn.Flatten(), nn.Linear(space.size, features), activation()]
        layers += [nn.Linear(features, features), activation()]
    else:
        widths, seed = _pyramid(network, space)
        features, layers = math.prod(seed), []
        for narrow, wide in pairwise([space.shape[-1], *widths]):
            layers += [Residual(narrow)] if network.kind == "residual" and layers else []
            layers += [nn.Conv2d(narrow, wide, 4, 2, 1), activation()]
        layers.append(FromMaps())
    if autoencoder:
        return _Autoencoder(nn.Sequential(*layers), features, network, space)
    return _Critic(nn.Sequential(*layers), features, network.minibatch_deviation)


class _Critic(nn.Module):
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
            centred = grouped - grouped.sum(1, keepdim=True) / grouped.shape[1]
            deviation = ((centred * centred).sum(1) / grouped.shape[1] + 1e-6).sqrt()
            scores = scores + self.deviation * deviation.mean(1, keepdim=True)
        return scores.flatten()


class _Autoencoder(nn.Module):
    """BEGAN's discriminator. A sample's score is minus its mean absolute reconstruction error."""

    def __init__(self, body: nn.Module, features: int, network: Network, space: Space) -> None:
        super().__init__()
        self.encoder = nn.Sequential(body, nn.Linear(features, network.latent))
        self.decoder = build_generator(network.model_copy(update={"batch_norm": False}), space)

    def forward(self, samples: Tensor, batches: int = 1) -> Tensor:
        error: Tensor = self.decoder(self.encoder(samples)) - samples
        return -error.abs().flatten(1).mean(1)


class _BatchByBatch(nn.Module):
    """A user's discriminator may use batch statistics, and must not see real and fake samples in one batch."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, samples: Tensor, batches: int = 1) -> Tensor:
        return torch.cat(
            [self.network(batch.contiguous()).flatten() for batch in samples.chunk(batches)]
        )


def _pyramid(network: Network, space: Space) -> tuple[list[int], tuple[int, int, int]]:
    """The channels at each halving of an image, and H×W×C of the smallest maps."""
    if not space.is_image or space.shape[0] % 4 or space.shape[1] % 4:
        raise InputError(
            f"network.kind {network.kind} needs images whose sides divide by 4; use perceptron"
        )
    height, width, widths = space.shape[0] // 2, space.shape[1] // 2, [network.units]
    while height % 2 == width % 2 == 0 and (len(widths) == 1 or min(height, width) >= 8):
        height, width = height // 2, width // 2
        widths.append(min(2 * widths[-1], max(512, network.units)))
    return widths, (height, width, widths[-1])
