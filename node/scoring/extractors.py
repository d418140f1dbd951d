"""The scorers' networks. Each maps a batch of samples to features and class logits."""

from typing import Literal

import torch
from torch import Tensor, nn

from lipnode.node.config.space import Space

ExtractorName = Literal["classifier", "fourier"]


class Classifier(nn.Module):
    """Its features are the hidden layer before the activation, where no unit is dead."""

    def __init__(self, space: Space, features: int, classes: int) -> None:
        super().__init__()
        (height, width, channels), filters = space.shape, 16
        layers: list[nn.Module] = []
        while not layers or max(height, width) > 8:
            kernel = 3 if layers else 5
            layers += [nn.Conv2d(channels, filters, kernel, 2, kernel // 2), nn.ReLU(inplace=True)]
            height, width, channels, filters = (height + 1) // 2, (width + 1) // 2, filters, min(2 * filters, 64)
        self.body = nn.Sequential(*layers)
        self.hidden = nn.Linear(height * width * channels, features)
        self.head = nn.Linear(features, classes)

    def forward(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        features = self.hidden(self.body(samples).movedim(1, -1).flatten(1))
        return features, self.head(features.relu())


class Clustered(nn.Module):
    """For data without labels. `head` is fitted so that its likeliest class is the nearest k-means centre."""

    def __init__(self, body: nn.Module, features: int, classes: int) -> None:
        super().__init__()
        self.body = body
        self.head = nn.Linear(features, classes)

    def forward(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        features = self.body(samples)
        return features, self.head(features)


class FourierFeatures(nn.Module):
    """Waves of many lengths. On raw coordinates, one wide blob would score as well as many narrow modes."""

    def __init__(self, inputs: int, features: int) -> None:
        super().__init__()
        self.waves = nn.Linear(inputs, features)
        with torch.no_grad():
            self.waves.weight.normal_().mul_(torch.logspace(-0.3, 1.1, features)[:, None] / inputs**0.5)
            self.waves.bias.uniform_(0, 2 * torch.pi)

    def forward(self, vectors: Tensor) -> Tensor:
        features: Tensor = self.waves(vectors).cos()
        return features


def build_extractor(kind: ExtractorName, space: Space, features: int, classes: int) -> nn.Module:
    if kind == "classifier":
        return Classifier(space, features, classes)
    return Clustered(FourierFeatures(space.size, features), features, classes)
