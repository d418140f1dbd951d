"""The figures that need samples' own features, and not only their averages."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

_ROWS = 1024
_THUMBNAIL_SIDE = 16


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
    """Kynkäänniemi et al. 2019: the part of each set that lies within the other's
    k-nearest-neighbour balls."""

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
    """KID (Bińkowski et al. 2018): the unbiased squared MMD under the kernel (x·y/d + 1)³, over all
    pairs."""

    def total(first: Tensor, second: Tensor) -> float:
        return sum(
            float((part.double() @ second.double().T / first.shape[1] + 1).pow(3).sum())
            for part in first.split(_ROWS)
        )

    def within(points: Tensor) -> float:
        diagonal = float((points.double().square().sum(1) / points.shape[1] + 1).pow(3).sum())
        return (total(points, points) - diagonal) / (len(points) * (len(points) - 1))

    return within(real) + within(fake) - 2 * total(real, fake) / (len(real) * len(fake))


def thumbnails(images: Tensor) -> Tensor:
    return adaptive_avg_pool2d(images, _THUMBNAIL_SIDE).cpu()


def copies(made: Tensor, real: Iterable[Tensor]) -> float:
    """The part of the thumbnails that lie under half as far from one real one as from the next.

    A mirror image counts as the same picture. The real ones come in batches.
    """
    poses = torch.stack([made.flatten(1), made.flip(-1).flatten(1)])
    least = torch.full((len(made), 2), torch.inf)
    for batch in real:
        distances = torch.cdist(poses, batch.flatten(1)).amin(0)
        least = torch.cat([least, distances], 1).topk(2, largest=False).values
    return (least[:, 0] < least[:, 1] / 2).double().mean().item()
