"""Turns a request into a plan: makes the scorer, picks the networks, sizes the grid and cuts the niches."""

import hashlib
import math
from dataclasses import replace

import torch

from lipnode.node.config import plugins
from lipnode.node.config.schema import RunConfig
from lipnode.node.data.dataset import Dataset
from lipnode.node.errors import InputError
from lipnode.node.gan import networks
from lipnode.node.gan.recipe import Recipe
from lipnode.node.orders import Resolve
from lipnode.node.scoring.making import scorer_for
from lipnode.node.scoring.niches import MIN_NICHE_SAMPLES, automatic_count, find_niches
from lipnode.node.store import rows
from lipnode.node.store.blobs import Blobs
from lipnode.node.store.formats import Niche, Packed, Plan, Request
from lipnode.protocol.grid import Grid
from lipnode.protocol.runs import Resolution

# Cells beyond the lanes take turns. Up to this many still pay, because each has an easier niche to learn.
_WORTHWHILE_NICHES = 12
_LARGEST_AUTOMATIC = 256
_SMALL_DATASET = 20_000
# Decay in inverse proportion to the data makes a discriminator forget over a fixed number of passes: about 40.
_DECAY_TIMES_SAMPLES, _MOST_DECAY, _MOST_DECAY_NUDGED = 1200, 0.4, 0.1


def automatic_grid(lanes: int, niches: int) -> Grid:
    """The squarest grid that gives every lane equally many cells, and has the niches that pay."""
    lanes = min(max(lanes, 1), _LARGEST_AUTOMATIC)
    cells = lanes * max(1, min(niches, _WORTHWHILE_NICHES) // lanes)
    rows = max(side for side in range(1, math.isqrt(cells) + 1) if cells % side == 0)
    return Grid(rows, cells // rows)


def _with_recipe(config: RunConfig, data: Packed, niches: int, on_gpu: bool) -> RunConfig:
    config = config.model_copy(
        update={"network": networks.automatic(config.network, data.space, on_gpu)}
    )
    augment, pace = config.training.augment, config.pace
    if augment is True and not data.space.is_image:
        raise InputError("training.augment is for images")
    share, is_perceptron = (
        data.count * config.data_fraction / niches,
        config.network.kind == "perceptron",
    )
    is_scant = share < MIN_NICHE_SAMPLES
    if augment == "auto":
        augment = data.space.is_image and (
            is_scant if is_perceptron else data.count < _SMALL_DATASET
        )
    # The more augmentation keeps a discriminator from memorising, the less decay it can bear.
    most_decay = (_MOST_DECAY_NUDGED if is_perceptron else 0.0) if augment else _MOST_DECAY
    chosen = {
        "batch_size": pace.batch_size,
        "learning_rate": pace.learning_rate,
        "augment": augment,
        "weight_decay": round(min(most_decay, _DECAY_TIMES_SAMPLES / share), 4),
        # Unchecked, a centred discriminator has a scant dataset by heart before the generator is any good.
        "centred": augment or not is_scant,
    }
    training = config.training.model_copy(
        update={
            key: value for key, value in chosen.items() if getattr(config.training, key) == "auto"
        }
    )
    config = config.model_copy(
        update={"training": training, "samples_per_generation": pace.samples_per_generation}
    )
    Recipe.of(config, data.space, torch.device("cpu")).rehearse()
    return config


def _stored(members: torch.Tensor, size: float, data: Packed, blobs: Blobs) -> Niche:
    numbers, digests = members.numpy().astype("<u4").tobytes(), []
    with blobs.path(data.blob).open("rb") as file:
        for portion in rows.portions(numbers, data.width) if len(data.pieces) > 2 else ():
            digests.append(
                hashlib.sha256(
                    rows.gather(file.fileno(), portion, data.start, data.width)
                ).hexdigest()
            )
    return Niche(size=size, rows=blobs.put([numbers]), portions=tuple(digests))


def resolve(task: Resolve, blobs: Blobs) -> Resolution:
    request, device = Request.parse(blobs.read(task.request)), torch.device(task.device)
    plugins.check(request.config, request.code)
    config, data = request.config, request.data
    count = automatic_count(data.count) if config.niches == "auto" else config.niches
    grid = automatic_grid(task.lanes, count) if config.grid == "auto" else config.grid
    if config.niches != "auto" and config.grid == "auto" and grid.size < count:
        grid = automatic_grid(count, count)
    if config.niches != "auto" and count > min(grid.size, data.count // 2):
        raise InputError(
            f"niches: {count} is too many for {grid.size} cells and {data.count} samples"
        )
    count = min(count, grid.size)
    config = _with_recipe(config, data, count, device.type == "cuda")
    dataset = replace(Dataset.open(blobs.path(data.blob)), threads=task.threads)
    scorer = scorer_for(dataset, data.blob, config.scorer, task.cache, device)
    niches, cell_niches = [Niche(size=1)], [0] * grid.size
    if count > 1:
        found = find_niches(dataset, scorer, grid, count, config.seed)
        niches, cell_niches = (
            [_stored(*each, data, blobs) for each in zip(found.rows, found.sizes, strict=True)],
            found.of_cells,
        )
    plan = Plan(
        config=config.model_copy(
            update={"grid": grid, "niches": count, "scorer": scorer.spec.kind}
        ),
        data=data,
        code=request.code,
        ancestors=request.ancestors,
        grid=grid,
        scorer=blobs.put(scorer.encode()),
        scorer_name=scorer.name,
        niches=tuple(niches),
        cell_niches=tuple(cell_niches),
    )
    return Resolution(blob=blobs.put([plan.encode()]), rows=grid.rows, columns=grid.columns)
