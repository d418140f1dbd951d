"""Fits the density of a niche's conditions."""

import torch
from torch import Tensor

from lipnode.node.gan.density import Density


def class_density(labels: Tensor, classes: int, niche: int) -> Density:
    """For networks that are told only the class: one component for each that the niche has."""
    present, counts = labels.unique(return_counts=True)
    return Density(
        shares=counts / counts.sum(),
        labels=present,
        clusters=torch.full_like(present, niche),
        means=torch.zeros(len(present), 0),
        roots=torch.zeros(len(present), 0, 0),
        classes=classes,
    )
