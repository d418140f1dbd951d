"""k-means, plain and balanced, seeded so that it repeats."""

import torch
from torch import Tensor

_ROUNDS = 25
_PRICE_ROUNDS = 12


def k_means(
    points: Tensor, count: int, seed: int = 0, tolerance: float | None = None
) -> tuple[Tensor, Tensor]:
    """Returns centres and prices: a point belongs to the centre of least squared distance plus
    price.

    With a `tolerance`, prices move until every cluster's size is within that factor of the mean.
    Otherwise they are 0.
    """
    centres, prices = _spread_out(points, count, seed), torch.zeros(count)
    for _ in range(_ROUNDS):
        distances = squared_distances(points, centres)
        if tolerance:
            prices = _balance(distances, prices, tolerance)
        nearest = (distances + prices).argmin(1)
        sizes = nearest.bincount(minlength=count)[:, None]
        sums = torch.zeros_like(centres).index_add_(0, nearest, points)
        centres = torch.where(sizes > 0, sums / sizes, centres)
    return centres, _balance(
        squared_distances(points, centres), prices, tolerance
    ) if tolerance else prices


def squared_distances(points: Tensor, others: Tensor) -> Tensor:
    return torch.cdist(points, others).square()


def _spread_out(points: Tensor, count: int, seed: int) -> Tensor:
    """Greedy k-means++: of a few far points, take the one that brings the rest nearest."""
    source = torch.Generator().manual_seed(seed)
    nearest, chosen = torch.full((len(points),), 1e30), []
    for _ in range(count):
        candidates = torch.multinomial(
            nearest.double() + 1e-30, 8, replacement=True, generator=source
        )
        options = torch.minimum(nearest, squared_distances(points[candidates], points))
        best = int(options.sum(1).argmin())
        nearest = options[best]
        chosen.append(points[candidates[best]])
    return torch.stack(chosen)


def _balance(distances: Tensor, prices: Tensor, tolerance: float) -> Tensor:
    """Give each cluster that is out of bounds the price at which it is just inside them."""
    total, count = distances.shape
    fewest, most = (
        max(1, int(total / count / tolerance)),
        min(total - 1, int(total / count * tolerance) + 1),
    )
    prices = prices.clone()
    for _ in range(_PRICE_ROUNDS):
        sizes = (distances + prices).argmin(1).bincount(minlength=count)
        outside = ((sizes < fewest) | (sizes > most)).nonzero()[:, 0].tolist()
        if not outside:
            break
        two, which = (distances + prices).topk(2, largest=False)
        for cluster in outside:
            bids = torch.where(which[:, 0] == cluster, two[:, 1], two[:, 0]) - distances[:, cluster]
            wanted = min(max(int(sizes[cluster]), fewest), most)
            prices[cluster] = bids.topk(wanted + 1).values[-2:].mean()
    return prices
