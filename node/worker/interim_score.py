"""The score of the whole grid while it trains, from the profiles that its cells have stored."""

from collections.abc import Sequence

import numpy as np

from lipnode.node.cell.resources import RunResources
from lipnode.node.scoring.metrics import Reference
from lipnode.node.scoring.profile import Profile
from lipnode.node.store.blobs import Blobs
from lipnode.node.store.formats import Checkpoint
from lipnode.node.store.log_line import MixtureScore

_MOST_DRAWS = 10_000


def score_mixture(
    resources: RunResources, blobs: Blobs, cells: Sequence[Checkpoint]
) -> MixtureScore:
    """FID of each cell's latest generator, weighted by its niche. No sample is drawn."""
    scorer = resources.scorer
    profiles = [scorer.load_profile(blobs.verified(each.snapshots[-1].profile)) for each in cells]
    pool = Profile.pool(profiles)
    weights = np.array([resources.plan.share_of(each.cell) for each in cells])
    weights /= weights.sum()
    # As many equally weighted samples would be as noisy.
    samples = round(1 / (weights**2 / pool.samples).sum())
    return MixtureScore(
        generation=sum(each.generation for each in cells) // len(cells),
        score=scorer.reference.fid(pool.mixed(weights)),
        floor=real_score(scorer.reference, samples),
        samples=samples,
    )


def real_score(reference: Reference, samples: int) -> float:
    """About what so many real samples would score, which is above 0 by chance alone.

    Features are drawn from a Gaussian with the real mean and covariance. Past the most that are
    drawn, FID's bias falls as 1/n.
    """
    real, count = reference.real, min(samples, _MOST_DRAWS)
    features = np.random.default_rng(0).multivariate_normal(
        real.mean, real.covariance, count, check_valid="ignore", method="eigh"
    )
    drawn = real._replace(mean=features.mean(0), moment=features.T @ features / count)
    return reference.fid(drawn) * count / samples
