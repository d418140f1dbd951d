"""The figures that need samples' own features, and not only their averages."""

import torch
from torch import Tensor

_ROWS = 1024


def nearest(points: Tensor, others: Tensor, rank: int = 1) -> tuple[Tensor, Tensor]:
    """Each point's distance to its nth nearest among the others, and which that is."""
    parts = [
        torch.cdist(part, others).topk(min(rank, len(others)), largest=False)
        for part in points.split(_ROWS)
    ]
    return torch.cat([part.values[:, -1] for part in parts]), torch.cat(
        [part.indices[:, -1] for part in parts]
    )


def precision_and_recall(real: Tensor, fake: Tensor, k: int = 3) -> tuple[float, float]:
    """Kynkäänniemi et al. 2019: the part of each set that lies within the other's k-nearest-neighbour balls."""

    def covered(points: Tensor, manifold: Tensor) -> float:
        radii, _ = nearest(manifold, manifold, k + 1)
        return float(
            torch.cat(
                [(torch.cdist(part, manifold) <= radii).any(1) for part in points.split(_ROWS)]
            )
            .float()
            .mean()
        )

    return covered(fake, real), covered(real, fake)


def kernel_distance(real: Tensor, fake: Tensor) -> float:
    """KID (Bińkowski et al. 2018): the unbiased squared MMD under the kernel (x·y/d + 1)³, over all pairs."""

    def total(first: Tensor, second: Tensor) -> float:
        return sum(
            float((part.double() @ second.double().T / first.shape[1] + 1).pow(3).sum())
            for part in first.split(_ROWS)
        )

    def within(points: Tensor) -> float:
        diagonal = float((points.double().square().sum(1) / points.shape[1] + 1).pow(3).sum())
        return (total(points, points) - diagonal) / (len(points) * (len(points) - 1))

    return within(real) + within(fake) - 2 * total(real, fake) / (len(real) * len(fake))
