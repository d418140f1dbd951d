"""Local search over which generators a mixture of limited size contains."""

import itertools
import math
import random
import time
from collections.abc import Callable, Sequence

import numpy as np

from lipnode.node.scoring.profile import Array

# The value of the best weights on some members, and its slope by every generator of the pool.
Fit = Callable[[Sequence[int]], tuple[float, Array]]
Support = tuple[int, ...]

_NOISE = 1e-3


def search(
    fit: Fit,
    pool: int,
    size: int,
    start: Sequence[int],
    fits: int,
    deadline: float,
    patience: float = math.inf,
) -> tuple[list[Support], bool]:
    """The supports tried, best first, and whether they were all that there are.

    The search ends early after `patience` rounds that gained less than the noise in any profile.
    """
    tried: dict[Support, float] = {}
    if math.comb(pool, size) <= fits:
        for support in itertools.combinations(range(pool), size):
            tried[support] = fit(support)[0]
            if time.monotonic() > deadline:
                break
        return sorted(tried, key=tried.__getitem__), len(tried) == math.comb(pool, size)
    rng, current, value, stuck = random.Random(0), list(start[:size]), math.inf, 0
    best, best_round = math.inf, 0
    for number in range(fits // 3):
        # Drop a few members, and refill with some of those that the rest lack most.
        dropped = rng.choice((1, 1, 2, 3)) if value < math.inf else 0
        kept = rng.sample(current, min(len(current), max(1, len(current) - dropped)))
        while len(kept) < size:
            slope = fit(kept)[1].copy()
            slope[kept] = np.inf
            rank = min(int(rng.expovariate(1 / rng.choice((1, 4, 16)))), pool - len(kept) - 1)
            kept.append(int(np.argpartition(slope, rank)[rank]))
        support = tuple(sorted(kept))
        if support not in tried:
            tried[support] = fit(support)[0]
        stuck += 1
        if tried[support] < value:
            current, value, stuck = kept, tried[support], 0
        elif stuck > 40 * size:
            current, value, stuck = [rng.randrange(pool)], math.inf, 0
        if tried[support] + _NOISE * abs(tried[support]) < best:
            best, best_round = tried[support], number
        if time.monotonic() > deadline or number - best_round > patience:
            break
    return sorted(tried, key=tried.__getitem__), False
