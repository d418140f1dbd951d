"""Cuts a dataset into niches on a scorer's features, and lays them on the torus so that neighbours
are alike."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lipnode.node.data.dataset import Dataset
from lipnode.node.scoring.clustering import k_means, squared_distances
from lipnode.node.scoring.scorer import Scorer
from lipnode.protocol.grid import Grid

# Each niche is within this factor of the mean size.
_TOLERANCE = 1.3
# A niche also takes the samples that it only just lost, so that no seam is left between niches.
# "Only just" is this part of its members' usual squared distance, so niches with a real gap between
# them share nothing.
_OVERLAP = 0.15
_FITTED_SAMPLES = 12_000
_RESTARTS = 3


class Niches(NamedTuple):
    rows: list[Tensor]
    sizes: list[float]
    of_cells: list[int]


def find_niches(dataset: Dataset, scorer: Scorer, grid: Grid, count: int, seed: int) -> Niches:
    features = scorer.features(dataset, torch.arange(len(dataset)))
    fitted = features[dataset.some_rows(max(_FITTED_SAMPLES, 20 * count))]
    fits = [k_means(fitted, count, seed + attempt, _TOLERANCE) for attempt in range(_RESTARTS)]
    centres, prices = min(
        fits, key=lambda fit: float(squared_distances(fitted, fit[0]).amin(1).sum())
    )
    least, owner = torch.cat(
        [
            torch.stack((squared_distances(part, centres) + prices).min(1))
            for part in features.split(2**14)
        ],
        1,
    )
    rows, sizes = [], []
    for niche, (centre, price) in enumerate(zip(centres, prices, strict=True)):
        # Duplicated samples can leave a cluster empty. It then gets the nearest, and shares them
        # with their owner.
        size = int((owner == niche).sum()) or len(dataset) // count
        distances = (features - centre).square().sum(1)
        lost_by, order = torch.where(owner == niche, -1, distances + price - least).sort()
        near = int((lost_by < _OVERLAP * distances[order[:size]].median()).sum())
        rows.append(order[: min(max(size, near), round(size * _TOLERANCE))].sort().values)
        sizes.append(size)
    return Niches(rows, [size / sum(sizes) for size in sizes], _lay_out(centres, sizes, grid, seed))


def _lay_out(centres: Tensor, sizes: list[int], grid: Grid, seed: int) -> list[int]:
    """Spare cells go to the largest niches. Cells then swap niches while that brings neighbours
    closer."""
    largest_first = np.argsort(sizes)[::-1]
    niches = np.empty(grid.size, int)
    niches[grid.snake()] = np.sort(np.resize(largest_first, grid.size))
    distances = torch.cdist(centres, centres).numpy()
    around = np.array([grid.neighbours(cell) for cell in range(grid.size)])

    def strain(cells: np.ndarray) -> float:
        return float(distances[niches[cells, None], niches[around[cells]]].sum())

    for pair in np.random.default_rng(seed).integers(
        grid.size, size=(min(200 * grid.size, 100_000), 2)
    ):
        before = strain(pair)
        niches[pair] = niches[pair[::-1]]
        if strain(pair) > before:
            niches[pair] = niches[pair[::-1]]
    return list(map(int, niches))
