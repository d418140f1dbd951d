"""Samples with all that a discriminator is told about them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Batch(NamedTuple):
    """Every tensor is cells × samples × its own shape."""

    samples: Tensor
    # Each sample's code and class, as `conditions.condition_vectors` lays them out.
    conditions: Tensor | None = None
    # A frozen backbone's maps, finest first.
    features: tuple[Tensor, ...] = ()

    def tensors(self) -> list[Tensor]:
        conditions = [] if self.conditions is None else [self.conditions]
        return [self.samples, *conditions, *self.features]

    def map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        conditions = None if self.conditions is None else change(self.conditions)
        return Batch(change(self.samples), conditions, tuple(map(change, self.features)))

    def latents(self, noise: Tensor) -> Tensor:
        """A generator's input for samples that have this batch's conditions."""
        return noise if self.conditions is None else torch.cat([noise, self.conditions], -1)


def joined(batches: Sequence[Batch]) -> Batch:
    """Each cell's batches end to end."""
    samples, *rest = map(_joined, zip(*(batch.tensors() for batch in batches), strict=True))
    conditions = None if batches[0].conditions is None else rest.pop(0)
    return Batch(samples, conditions, tuple(rest))


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    """Maps stay channels-last, which `cat` keeps only for four dimensions."""
    return torch.cat([tensor.movedim(2, -1) for tensor in tensors], 1).movedim(-1, 2)
