"""Measures a mixture against data, on fresh samples."""

import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from lipnode.node.data import pictures
from lipnode.node.data.source import Advance
from lipnode.node.errors import InputError
from lipnode.node.mixture.model import Mixture
from lipnode.node.scoring import neighbours
from lipnode.node.scoring.judging import Judge
from lipnode.node.scoring.metrics import Reference, inception_score
from lipnode.node.scoring.profile import Profile

# KID, precision and recall compare every pair, so they use at most this many samples of each kind.
PAIRED_SAMPLES = 5000
# Beyond the data's own size, more samples sharpen no figure.
_FEWEST_SAMPLES, _MOST_SAMPLES = 1000, 10_000
_SAMPLES_A_CLASS = 200
# How many samples are looked for among all the data.
_SEARCHED_SAMPLES = 1000
# As is usual, IS is the mean over ten splits of the samples.
_SPLITS = 10
_TILE_HEIGHT, _GAP = 96, 4
_DIVIDER = (230, 160, 40)


class ClassFigures(NamedTuple):
    """One class. A sample is recognised if its nearest real neighbour is of its class."""

    name: str
    data_share: float
    # The part of the mixture's samples whose nearest real neighbour is of this class.
    share: float
    # The part of the samples asked for as this class that are recognised. None if none can be.
    recognised: float | None
    # The same for the real samples, each among the others.
    real_recognised: float


class Evaluation(NamedTuple):
    scorer: str
    samples: int
    fid: float
    tvd: float
    inception_score: float
    kid: float
    precision: float
    recall: float
    # The share of samples in each of the scorer's classes.
    histogram: list[float]
    # For images, the part of the samples that repeat one in the data.
    copies: float | None
    # Empty for data without labels.
    classes: tuple[ClassFigures, ...] = ()


class Evaluator:
    """Compares mixtures with one dataset, whose features it computes once."""

    def __init__(self, judge: Judge) -> None:
        self.judge = judge
        self._reference = Reference(judge.scorer.reference.real.unbiased())

    @property
    def suitable_samples(self) -> int:
        return min(max(len(self.judge.dataset), _FEWEST_SAMPLES), _MOST_SAMPLES)

    def figures(
        self, mixture: Mixture, samples: int, seed: int, advance: Advance = lambda *_: None
    ) -> Evaluation:
        """The figures of the whole mixture. `by_class` gives the rest."""
        judge, features, done = self.judge, [], 0
        # For each split: the sum of each class's probability, and then of the entropy.
        sums = torch.zeros(_SPLITS, judge.scorer.spec.classes + 1, dtype=torch.float64)

        def scored() -> Iterator[tuple[Tensor, Tensor]]:
            nonlocal done
            blocks = mixture.to(judge.device).blocks(samples, seed)
            for batch, logits in map(judge.scorer, judge.batches(blocks)):
                features.append(batch[: max(0, PAIRED_SAMPLES - done)].clone())
                probabilities = logits.double().softmax(1).cpu()
                entropy = torch.special.entr(probabilities).sum(1, keepdim=True)
                split = torch.arange(done, done + len(batch)) * _SPLITS // samples
                sums.index_add_(0, split, torch.cat([probabilities, entropy], 1))
                done += len(batch)
                advance(done, samples)
                yield batch, logits

        profile = Profile.of(scored())
        means = [(row / row[:-1].sum()).numpy() for row in sums if row[:-1].sum() > 0]
        splits = [profile._replace(probabilities=row[:-1], entropy=row[-1]) for row in means]
        real, fake = self._real_features, torch.cat(features)
        precision, recall = neighbours.precision_and_recall(real, fake)
        return Evaluation(
            scorer=judge.scorer.name,
            samples=samples,
            fid=self._reference.fid(profile.unbiased()),
            tvd=self._reference.tvd(profile),
            inception_score=float(np.mean([inception_score(each) for each in splits])),
            kid=neighbours.kernel_distance(real, fake),
            precision=precision,
            recall=recall,
            histogram=profile.histogram.tolist(),
            copies=self._copies(mixture, min(samples, _SEARCHED_SAMPLES), seed),
        )

    def by_class(self, mixture: Mixture, samples: int, seed: int) -> tuple[ClassFigures, ...]:
        """Each class of the data. A mixture that knows its classes is asked for each equally."""
        dataset = self.judge.dataset
        if dataset.labels is None:
            return ()
        names = dataset.classes
        samples = min(samples, _SAMPLES_A_CLASS * len(names))
        real, labels = self._balanced_real
        mixture = mixture.to(self.judge.device)
        shares = self._nearest_shares(mixture, samples, seed)
        hits = self._recognised(mixture, samples, seed) if mixture.classes else {}
        real_hits = labels[neighbours.nearest(real, real, rank=2)[1].cpu()] == labels
        counts = dataset.labels.bincount().tolist()
        return tuple(
            ClassFigures(
                name=names[label],
                data_share=count / len(dataset),
                share=float(shares.get(names[label], 0)),
                recognised=hits.get(names[label]),
                real_recognised=real_hits[labels == label].float().mean().item(),
            )
            for label, count in enumerate(counts)
            if count
        )

    def nearest_picture(
        self, mixture: Mixture, seed: int, count: int = 12, closest: int = 5
    ) -> Image.Image:
        """A row for each sample: itself, and then the images that are nearest to it in pixels."""
        dataset, space = self.judge.dataset, self.judge.dataset.space
        if not space.is_image:
            raise InputError("--nearest is for images")
        samples = mixture.sample(count, seed).cpu()
        distances = [
            torch.cdist(samples.flatten(1).float(), part.flatten(1).float())
            for part in dataset.samples.split(space.batch_on("cpu"))
        ]
        rows = torch.cat(distances, 1).topk(min(closest, len(dataset)), largest=False).indices
        width = max(1, round(_TILE_HEIGHT * space.shape[1] / space.shape[0]))
        tiles = []
        for sample, row in zip(samples, rows, strict=True):
            for each in (sample, *dataset.samples[row]):
                image = pictures.to_image(each.numpy(), space)
                tiles.append(image.resize((width, _TILE_HEIGHT), Image.Resampling.NEAREST))
        sheet = pictures.tile(tiles, rows.shape[1] + 1, gap=_GAP)
        sheet.paste(_DIVIDER, (width + _GAP, 0, width + 2 * _GAP, sheet.height))
        return sheet

    def _copies(self, mixture: Mixture, samples: int, seed: int) -> float | None:
        dataset = self.judge.dataset
        if not dataset.space.is_image:
            return None
        made = self.judge.batches(mixture.blocks(samples, seed))
        real = dataset.through(neighbours.thumbnails, torch.arange(len(dataset)))
        return neighbours.copies(torch.cat(list(map(neighbours.thumbnails, made))), real)

    @functools.cached_property
    def _real_features(self) -> Tensor:
        return self._features_at(self.judge.dataset.some_rows(PAIRED_SAMPLES))

    @functools.cached_property
    def _balanced_real(self) -> tuple[Tensor, Tensor]:
        """The features and labels of equally many real samples of each class, as far as it has."""
        dataset = self.judge.dataset
        assert dataset.labels is not None
        most = min(_SAMPLES_A_CLASS, max(2, PAIRED_SAMPLES // len(dataset.classes)))
        shuffled = torch.randperm(len(dataset), generator=torch.Generator().manual_seed(0))
        by_label = shuffled[dataset.labels[shuffled].argsort(stable=True)]
        classes = by_label.split(dataset.labels.bincount().tolist())
        rows = torch.cat([members[:most] for members in classes]).sort().values
        return self._features_at(rows), dataset.labels[rows]

    def _recognised(self, mixture: Mixture, samples: int, seed: int) -> dict[str, float]:
        """By name, the part of each class's samples whose nearest real neighbour is of it too."""
        real, labels = self._balanced_real
        names = np.array(self.judge.dataset.classes)
        drawn, asked = zip(*mixture.only(balanced=True).labelled_blocks(samples, seed), strict=True)
        found = names[labels[self._nearest_rows(drawn, real)].numpy()]
        wanted = np.array(mixture.classes)[torch.cat(asked).numpy()]
        return {str(name): float(np.mean(found[wanted == name] == name)) for name in set(wanted)}

    def _nearest_shares(self, mixture: Mixture, samples: int, seed: int) -> dict[str, float]:
        """By name, the part of the samples whose nearest real neighbour is of each class."""
        dataset = self.judge.dataset
        assert dataset.labels is not None
        labels = dataset.labels[dataset.some_rows(PAIRED_SAMPLES)]
        found = labels[self._nearest_rows(mixture.blocks(samples, seed), self._real_features)]
        return dict(zip(dataset.classes, (found.bincount() / samples).tolist(), strict=False))

    def _nearest_rows(self, blocks: Iterable[Tensor], real: Tensor) -> Tensor:
        features = torch.cat([self.judge.scorer(batch)[0] for batch in self.judge.batches(blocks)])
        return neighbours.nearest(features, real)[1].cpu()

    def _features_at(self, rows: Tensor) -> Tensor:
        return self.judge.scorer.features(self.judge.dataset, rows).to(self.judge.device)
