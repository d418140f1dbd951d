"""The small layers that the built-in networks share."""

from torch import Tensor, nn


def activation() -> nn.Module:
    return nn.LeakyReLU(0.2)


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
    """Starts as the identity and so needs no normalisation (Zhang et al. 2019), as in R3GAN (Huang et al. 2024)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, 1, 1)
        self.activation = activation()
        self.second = nn.Conv2d(channels, channels, 3, 1, 1, bias=False)
        nn.init.zeros_(self.second.weight)

    def forward(self, maps: Tensor) -> Tensor:
        change: Tensor = self.second(self.activation(self.first(maps)))
        return maps + change
