"""The figures that compare samples with real data."""

import numpy as np

from lipnode.node.scoring.profile import Array, Profile


class Reference:
    """Real data's profile, prepared so that each comparison costs one symmetric eigenproblem."""

    def __init__(self, real: Profile) -> None:
        self.real = real
        values, vectors = np.linalg.eigh(real.covariance)
        kept = values > max(values[-1], 0) * 1e-10
        # The real covariance is root @ root.T. Leaving out its null space keeps everything real and
        # finite.
        self._root = vectors[:, kept] * np.sqrt(values[kept])
        self.variance = float(values[kept].sum())

    def fid(self, profile: Profile) -> float:
        """‖μ − μᵣ‖² + tr(Σ + Σᵣ − 2 (Σ Σᵣ)^½) (Heusel et al. 2017)."""
        return self._distance(
            profile, np.linalg.eigvalsh(self._root.T @ profile.covariance @ self._root)
        )

    def fid_and_slope(self, pool: Profile, weights: Array) -> tuple[float, Array]:
        """A mixture's FID and its derivative by each weight."""
        mixed = pool.mixed(weights)
        values, vectors = np.linalg.eigh(self._root.T @ mixed.covariance @ self._root)
        half = self._root @ vectors / np.maximum(values, self.variance**2 * 1e-18) ** 0.25
        by_covariance = np.eye(len(half)) - half @ half.T
        by_mean = 2 * (mixed.mean - self.real.mean - by_covariance @ mixed.mean)
        return self._distance(mixed, values), pool.mean @ by_mean + np.tensordot(
            pool.moment, by_covariance, 2
        )

    def tvd(self, profile: Profile) -> float:
        return total_variation(profile.histogram, self.real.histogram)

    def _distance(self, profile: Profile, cross_eigenvalues: Array) -> float:
        spread = np.trace(profile.moment) - profile.mean @ profile.mean
        cross = np.sqrt(cross_eigenvalues.clip(min=0)).sum()
        return max(
            0.0,
            float(
                np.square(profile.mean - self.real.mean).sum() + spread + self.variance - 2 * cross
            ),
        )


def total_variation(first: Array, second: Array) -> float:
    """The TVD of two histograms: the share that must move to turn one into the other."""
    return float(np.abs(first - second).sum() / 2)


def inception_score(profile: Profile) -> float:
    """exp E[KL(p(y|x) ‖ p(y))] (Salimans et al. 2016), which is exp(H(y) − H(y|x))."""
    marginal = profile.probabilities.clip(min=1e-300)
    return float(np.exp(-marginal @ np.log(marginal) - profile.entropy))
