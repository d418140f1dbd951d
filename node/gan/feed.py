"""Turns rows of the dataset into the real batches that a step trains on."""

from collections import deque
from collections.abc import Iterator

import torch
from torch import Tensor

from lipnode.node.data.dataset import Dataset
from lipnode.node.gan.architecture import class_count
from lipnode.node.gan.augmentation import reoriented
from lipnode.node.gan.batch import Batch
from lipnode.node.gan.density import condition_vectors
from lipnode.node.gan.recipe import Recipe

# On a CPU the backbone's pass over real pictures is a sixth of a step. So only one batch in this
# many is new, and the others are drawn again from the latest ones (Choi et al. 2019).
_ECHOES = 4
_FEWEST_KEPT, _MOST_KEPT = 8, 64
_MOST_KEPT_BYTES = 2**29


class Feed:
    def __init__(self, recipe: Recipe, dataset: Dataset) -> None:
        self._recipe, self._dataset = recipe, dataset
        self._classes = class_count(recipe.network, recipe.space)

    @torch.no_grad()
    def batch(self, rows: Tensor) -> Batch:
        """The samples at `rows`, whose shape each tensor begins with."""
        recipe, encoder = self._recipe, self._recipe.encoder
        samples = self._dataset.batch(rows).to(recipe.dtype)
        samples = reoriented(samples, recipe.training.symmetry)
        batch = recipe.encoded(Batch(samples))
        if not recipe.condition:
            return batch
        codes = samples.new_zeros(*rows.shape, 0)
        if encoder:
            # A code describes the picture itself, and not what augmentation made of it.
            maps = encoder.look(samples)[1] if recipe.augmentation else batch.features
            codes = encoder.codes(*encoder.descriptions(samples, maps))
        if self._classes:
            codes = condition_vectors(codes, self._dataset.labels_at(rows), self._classes)
        return batch._replace(conditions=codes)

    def chunks(self, rows: Tensor, steps: int) -> Iterator[Batch]:
        """From `rows` as steps × cells × samples, the batches of so many steps at a time."""
        if self._recipe.network.backbone and self._recipe.device.type == "cpu":
            return self._echoed(rows.split(steps))
        return map(self.batch, rows.split(steps))

    def _echoed(self, chunks: tuple[Tensor, ...]) -> Iterator[Batch]:
        kept: deque[Batch] = deque(maxlen=_MOST_KEPT)
        for number, rows in enumerate(chunks):
            if number % _ECHOES and len(kept) >= _FEWEST_KEPT:
                yield kept[int(torch.randint(len(kept), ()))]
                continue
            kept.append(self.batch(rows))
            yield kept[-1]
            if len(kept) * sum(each.nbytes for each in kept[-1].tensors()) > _MOST_KEPT_BYTES:
                kept.popleft()
