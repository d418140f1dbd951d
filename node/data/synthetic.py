"""Datasets drawn by code, from a fixed seed so that every machine draws the same."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

Drawn = tuple[NDArray[np.uint8 | np.float32], NDArray[np.uint8] | None]

SHAPES = ("disc", "square", "triangle", "cross")
CLASSES = {"shapes": SHAPES}
SEEDS = {"train": 0, "all": 0, "test": 1, "validation": 2}
RING8 = np.array([(np.cos(turn), np.sin(turn)) for turn in np.arange(8) * np.pi / 4])
GRID25 = np.array([(x, y) for x in range(-4, 5, 2) for y in range(-4, 5, 2)], dtype=float)


def shapes(seed: int, each: int = 2500, side: int = 24) -> Drawn:
    """White shapes of varying place and size on black, labelled by their index in SHAPES."""
    rng = np.random.default_rng(seed)
    pixels = np.arange(side, dtype=np.float32) - (side - 1) / 2
    images = []
    for name in SHAPES:
        left, top, spread = rng.random((3, each, 1, 1), dtype=np.float32)
        x = pixels - (4 * left - 2)
        y = pixels[:, None] - (4 * top - 2)
        radius = 6 + 3 * spread
        # Clipping the signed distance to the outline gives smooth edges.
        images.append(np.clip(0.5 - _distance(name, np.abs(x), y, radius), 0, 1) * 255)
    labels = np.arange(len(SHAPES), dtype=np.uint8).repeat(each)
    return np.concatenate(images).round().astype(np.uint8)[..., None], labels


def _distance(
    name: str, x: NDArray[np.floating], y: NDArray[np.floating], radius: NDArray[np.floating]
) -> NDArray[np.floating]:
    if name == "disc":
        distance = np.sqrt(x * x + y * y) - radius
    elif name == "square":
        distance = np.maximum(x, np.abs(y)) - 0.85 * radius
    elif name == "triangle":
        distance = np.maximum(0.866 * x - 0.5 * (y + radius), y - 0.8 * radius)
    else:
        distance = np.maximum(
            np.minimum(x, np.abs(y)) - 0.3 * radius, np.maximum(x, np.abs(y)) - radius
        )
    return np.asarray(distance)


def gaussians(modes: NDArray[np.float64], sigma: float, seed: int, count: int = 100_000) -> Drawn:
    """Points spread evenly over normal distributions around the modes."""
    noise = np.random.default_rng(seed).normal(0, sigma, (count, 2))
    return (modes[np.arange(count) % len(modes)] + noise).astype(np.float32), None


DRAWN: dict[str, Callable[[int], Drawn]] = {
    "shapes": shapes,
    "ring8": partial(gaussians, RING8, 0.01),
    "grid25": partial(gaussians, GRID25, 0.05),
}
