"""The pair for real pictures: discriminators on a frozen backbone, and a code for each picture.

Small discriminators judge the pixels and each stage of the backbone (Sauer et al. 2021). The
generator draws from noise and the code of a real picture, and is pulled towards that picture's
features. The features give realism, and the codes variety.
"""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, l1_loss

from lipnode.node.config.schema import Network
from lipnode.node.config.space import Space
from lipnode.node.errors import InputError
from lipnode.node.gan.architecture import (
    Defaults,
    Facts,
    GeneratorTerm,
    Guards,
    NetworkKind,
    condition_length,
)
from lipnode.node.gan.batch import Batch
from lipnode.node.gan.encoder import feature_shapes
from lipnode.node.gan.layers import ToMaps, batch_deviation, normed

# A generator learns a long code of few pictures by heart, and then makes nothing of a new one.
_SHORTEST_CODE, _LONGEST_CODE, _PICTURES_A_COMPONENT = 8, 64, 50
_SMALL_DATASET = 1000
# The weights of the pull on the pixels and on each stage, against each adversarial loss.
_PIXEL_PULL, _FEATURE_PULL = 30, 10
# How many of a CPU's cores one batch keeps busy.
_THREADS = 4


class Projected(NetworkKind):
    stackable = False
    encodes = True
    threads = _THREADS

    def build_generator(self, network: Network, space: Space) -> nn.Module:
        return _Generator(network, space)

    def build_discriminator(self, network: Network, space: Space) -> nn.Module:
        return _Discriminators(network, space)

    def sized(self, network: Network, facts: Facts, chosen_automatically: bool) -> Network:
        if not facts.space.is_image:
            raise InputError("network.kind projected is for images; use perceptron")
        code = min(max(_SHORTEST_CODE, facts.samples // _PICTURES_A_COMPONENT), _LONGEST_CODE)
        chosen = {"width": _width(facts), "code": code, "backbone": facts.has_backbone}
        unset = {name: value for name, value in chosen.items() if getattr(network, name) is None}
        return network.model_copy(update=unset)

    def defaults(self, facts: Facts) -> Defaults:
        return Defaults(
            batch_size=64 if facts.on_gpu and facts.space.size <= 3 * 128**2 else 16,
            learning_rate=2e-3,
            steps_per_generation=600 if facts.on_gpu else 200,
            rate_decay=0.5,
            mirrors=not facts.is_chiral,
            niches=False,
            turns=1,
            lanes_per_cell=1 if facts.on_gpu else min(facts.lanes_here, _THREADS),
        )

    def guards(self, facts: Facts, share: float, augment: bool | None) -> Guards:
        return Guards(share < _SMALL_DATASET if augment is None else augment, weight_decay=0.0)

    def generator_term(self, space: Space, device: torch.device) -> GeneratorTerm:
        return _pull


def _width(facts: Facts) -> int:
    """The generator is as wide as the device can train within the limit."""
    if facts.on_gpu:
        return 64
    core_hours = min(facts.lanes_here, _THREADS) * (facts.seconds or 0) / 3600
    return 48 if core_hours >= 4 else 32


def _pull(real: Batch, fake: Batch) -> Tensor:
    """How far each fake lies from the picture whose code it was given."""

    def distance(first: Tensor, second: Tensor) -> Tensor:
        errors = l1_loss(first, second, reduction="none")
        return errors.mean(tuple(range(1, errors.ndim)), dtype=torch.float32)

    total = _PIXEL_PULL * distance(fake.samples, real.samples)
    for made, wanted in zip(fake.features, real.features, strict=True):
        total = total + _FEATURE_PULL * distance(made, wanted)
    # The adversarial loss is the mean of one for the pixels and two for each stage.
    return total / (1 + 2 * len(fake.features))


class _Generator(nn.Module):
    """Doubles maps of about 4×4 until they cover the picture, which is then cut from their middle.

    The condition scales and shifts the maps of each size, and each size adds to the picture (Karras
    et al. 2020). Layers are numbered from the smallest, so a larger generator can inherit them.
    """

    def __init__(self, network: Network, space: Space) -> None:
        super().__init__()
        self._height, self._width, channels = space.shape
        self._latent, condition = network.latent, condition_length(network, space)
        doublings = max(1, round(math.log2(math.sqrt(self._height * self._width) / 4)))
        widths = [
            max(8 * network.units >> size, network.units // 2, 1) for size in range(doublings)
        ]
        seed = (-(-self._height >> doublings), -(-self._width >> doublings), widths[0])
        bias, values = not network.batch_norm, math.prod(seed)
        self.seed = nn.Sequential(
            nn.Linear(network.latent + condition, values, bias),
            *normed(nn.BatchNorm1d(values), network.batch_norm),
            ToMaps(seed),
        )
        self.doublings = nn.ModuleList(
            nn.Sequential(
                nn.ConvTranspose2d(wide, narrow, 4, 2, 1, bias=bias),
                *normed(nn.BatchNorm2d(narrow), network.batch_norm),
            )
            for wide, narrow in pairwise(widths)
        )
        self.styles = nn.ModuleList(
            _at_zero(nn.Linear(condition or network.latent, 2 * width)) for width in widths
        )
        self.colours = nn.ModuleList(_at_zero(nn.Conv2d(width, channels, 1)) for width in widths)
        # Four phases of each channel: several times faster than a transposed convolution.
        finish = nn.Sequential(nn.Conv2d(widths[-1], 4 * channels, 3, 1, 1), nn.PixelShuffle(2))
        self.finish = nn.ModuleDict({str(doublings): finish})

    def forward(self, inputs: Tensor) -> Tensor:
        style = inputs[:, self._latent :] if inputs.shape[1] > self._latent else inputs
        maps, picture = self.seed(inputs), inputs.new_zeros(())
        layers = (*self.doublings, *self.finish.values())
        for layer, styling, colouring in zip(layers, self.styles, self.colours, strict=True):
            gain, shift = styling(style)[:, :, None, None].chunk(2, 1)
            maps = torch.addcmul(shift, maps, 1 + gain)
            picture = interpolate(picture + colouring(maps), scale_factor=2, mode="bilinear")
            maps = layer(maps)
        whole: Tensor = (picture + maps).tanh()
        top, left = (whole.shape[2] - self._height) // 2, (whole.shape[3] - self._width) // 2
        return whole[:, :, top : top + self._height, left : left + self._width]


def _at_zero(layer: nn.Linear | nn.Conv2d) -> nn.Module:
    nn.init.zeros_(layer.weight)
    return layer


class _Discriminators(nn.Module):
    """A head for the pixels and one for each stage. Their scores lie side by side."""

    def __init__(self, network: Network, space: Space) -> None:
        super().__init__()
        units, side = network.units, math.sqrt(space.shape[0] * space.shape[1])
        channels, height, width = space.network_shape
        first = max(8, min(units, 8 * round(4 * units / side)))
        heads = [_Head((channels, height, width), first, network, space, on_features=False)]
        for stage, shape in enumerate(feature_shapes(space) if network.backbone else ()):
            heads.append(_Head(shape, (4 if stage else 2) * units, network, space, True))
        self.heads = nn.ModuleList(heads)

    def forward(self, samples: Tensor, batches: int = 1, *told: Tensor) -> Tensor:
        conditions = told[0] if len(told) == len(self.heads) else None
        views = (samples, *told[len(told) - len(self.heads) + 1 :])
        pairs = zip(self.heads, views, strict=True)
        return torch.cat([head(view, batches, conditions) for head, view in pairs], 1)


class _Head(nn.Module):
    """Halves its maps to about 4×4, and scores the whole and, on features, each patch."""

    def __init__(
        self,
        shape: tuple[int, int, int],
        units: int,
        network: Network,
        space: Space,
        on_features: bool,
    ) -> None:
        super().__init__()
        channels, height, width = shape
        layers: list[nn.Module] = []
        while (halves := height * width >= 36 and min(height, width) > 1) or not layers:
            stride = 2 if halves else 1
            layers.append(nn.Conv2d(channels, units, 2 + stride, stride, 1))
            layers += normed(nn.GroupNorm(math.gcd(4, units), units), on_features)
            channels, units = units, max(units, min(2 * units, 8 * network.units))
            height, width = height // stride, width // stride
        condition = condition_length(network, space)
        self.body = nn.Sequential(*layers)
        self.whole = nn.Linear(height * width * channels, 1)
        self.patches = nn.Conv2d(channels, 1, 1) if on_features else None
        self.projection = nn.Linear(condition, channels, bias=False) if condition else None
        self.deviation = nn.Parameter(torch.zeros(1)) if network.minibatch_deviation else None

    def forward(self, view: Tensor, batches: int, conditions: Tensor | None) -> Tensor:
        maps = self.body(view)
        features = maps.permute(0, 2, 3, 1).flatten(1)
        whole: Tensor = self.whole(features)
        if self.projection is not None:
            whole = whole + (self.projection(conditions) * maps.mean((2, 3))).sum(1, keepdim=True)
        if self.deviation is not None:
            deviations = self.deviation * batch_deviation(features, batches)
            whole = (whole.view(batches, -1) + deviations).view(-1, 1)
        # Repeated, so that the whole counts as much as all its patches.
        whole = whole.expand(-1, maps.shape[2] * maps.shape[3])
        if self.patches is None:
            return whole
        return torch.cat([whole, self.patches(maps).flatten(1)], 1)
