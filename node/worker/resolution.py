"""Turns a request into a plan: resolves its config, makes the scorer, and cuts the niches."""

import hashlib
import logging
from dataclasses import replace

import torch
from torch import Tensor

from lipnode.node.config import plugins
from lipnode.node.config.resolved import ResolvedConfig
from lipnode.node.config.schema import RunConfig, Section
from lipnode.node.config.space import Space
from lipnode.node.data.dataset import Dataset
from lipnode.node.gan import backbone, statedict
from lipnode.node.gan.architecture import Facts, class_count, condition_length
from lipnode.node.gan.encoder import EncoderSpec
from lipnode.node.gan.networks import find_kind
from lipnode.node.gan.recipe import Recipe
from lipnode.node.orders import Resolve
from lipnode.node.resolver import resolve_config
from lipnode.node.scoring.codes import Codes, fit_density, fit_encoder, is_chiral
from lipnode.node.scoring.making import scorer_for
from lipnode.node.scoring.niches import Niches, find_niches
from lipnode.node.store import rows
from lipnode.node.store.blobs import Blobs
from lipnode.node.store.formats import Niche, Packed, Plan, Request
from lipnode.protocol.runs import PlanRef

logger = logging.getLogger(__name__)


def resolve(task: Resolve, blobs: Blobs) -> PlanRef:
    request, device = Request.parse(blobs.read(task.request)), torch.device(task.device)
    plugins.check(request.config, request.code)
    data = request.data
    dataset = replace(Dataset.open(blobs.path(data.blob)), threads=task.threads)
    space = dataset.named_space
    config = _resolved(request.config, space, dataset, task)
    Recipe.of(config, space, torch.device("cpu")).rehearse()
    scorer = scorer_for(dataset, data.blob, config.scorer, task.cache, device)
    if config.niches > 1:
        found = find_niches(dataset, scorer, config.grid, config.niches, config.seed)
        niches = [_stored(*each, data, blobs) for each in zip(found.rows, found.sizes, strict=True)]
    else:
        found = Niches([torch.arange(data.count)], [1.0], [0] * config.grid.size)
        niches = [Niche(size=1)]
    encoder, codes = None, Codes(torch.arange(data.count), torch.zeros(data.count, 0))
    if find_kind(config.network.kind).encodes:
        code, has_backbone = config.network.code or 0, bool(config.network.backbone)
        spec = EncoderSpec(space=data.space, code=code, backbone=has_backbone)
        encoder, codes = fit_encoder(spec, dataset, config.training.symmetry, device)
    if condition_length(config.network, space):
        classes, cluster = class_count(config.network, space), 0
        for number, members in enumerate(found.rows):
            density = fit_density(codes, members, dataset.labels, classes, cluster)
            cluster = int(density.clusters.max()) + 1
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
        encoder=encoder and blobs.put(encoder.encode()),
    )
    blob = blobs.put([plan.encode()])
    return PlanRef(blob=blob, rows=config.grid.rows, columns=config.grid.columns)


def _resolved(asked: RunConfig, space: Space, dataset: Dataset, task: Resolve) -> ResolvedConfig:
    """The config with no `auto` left. It does without a backbone that cannot be had, if it may."""
    facts = Facts(
        space=space,
        samples=len(dataset),
        lanes=task.lanes,
        lanes_here=task.threads,
        on_gpu=task.device != "cpu",
        seconds=task.seconds,
        is_chiral=is_chiral(dataset),
    )
    config = resolve_config(asked, facts)
    if config.network.backbone or config.scorer == "backbone":
        try:
            backbone.pretrained_file()
        except backbone.NoBackboneError as error:
            if asked.network.backbone or asked.scorer == "backbone":
                raise
            logger.warning("%s. This run works on pixels alone, and so gives worse samples.", error)
            return resolve_config(asked, facts._replace(has_backbone=False))
    return config


def _stored(members: Tensor, size: float, data: Packed, blobs: Blobs) -> Niche:
    """A niche whose rows are stored, with the hashes by which a peer can fetch them first."""
    numbers, digests = members.numpy().astype("<u4").tobytes(), []
    if len(data.pieces) > 2:
        with blobs.path(data.blob).open("rb") as file:
            for portion in rows.portions(numbers, data.width):
                samples = rows.gather(file.fileno(), portion, data.start, data.width)
                digests.append(hashlib.sha256(samples).hexdigest())
    return Niche(size=size, rows=blobs.put([numbers]), portions=tuple(digests))
