"""The end of a run: weights from the cells' profiles, then the mixture file and its picture."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from lipnode.node.cell.resources import RunResources
from lipnode.node.data import pictures
from lipnode.node.mixture import file as mixture_file
from lipnode.node.mixture import weights as mixing
from lipnode.node.mixture.manifest import Score
from lipnode.node.mixture.model import Mixture, combine
from lipnode.node.orders import Assemble
from lipnode.node.scoring.profile import Array, Profile
from lipnode.node.store.blobs import Blobs
from lipnode.node.store.formats import Checkpoint
from lipnode.protocol.records import Result

# However poor its generators, a niche keeps this part of its size in the mixture.
_NICHE_FLOOR = 0.3


def solve(resources: RunResources, blobs: Blobs, cells: Sequence[Checkpoint]) -> dict[str, float]:
    """The weight of each generator that is worth including, by its blob."""
    evolved = resources.config.mixture.method == "evolved"
    snapshots = [
        snapshot for files in cells for snapshot in files.snapshots[-1 if evolved else 0 :]
    ]
    pool = Profile.pool(
        [resources.scorer.load_profile(blobs.verified(snapshot.profile)) for snapshot in snapshots]
    )
    weights = (
        _best_neighbourhood(resources, cells, pool) if evolved else _fitted(resources, cells, pool)
    )
    return {
        each.generator: weight
        for each, weight in zip(snapshots, weights.tolist(), strict=True)
        if weight > 0
    }


def _fitted(resources: RunResources, cells: Sequence[Checkpoint], pool: Profile) -> Array:
    plan = resources.plan
    niches = np.array([plan.cell_niches[files.cell] for files in cells for _ in files.snapshots])
    scores = np.array([snapshot.score for files in cells for snapshot in files.snapshots])
    sizes, floors = np.array([niche.size for niche in plan.niches]), np.zeros(len(niches))
    start = sizes[niches] / np.bincount(niches)[niches]
    for niche in np.unique(niches) if len(sizes) > 1 else ():
        floors[np.where(niches == niche, scores, np.inf).argmin()] = _NICHE_FLOOR * sizes[niche]
    reference = resources.scorer.reference
    shares, target = pool.histogram, reference.real.histogram
    # These scorers' classes are only clusters, between which a generator's flaws move its samples. Sizes are known.
    if len(sizes) > 1 and resources.scorer.spec.kind in ("backbone", "random"):
        shares, target = np.eye(len(sizes))[niches], sizes
    return mixing.fit(
        pool,
        reference,
        start / start.sum(),
        floors,
        resources.config.mixture.balance,
        shares,
        target,
    )


def _best_neighbourhood(
    resources: RunResources, cells: Sequence[Checkpoint], pool: Profile
) -> Array:
    places = {files.cell: place for place, files in enumerate(cells)}
    candidates = np.zeros((len(cells), len(cells)))
    for row, files in zip(candidates, cells, strict=True):
        for cell, weight in zip(
            (files.cell, *resources.plan.neighbours(files.cell)), files.mixture_weights, strict=True
        ):
            row[places.get(cell, places[files.cell])] += weight
    objective, reference = resources.config.mixture.objective, resources.scorer.reference
    best: Array = min(
        candidates, key=lambda weights: mixing.cost(objective, reference, pool.mixed(weights))
    )
    return best


def assemble(resources: RunResources, blobs: Blobs, task: Assemble, run_id: str) -> Result:
    plan, scorer = resources.plan, resources.scorer
    present = {files.cell for files in task.cells}
    covered = {plan.cell_niches[cell] for cell in present}
    mixture = combine(
        [
            (mixture_file.load(blobs.verified(blob)), weight)
            for blob, weight in task.weights.items()
        ],
        dataset=plan.config.dataset,
        run=run_id,
        missing_cells=sorted(set(range(plan.grid.size)) - present),
        missing_data=sum(
            niche.size for number, niche in enumerate(plan.niches) if number not in covered
        ),
    ).to(resources.device)
    count = 10 * plan.config.score_samples
    profile = scorer.profile(mixture.network_batches(count, plan.config.seed))
    score = Score(
        scorer=scorer.name,
        samples=count,
        fid=scorer.reference.fid(profile),
        tvd=scorer.reference.tvd(profile),
    )
    mixture.manifest = mixture.manifest.model_copy(update={"score": score})
    return Result(
        cells=len(present),
        score=score.fid,
        mixture=blobs.put([mixture_file.encode(mixture)]),
        picture=blobs.put([pictures.to_png(_picture(resources, blobs, task.cells, mixture))]),
        log=task.log,
    )


def _picture(
    resources: RunResources, blobs: Blobs, cells: Sequence[Checkpoint], mixture: Mixture
) -> Image.Image:
    """The mixture's samples, and beside them each cell's."""
    space = mixture.manifest.space
    samples = pictures.picture(
        mixture.sample(100 if space.is_image else 10_000, 0).cpu().numpy(), space
    )
    previews = {files.cell: blobs.read(files.preview) for files in cells}
    return pictures.side_by_side(
        samples, pictures.torus(previews, resources.plan.grid, resources.plan.cell_niches)
    )
