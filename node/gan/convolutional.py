"""The DCGAN pair (Radford et al. 2016), and the same with a residual block at each size."""

import math
from itertools import pairwise

from torch import nn

from lipnode.node.config.schema import Network
from lipnode.node.config.space import Space
from lipnode.node.errors import InputError
from lipnode.node.gan.architecture import Facts, NetworkKind, condition_length
from lipnode.node.gan.layers import Critic, FromMaps, Residual, ToMaps, activation, normed


class Convolutional(NetworkKind):
    def __init__(self, residual: bool) -> None:
        self._residual = residual

    def build_generator(self, network: Network, space: Space) -> nn.Module:
        bias = not network.batch_norm
        widths, seed = pyramid(network, space)
        inputs, values = network.latent + condition_length(network, space), math.prod(seed)
        layers: list[nn.Module] = [nn.Linear(inputs, values, bias)]
        layers += [*normed(nn.BatchNorm1d(values), network.batch_norm), ToMaps(seed)]
        for wide, narrow in pairwise(reversed(widths)):
            layers.append(nn.ConvTranspose2d(wide, narrow, 4, 2, 1, bias=bias))
            layers += normed(nn.BatchNorm2d(narrow), network.batch_norm)
            if self._residual:
                layers.append(Residual(narrow))
        # The last doubling is a convolution to four phases of each channel. It can learn all that a
        # transposed one can, and is several times faster when there are so few channels.
        layers += [nn.Conv2d(network.units, 4 * space.shape[-1], 3, 1, 1), nn.PixelShuffle(2)]
        return nn.Sequential(*layers, nn.Tanh())

    def build_discriminator(self, network: Network, space: Space) -> nn.Module:
        widths, seed = pyramid(network, space)
        layers: list[nn.Module] = []
        for narrow, wide in pairwise([space.shape[-1], *widths]):
            if self._residual and layers:
                layers.append(Residual(narrow))
            layers += [nn.Conv2d(narrow, wide, 4, 2, 1), activation()]
        body, condition = nn.Sequential(*layers, FromMaps()), condition_length(network, space)
        return Critic(body, math.prod(seed), network.minibatch_deviation, condition)

    def sized(self, network: Network, facts: Facts, chosen_automatically: bool) -> Network:
        if network.width or not chosen_automatically:
            return super().sized(network, facts, chosen_automatically)
        # The largest maps cost the most, so larger images get fewer channels there.
        width = (32 if facts.on_gpu else 16) * 64 // max(64, facts.space.shape[0])
        return network.model_copy(update={"width": max(8, width)})


def pyramid(network: Network, space: Space) -> tuple[list[int], tuple[int, int, int]]:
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
