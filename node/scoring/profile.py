"""Profiles: the averages over a generator's samples from which every score follows.

All of them are linear in a mixture's weights, so a mixture is scored without drawing from it.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lipnode.node.errors import DamagedError

Array = NDArray[np.float64]


class Profile(NamedTuple):
    """One profile, or a pool of them along a first dimension."""

    samples: Array
    histogram: Array  # of the likeliest class
    mean: Array  # E[f]
    moment: Array  # E[f fᵀ]
    probabilities: Array  # E[p(y|x)]
    entropy: Array  # E[H(p(y|x))]

    @classmethod
    def of(cls, batches: Iterable[tuple[Tensor, Tensor]]) -> Self:
        """From a scorer's features and logits. Dimensions before the samples' make a pool."""
        totals: list[Tensor] = []
        for features, logits in batches:
            features, log_p = features.double(), logits.double().log_softmax(-1)
            chosen = torch.zeros_like(log_p).scatter_(-1, log_p.argmax(-1, keepdim=True), 1)
            p = log_p.exp()
            sums = [
                chosen.sum((-2, -1)),
                chosen.sum(-2),
                features.sum(-2),
                features.mT @ features,
                p.sum(-2),
            ]
            sums.append(-(p * log_p).sum((-2, -1)))
            totals = (
                [total + part for total, part in zip(totals, sums, strict=True)] if totals else sums
            )
        counts, *rest = (total.cpu().numpy() for total in totals)
        return cls(counts, *(np.asarray(total / counts.flat[0]) for total in rest))

    @classmethod
    def pool(cls, profiles: Sequence[Self]) -> Self:
        return cls(*map(np.stack, zip(*profiles, strict=True)))

    def pick(self, index: int | NDArray[np.intp]) -> Self:
        return type(self)(*(np.asarray(field[index]) for field in self))

    def mixed(self, weights: Array) -> Self:
        return type(self)(*(np.tensordot(weights, field, 1) for field in self))

    @property
    def covariance(self) -> Array:
        return self.moment - np.outer(self.mean, self.mean)

    def unbiased(self) -> Self:
        """With Bessel's correction to the covariance, as published FIDs have it."""
        return self._replace(moment=self.moment + self.covariance / (self.samples - 1))

    def tensors(self) -> dict[str, Tensor]:
        return {name: torch.tensor(field) for name, field in self._asdict().items()}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor], features: int, classes: int) -> Self:
        shapes = [(), (classes,), (features,), (features, features), (classes,), ()]
        if {name: tuple(t.shape) for name, t in tensors.items()} != dict(
            zip(cls._fields, shapes, strict=True)
        ):
            raise DamagedError("the profile does not fit the scorer")
        return cls(*(tensors[name].double().numpy() for name in cls._fields))
