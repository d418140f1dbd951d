"""Measures a mixture against data, on fresh samples."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from lipnode.node.data import pictures
from lipnode.node.errors import InputError
from lipnode.node.mixture.model import Mixture
from lipnode.node.scoring import neighbours
from lipnode.node.scoring.judging import Judge
from lipnode.node.scoring.metrics import Reference, inception_score
from lipnode.node.scoring.profile import Profile

# KID, precision and recall compare every pair, so they use no more than this many samples of each kind.
PAIRED_SAMPLES = 5000
_SPLITS = 10


class Figures(NamedTuple):
    fid: float
    tvd: float
    inception_score: float
    kid: float
    precision: float
    recall: float
    histogram: list[float]


class Evaluator:
    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        self._reference = Reference(judge.scorer.reference.real.unbiased())

    @functools.cached_property
    def _real_features(self) -> Tensor:
        dataset = self._judge.dataset
        return self._judge.scorer.features(dataset, dataset.some_rows(PAIRED_SAMPLES)).to(
            self._judge.device
        )

    def figures(self, mixture: Mixture, samples: int, seed: int) -> Figures:
        judge, features, kept = self._judge, [], 0
        # As is usual, IS is the mean over ten splits of the samples.
        sums = torch.zeros(_SPLITS, judge.scorer.spec.classes + 1, dtype=torch.float64)

        def scored() -> Iterator[tuple[Tensor, Tensor]]:
            nonlocal kept
            for batch, logits in map(
                judge.scorer, judge.batches(mixture.to(judge.device).blocks(samples, seed))
            ):
                features.append(batch[: max(0, PAIRED_SAMPLES - kept)].clone())
                p = logits.double().softmax(1).cpu()
                split = torch.arange(kept, kept + len(p)) * _SPLITS // samples
                sums.index_add_(
                    0, split, torch.cat([p, torch.special.entr(p).sum(1, keepdim=True)], 1)
                )
                kept += len(p)
                yield batch, logits

        profile = Profile.of(scored())
        means = [(row / row[:-1].sum()).numpy() for row in sums if row[:-1].sum() > 0]
        scores = [
            inception_score(profile._replace(probabilities=row[:-1], entropy=row[-1]))
            for row in means
        ]
        real, fake = self._real_features, torch.cat(features)
        return Figures(
            self._reference.fid(profile.unbiased()),
            self._reference.tvd(profile),
            float(np.mean(scores)),
            neighbours.kernel_distance(real, fake),
            *neighbours.precision_and_recall(real, fake),
            profile.histogram.tolist(),
        )

    def nearest_picture(
        self, mixture: Mixture, seed: int, count: int = 12, closest: int = 5
    ) -> Image.Image:
        """A row for each sample: itself, and then the images that are nearest to it in pixels."""
        dataset = self._judge.dataset
        if not dataset.space.is_image:
            raise InputError("--nearest is for images")
        samples = mixture.sample(count, seed).cpu()
        parts = dataset.samples.split(dataset.space.batch_on("cpu"))
        distances = torch.cat(
            [torch.cdist(samples.flatten(1).float(), part.flatten(1).float()) for part in parts], 1
        )
        rows = distances.topk(min(closest, len(dataset)), largest=False).indices
        tiles = [
            pictures.to_image(each.numpy()).resize((96, 96), Image.Resampling.NEAREST)
            for sample, row in zip(samples, rows, strict=True)
            for each in (sample, *dataset.samples[row])
        ]
        sheet = pictures.tile(tiles, rows.shape[1] + 1, gap=4)
        sheet.paste((230, 160, 40), (100, 0, 104, sheet.height))
        return sheet
