"""Settles every `auto` of a run's config, from facts about its data and its cluster."""

import math
from typing import Any, TypeVar

import torch

from lipnode.node.config.resolved import ResolvedConfig
from lipnode.node.config.schema import MIN_NICHE_SAMPLES, Network, RunConfig
from lipnode.node.errors import InputError
from lipnode.node.gan.architecture import Defaults, Facts
from lipnode.node.gan.losses import find_loss
from lipnode.node.gan.networks import find_kind, kind_for
from lipnode.node.scoring.making import choose_scorer
from lipnode.protocol.grid import Grid

T = TypeVar("T")

_LARGEST_AUTOMATIC_GRID = 256
# Each class adds a column to a generator's input, and a Gaussian to its density.
_MOST_CONDITIONAL_CLASSES = 1000


def resolve_config(config: RunConfig, facts: Facts) -> ResolvedConfig:
    network = _network(config, facts)
    kind, training = find_kind(network.kind), config.training
    defaults = kind.defaults(facts)
    grid, niches = _grid_and_niches(config, facts, defaults)
    share = facts.samples * config.data_fraction / niches
    guards = kind.guards(facts, share, None if training.augment == "auto" else training.augment)
    if guards.augment and kind.augmentation(facts.space, torch.device("cpu")) is None:
        raise InputError("training.augment is for images")
    batch_size = _unless_set(training.batch_size, defaults.batch_size)
    samples = defaults.steps_per_generation * batch_size
    symmetry = training.symmetry
    if symmetry == "auto":
        symmetry = "mirror" if defaults.mirrors else "none"
    if symmetry != "none" and not facts.space.is_image:
        raise InputError("training.symmetry is for images")
    settings: dict[str, Any] = config.model_dump() | {
        "network": network,
        "grid": grid,
        "niches": niches,
        "scorer": choose_scorer(config.scorer, facts.space, facts.has_backbone),
        "samples_per_generation": _unless_set(config.samples_per_generation, samples),
    }
    settings["training"] |= {
        "batch_size": batch_size,
        "learning_rate": _unless_set(training.learning_rate, defaults.learning_rate),
        "rate_decay": _unless_set(training.rate_decay, defaults.rate_decay),
        "symmetry": symmetry,
        "augment": guards.augment,
        "weight_decay": _unless_set(training.weight_decay, guards.weight_decay),
        "centred": _unless_set(training.centred, guards.centred),
    }
    return ResolvedConfig.model_validate(settings)


def _unless_set(setting: T | str, default: T) -> T:
    return default if isinstance(setting, str) else setting


def _network(config: RunConfig, facts: Facts) -> Network:
    network, is_automatic = config.network, config.network.kind == "auto"
    losses = list(map(find_loss, config.training.loss))
    if is_automatic:
        name = kind_for(facts.space)
        # These losses work on a discriminator's own view of the pixels.
        if name == "projected" and any(loss.penalty or loss.autoencoder for loss in losses):
            name = "dcgan"
        network = network.model_copy(update={"kind": name})
    kind = find_kind(network.kind)
    if network.conditional is None:
        has_classes = 1 < len(facts.space.classes) <= _MOST_CONDITIONAL_CLASSES
        autoencoder = any(loss.autoencoder for loss in losses)
        is_published = config.mixture.method == "evolved"
        conditional = has_classes and kind.conditional and not (autoencoder or is_published)
        network = network.model_copy(update={"conditional": conditional})
    elif network.conditional and not (kind.conditional and facts.space.classes):
        raise InputError(
            "network.conditional needs data with classes, and a network that can be told them"
        )
    if not kind.encodes and (network.code or network.backbone):
        raise InputError("network.code and network.backbone are for network.kind projected")
    return kind.sized(network, facts, is_automatic)


def _grid_and_niches(config: RunConfig, facts: Facts, defaults: Defaults) -> tuple[Grid, int]:
    lanes = math.ceil(facts.lanes / defaults.lanes_per_cell)
    if config.niches == "auto":
        bearable = max(1, facts.samples // MIN_NICHE_SAMPLES)
        grid = _unless_set(config.grid, automatic_grid(lanes, min(bearable, defaults.turns)))
        return grid, min(bearable, grid.size) if defaults.niches else 1
    grid = _unless_set(config.grid, automatic_grid(lanes, min(config.niches, defaults.turns)))
    if config.grid == "auto" and grid.size < config.niches:
        grid = automatic_grid(config.niches, config.niches)
    if config.niches > min(grid.size, facts.samples // 2):
        raise InputError(
            f"niches: {config.niches} is too many for {grid.size} cells and {facts.samples} samples"
        )
    return grid, config.niches


def automatic_grid(lanes: int, wanted_cells: int) -> Grid:
    """The squarest grid that gives each lane equally many cells, and near the number wanted."""
    lanes = min(max(lanes, 1), _LARGEST_AUTOMATIC_GRID)
    cells = lanes * max(1, wanted_cells // lanes)
    rows = max(side for side in range(1, math.isqrt(cells) + 1) if cells % side == 0)
    return Grid(rows, cells // rows)
