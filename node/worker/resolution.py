"""Turns a request into a plan: resolves its config, makes the scorer, and cuts the niches."""

import hashlib
from dataclasses import replace

import torch
from torch import Tensor

from lipnode.node.config import plugins
from lipnode.node.config.resolved import ResolvedConfig
from lipnode.node.config.schema import Section
from lipnode.node.config.space import Space
from lipnode.node.data.dataset import Dataset
from lipnode.node.errors import InputError
from lipnode.node.gan import statedict
from lipnode.node.gan.architecture import Facts, class_count
from lipnode.node.gan.recipe import Recipe
from lipnode.node.orders import Resolve
from lipnode.node.resolver import resolve_config
from lipnode.node.scoring.codes import class_density
from lipnode.node.scoring.making import scorer_for
from lipnode.node.scoring.niches import Niches, find_niches
from lipnode.node.store import rows
from lipnode.node.store.blobs import Blobs
from lipnode.node.store.formats import Niche, Packed, Plan, Request
from lipnode.protocol.runs import Resolution


def resolve(task: Resolve, blobs: Blobs) -> Resolution:
    request, device = Request.parse(blobs.read(task.request)), torch.device(task.device)
    plugins.check(request.config, request.code)
    data = request.data
    dataset = replace(Dataset.open(blobs.path(data.blob)), threads=task.threads)
    space = data.space.model_copy(update={"classes": dataset.classes})
    facts = Facts(space, data.count, task.lanes, task.threads, device.type == "cuda")
    config = resolve_config(request.config, facts)
    _check_networks(config, space)
    scorer = scorer_for(dataset, data.blob, config.scorer, task.cache, device)
    if config.niches > 1:
        found = find_niches(dataset, scorer, config.grid, config.niches, config.seed)
        niches = [_stored(*each, data, blobs) for each in zip(found.rows, found.sizes, strict=True)]
    else:
        found = Niches([torch.arange(data.count)], [1.0], [0] * config.grid.size)
        niches = [Niche(size=1)]
    if classes := class_count(config.network, space):
        for number, members in enumerate(found.rows):
            density = class_density(dataset.labels_at(members), classes, number)
            blob = blobs.put(statedict.encode(Section(), density.state_dict()))
            niches[number] = niches[number].model_copy(update={"density": blob})
    plan = Plan(
        config=config,
        data=data,
        code=request.code,
        ancestors=request.ancestors,
        grid=config.grid,
        scorer=blobs.put(scorer.encode()),
        scorer_name=scorer.name,
        niches=tuple(niches),
        cell_niches=tuple(found.of_cells),
        classes=space.classes,
    )
    blob = blobs.put([plan.encode()])
    return Resolution(blob=blob, rows=config.grid.rows, columns=config.grid.columns)


def _check_networks(config: ResolvedConfig, space: Space) -> None:
    recipe = Recipe.of(config, space, torch.device("cpu"))
    if config.training.augment and recipe.augmentation is None:
        raise InputError("training.augment is for images")
    recipe.rehearse()


def _stored(members: Tensor, size: float, data: Packed, blobs: Blobs) -> Niche:
    """A niche whose rows are stored, with the hashes by which a peer can fetch them first."""
    numbers, digests = members.numpy().astype("<u4").tobytes(), []
    if len(data.pieces) > 2:
        with blobs.path(data.blob).open("rb") as file:
            for portion in rows.portions(numbers, data.width):
                samples = rows.gather(file.fileno(), portion, data.start, data.width)
                digests.append(hashlib.sha256(samples).hexdigest())
    return Niche(size=size, rows=blobs.put([numbers]), portions=tuple(digests))
