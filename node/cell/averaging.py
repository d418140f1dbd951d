"""Cells of one niche learn one network together, by averaging their weights."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lipnode.node.cell.state import Cell, Centre
from lipnode.node.gan.adam import NetworkState
from lipnode.node.gan.recipe import Recipe


def averaged(cell: Cell, kin: Sequence[Centre], recipe: Recipe) -> Cell:
    """The cell with the mean of its own trainable weights and its kin's.

    Weights arrive late, and averaging with old ones would undo progress. So kin that are one
    generation behind are moved on by the cell's own last step, and any further behind are left out.
    """
    recent = [centre for centre in kin if centre.generation >= cell.generation - 1]
    if not recent:
        return cell
    behind = sum(centre.generation < cell.generation for centre in recent)
    steps = cell.last_steps if behind else ()

    def mean(own: NetworkState, others: list[Tensor], size: int, side: int) -> NetworkState:
        weights = torch.stack([own.weights, *others]).mean(0)
        if steps:
            weights.add_(steps[side], alpha=behind / (1 + len(recent)))
        weights[size:] = own.weights[size:]
        return own._replace(weights=weights)

    generators = [centre.generator.weights for centre in recent]
    discriminators = [centre.discriminator.weights for centre in recent]
    pair = cell.pair._replace(
        generator=mean(cell.pair.generator, generators, recipe.generator.trainable_size, 0),
        discriminator=mean(
            cell.pair.discriminator, discriminators, recipe.discriminator.trainable_size, 1
        ),
    )
    return cell._replace(pair=pair)
