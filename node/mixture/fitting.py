"""A run's mixture from its cells' checkpoints: weights from their profiles, then the generators.

A worker does this when the run ends, and a command does it for a run that is still open.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from lipnode.node.data import pictures
from lipnode.node.mixture import file
from lipnode.node.mixture import weights as mixing
from lipnode.node.mixture.manifest import Score
from lipnode.node.mixture.model import Mixture, combine
from lipnode.node.scoring.profile import Array, Profile
from lipnode.node.scoring.scorer import Scorer
from lipnode.node.store.blobs import Blobs
from lipnode.node.store.formats import Checkpoint, Plan

# However poor its generators, a niche keeps this part of its size in the mixture.
_NICHE_FLOOR = 0.3


class MixtureFit:
    """The steps that lead to a mixture. Each says which blobs it needs."""

    def __init__(
        self, plan: Plan, scorer: Scorer, blobs: Blobs, cells: Sequence[Checkpoint]
    ) -> None:
        self._plan = plan
        self._scorer = scorer
        self._blobs = blobs
        self._cells = cells

    def weights(self) -> dict[str, float]:
        """The weight of each generator that is worth including, by its blob. Needs the profiles."""
        is_evolved = self._plan.config.mixture.method == "evolved"
        first = -1 if is_evolved else 0
        snapshots = [each for checkpoint in self._cells for each in checkpoint.snapshots[first:]]
        paths = [self._blobs.verified(snapshot.profile) for snapshot in snapshots]
        pool = Profile.pool([self._scorer.load_profile(path) for path in paths])
        weights = self._best_neighbourhood(pool) if is_evolved else self._fitted(pool)
        pairs = zip(snapshots, weights.tolist(), strict=True)
        return {snapshot.generator: weight for snapshot, weight in pairs if weight > 0}

    def mixture(
        self, weights: Mapping[str, float], run_id: str, samples: int, device: torch.device
    ) -> Mixture:
        """The mixture, with its score on so many fresh samples. Needs the chosen generators."""
        plan, scorer = self._plan, self._scorer
        present = {checkpoint.cell for checkpoint in self._cells}
        covered = {plan.cell_niches[cell] for cell in present}
        uncovered = [niche for number, niche in enumerate(plan.niches) if number not in covered]
        parts = [(file.load(self._blobs.verified(blob)), share) for blob, share in weights.items()]
        mixture = combine(
            parts,
            dataset=plan.config.dataset,
            run=run_id,
            missing_cells=sorted(set(range(plan.grid.size)) - present),
            missing_data=sum(niche.size for niche in uncovered),
        ).to(device)
        profile = scorer.profile(mixture.network_batches(samples, plan.config.seed))
        score = Score(
            scorer=scorer.name,
            samples=samples,
            fid=scorer.reference.fid(profile),
            tvd=scorer.reference.tvd(profile),
            real_fid=scorer.real_fid,
        )
        mixture.manifest = mixture.manifest.model_copy(update={"score": score})
        return mixture

    def picture(self, mixture: Mixture) -> bytes:
        """A PNG of the mixture's samples, and beside them each cell's. Needs the previews."""
        space = mixture.manifest.space
        samples = mixture.stored_sample(100 if space.is_image else 10_000, 0).cpu().numpy()
        previews = {each.cell: self._blobs.read(each.preview) for each in self._cells}
        cells = pictures.torus(previews, self._plan.grid, self._plan.cell_niches)
        return pictures.to_png(pictures.side_by_side(pictures.picture(samples, space), cells))

    def _fitted(self, pool: Profile) -> Array:
        plan, cells, reference = self._plan, self._cells, self._scorer.reference
        niches = np.array([plan.cell_niches[each.cell] for each in cells for _ in each.snapshots])
        scores = np.array([snapshot.score for each in cells for snapshot in each.snapshots])
        sizes = np.array([niche.size for niche in plan.niches])
        start = sizes[niches] / np.bincount(niches)[niches]
        floors = np.zeros(len(niches))
        shares, target = pool.histogram, reference.real.histogram
        if len(sizes) > 1:
            for niche in np.unique(niches):
                best = np.where(niches == niche, scores, np.inf).argmin()
                floors[best] = _NICHE_FLOOR * sizes[niche]
            # These scorers' classes are only clusters, between which a generator's flaws move its
            # samples. The niches' sizes are known.
            if self._scorer.spec.kind in ("backbone", "random"):
                shares, target = np.eye(len(sizes))[niches], sizes
        balance = plan.config.mixture.balance
        return mixing.fit(pool, reference, start / start.sum(), floors, balance, shares, target)

    def _best_neighbourhood(self, pool: Profile) -> Array:
        """A missing neighbour's weight goes to the cell itself."""
        places = {checkpoint.cell: place for place, checkpoint in enumerate(self._cells)}
        candidates = np.zeros((len(places), len(places)))
        for row, checkpoint in zip(candidates, self._cells, strict=True):
            neighbourhood = (checkpoint.cell, *self._plan.neighbours(checkpoint.cell))
            for cell, weight in zip(neighbourhood, checkpoint.mixture_weights, strict=True):
                row[places.get(cell, places[checkpoint.cell])] += weight
        objective, reference = self._plan.config.mixture.objective, self._scorer.reference
        best: Array = min(
            candidates, key=lambda weights: mixing.cost(objective, reference, pool.mixed(weights))
        )
        return best
