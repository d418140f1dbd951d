"""Turns rows of the dataset into the real batches that a step trains on."""

from collections.abc import Iterator

import torch
from torch import Tensor

from lipnode.node.data.dataset import Dataset
from lipnode.node.gan.architecture import class_count
from lipnode.node.gan.batch import Batch
from lipnode.node.gan.density import condition_vectors
from lipnode.node.gan.recipe import Recipe


class Feed:
    def __init__(self, recipe: Recipe, dataset: Dataset) -> None:
        self._recipe, self._dataset = recipe, dataset
        self._classes = class_count(recipe.network, recipe.space)

    @torch.no_grad()
    def batch(self, rows: Tensor) -> Batch:
        """The samples at `rows`, whose shape each tensor begins with."""
        samples = self._dataset.batch(rows).to(self._recipe.dtype)
        if not self._classes:
            return Batch(samples)
        codes = samples.new_zeros(*rows.shape, 0)
        labels = self._dataset.labels_at(rows)
        return Batch(samples, condition_vectors(codes, labels, self._classes))

    def chunks(self, rows: Tensor, steps: int) -> Iterator[Batch]:
        """From `rows` as steps × cells × samples, the batches of so many steps at a time."""
        return map(self.batch, rows.split(steps))
