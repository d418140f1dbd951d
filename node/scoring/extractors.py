"""The scorers' networks. Each maps a batch of samples to features and class logits."""

import math
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, max_pool2d

from lipnode.node.config.space import Space
from lipnode.node.gan import backbone
from lipnode.node.gan.recipe import has_bf16

ExtractorName = Literal[
    "classifier", "backbone", "random", "fourier", "papers", "inception", "dinov2"
]


def _halving_convolutions(space: Space, filters: int, most: int) -> tuple[nn.Sequential, int, int]:
    """With the channels and the number of places that they end in."""
    height, width, channels = space.shape
    layers: list[nn.Module] = []
    while not layers or max(height, width) > 8:
        kernel = 3 if layers else 5
        layers += [nn.Conv2d(channels, filters, kernel, 2, kernel // 2), nn.ReLU(inplace=True)]
        height, width, channels, filters = (
            (height + 1) // 2,
            (width + 1) // 2,
            filters,
            min(2 * filters, most),
        )
    return nn.Sequential(*layers), channels, height * width


class Classifier(nn.Module):
    """Its features are the hidden layer before the activation, where no unit is dead."""

    def __init__(self, space: Space, features: int, classes: int) -> None:
        super().__init__()
        self.body, channels, places = _halving_convolutions(space, 16, 64)
        self.hidden = nn.Linear(places * channels, features)
        self.head = nn.Linear(features, classes)

    def forward(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        features = self.hidden(self.body(samples).movedim(1, -1).flatten(1))
        return features, self.head(features.relu())


class PapersClassifier(nn.Module):
    """The network of the Lipizzaner papers' `mnist_cnn.pkl`. Their FID is on its ten logits."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(1, 10, 5), nn.Conv2d(10, 20, 5)
        self.fc1, self.fc2 = nn.Linear(320, 50), nn.Linear(50, 10)

    def forward(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        maps = max_pool2d(self.conv2(max_pool2d(self.conv1(samples), 2).relu()), 2).relu()
        logits = self.fc2(self.fc1(maps.flatten(1)).relu())
        return logits, logits


class Clustered(nn.Module):
    """A fixed body, its principal components, and a head that is fitted to classes or clusters."""

    def __init__(self, body: nn.Module, outputs: int, features: int, classes: int) -> None:
        super().__init__()
        self.body = body
        self.projection = nn.Linear(outputs, features)
        self.head = nn.Linear(features, classes)

    def forward(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        features = self.projection(self.body(samples))
        return features, self.head(features)


class FourierFeatures(nn.Module):
    """Waves of many lengths. Without them, one wide blob would score as well as many modes."""

    OUTPUTS = 256

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.waves = nn.Linear(inputs, self.OUTPUTS)
        with torch.no_grad():
            self.waves.weight.normal_().mul_(
                torch.logspace(-0.5, 1, self.OUTPUTS)[:, None] / inputs**0.5
            )
            self.waves.bias.uniform_(0, 2 * torch.pi)

    def forward(self, vectors: Tensor) -> Tensor:
        features: Tensor = self.waves(vectors).cos()
        return features


class Backbone(nn.Module):
    """The mean of the backbone's deepest maps."""

    OUTPUTS = backbone.CHANNELS[-1]
    shift: Tensor
    scale: Tensor

    def __init__(self, space: Space) -> None:
        super().__init__()
        self._space = space
        self.trunk = backbone.build_trunk()
        self.register_buffer("shift", torch.tensor(backbone.SHIFT)[:, None, None])
        self.register_buffer("scale", torch.tensor(backbone.SCALE)[:, None, None])
        height, width, _ = space.shape
        side = math.sqrt(height * width)
        # Beside the perceptron that the smallest images train, 64 pixels would cost too much.
        factor = (32 if side < 32 else min(max(side, 64), 128)) / side
        self._size = (round(height * factor), round(width * factor))

    def forward(self, images: Tensor) -> Tensor:
        images = backbone.as_colour(images, self._space)
        if images.shape[2:] != self._size:
            images = interpolate(images, self._size, mode="bilinear", antialias=True)
        images = (images - self.shift) / self.scale
        with torch.autocast(images.device.type, torch.bfloat16, has_bf16(images.device)):
            maps: Tensor = self.trunk(images.contiguous(memory_format=torch.channels_last))
        return maps.float().mean((2, 3))


def _random_convolutions(space: Space) -> tuple[nn.Module, int]:
    body, channels, _ = _halving_convolutions(space, 32, 128)
    for weight in (parameter for parameter in body.parameters() if parameter.ndim > 1):
        nn.init.kaiming_normal_(weight)
    return body.extend([nn.AdaptiveAvgPool2d(2), nn.Flatten()]), 4 * channels


def build_extractor(kind: ExtractorName, space: Space, features: int, classes: int) -> nn.Module:
    if kind == "classifier":
        return Classifier(space, features, classes)
    if kind == "papers":
        return PapersClassifier()
    if kind == "backbone":
        return Clustered(Backbone(space), Backbone.OUTPUTS, features, classes)
    if kind == "random":
        return Clustered(*_random_convolutions(space), features, classes)
    waves = FourierFeatures(math.prod(space.network_shape))
    return Clustered(waves, FourierFeatures.OUTPUTS, features, classes)
