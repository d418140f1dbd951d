"""The layers that the built-in networks share."""

import torch
from torch import Tensor, nn


def activation() -> nn.Module:
    return nn.LeakyReLU(0.2)


def normed(norm: nn.Module, wanted: bool) -> list[nn.Module]:
    """An activation, after `norm` if that is wanted."""
    return [norm, activation()] if wanted else [activation()]


def batch_deviation(features: Tensor, batches: int) -> Tensor:
    """How much each batch's N×F features vary, as batches×1 (Karras et al. 2018).

    A batch with too little variety gives itself away by this.
    """
    grouped = features.unflatten(0, (batches, -1))
    centred = grouped - grouped.sum(1, keepdim=True) / grouped.shape[1]
    deviation: Tensor = ((centred * centred).sum(1) / grouped.shape[1] + 1e-6).sqrt()
    return deviation.mean(1, keepdim=True)


class ToMaps(nn.Module):
    """Reads a vector as H×W×C, which makes channels-last maps without a copy."""

    def __init__(self, shape: tuple[int, int, int]) -> None:
        super().__init__()
        self._shape = shape

    def forward(self, vectors: Tensor) -> Tensor:
        return vectors.reshape(-1, *self._shape).permute(0, 3, 1, 2)


class FromMaps(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        return maps.permute(0, 2, 3, 1).flatten(1)


class Residual(nn.Module):
    """A residual block as in R3GAN (Huang et al. 2024).

    It starts as the identity, and so needs no normalisation (Zhang et al. 2019).
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, 1, 1)
        self.activation = activation()
        self.second = nn.Conv2d(channels, channels, 3, 1, 1, bias=False)
        nn.init.zeros_(self.second.weight)

    def forward(self, maps: Tensor) -> Tensor:
        change: Tensor = self.second(self.activation(self.first(maps)))
        return maps + change


class Critic(nn.Module):
    """Scores the features that `body` finds, and their fit to a condition (Miyato et al. 2018)."""

    def __init__(
        self, body: nn.Module, features: int, minibatch_deviation: bool, condition: int = 0
    ) -> None:
        super().__init__()
        self.body = body
        self.head = nn.Linear(features, 1)
        self.deviation = nn.Parameter(torch.zeros(1)) if minibatch_deviation else None
        self.projection = nn.Linear(features, condition) if condition else None

    def forward(
        self, samples: Tensor, batches: int = 1, conditions: Tensor | None = None
    ) -> Tensor:
        features = self.body(samples)
        scores: Tensor = self.head(features).view(batches, -1)
        if self.deviation is not None:
            scores = scores + self.deviation * batch_deviation(features, batches)
        if self.projection is not None:
            scores = scores + (self.projection(features) * conditions).sum(1).view(batches, -1)
        return scores.flatten()


class Autoencoder(nn.Module):
    """BEGAN's discriminator. A sample's score is minus its mean absolute reconstruction error."""

    def __init__(self, encoder: nn.Module, decoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder
        self.decoder = decoder

    def forward(self, samples: Tensor, batches: int = 1) -> Tensor:
        error: Tensor = self.decoder(self.encoder(samples)) - samples
        return -error.abs().flatten(1).mean(1)
