"""The conditions that a generator is given, and the density from which new ones are drawn."""

from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor, nn

from lipnode.node.errors import DamagedError

# A class weighs about as much in a generator's input as ten of its noises.
_CLASS_SCALE = 3
# Drawing a code copies the root of its covariance, so only so many are drawn at once.
_BATCH = 1024


def condition_vectors(codes: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Each sample's code, followed by a column for each class."""
    is_class = labels[..., None] == torch.arange(classes, device=labels.device)
    return torch.cat([codes, _CLASS_SCALE * is_class.to(codes.dtype)], -1)


class Density(nn.Module):
    """A mixture of Gaussians over codes. Each component is one cluster of the data, of one
    class."""

    shares: Tensor  # K
    labels: Tensor  # K
    clusters: Tensor  # K: each component's number among those of the whole run
    means: Tensor  # K × code
    roots: Tensor  # K × code × code, such that a covariance is root @ root.T

    def __init__(
        self,
        shares: Tensor,
        labels: Tensor,
        clusters: Tensor,
        means: Tensor,
        roots: Tensor,
        classes: int,
    ) -> None:
        super().__init__()
        self.classes = classes
        self.register_buffer("shares", shares)
        self.register_buffer("labels", labels)
        self.register_buffer("clusters", clusters)
        self.register_buffer("means", means)
        self.register_buffer("roots", roots)

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor], code: int, classes: int) -> Self:
        """Checks stored tensors against the network that they are for."""
        count = tensors["shares"].numel() if "shares" in tensors else 0
        expected = {
            "shares": ((count,), torch.float32),
            "labels": ((count,), torch.int64),
            "clusters": ((count,), torch.int64),
            "means": ((count, code), torch.float32),
            "roots": ((count, code, code), torch.float32),
        }
        if {name: (tuple(each.shape), each.dtype) for name, each in tensors.items()} != expected:
            raise DamagedError("the density of conditions does not fit the network")
        density = cls(**tensors, classes=classes)
        known = (density.labels >= 0) & (density.labels < max(1, classes))
        if not (count and density.shares.min() > 0 and known.all()):
            raise DamagedError("the density of conditions has an impossible share or class")
        return density

    def reweighted(self, shares: Tensor) -> "Density":
        """The components to which `shares` gives any weight, in those proportions."""
        shares = (shares / shares.sum()).to(self.shares)
        tensors = self.state_dict() | {"shares": shares}
        kept = {name: tensor[shares > 0] for name, tensor in tensors.items()}
        return Density(**kept, classes=self.classes)

    def draw(
        self, count: int, rng: torch.Generator, label: int | None = None, truncation: float = 1
    ) -> Tensor:
        """New conditions, of one class if it is given. `rng` is on the CPU, whatever the device."""
        shares = self.shares if label is None else self.shares * (self.labels == label)
        components = torch.multinomial(shares.cpu(), count, replacement=True, generator=rng)
        noise = truncation * torch.randn(count, self.means.shape[1], generator=rng)
        parts = zip(components.split(_BATCH), noise.split(_BATCH), strict=True)
        return torch.cat([self(*(each.to(self.means.device) for each in part)) for part in parts])

    def forward(self, components: Tensor, noise: Tensor) -> Tensor:
        """The conditions that standard normal `noise` stands for in each component."""
        codes = self.means[components] + (self.roots[components] * noise[:, None]).sum(2)
        return condition_vectors(codes, self.labels[components], self.classes)
