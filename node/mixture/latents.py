"""Moves through a mixture's inputs: to a given picture, around it, and from one to another."""

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from lipnode.node.data.dataset import Scaling
from lipnode.node.errors import InputError
from lipnode.node.mixture.model import Inputs, Mixture

_CANDIDATES = 512
_STEPS = 60
_LEARNING_RATE = 0.05
# Keeps the inputs near the candidate, where the generator has been trained.
_PULL_BACK = 0.05
_SIDES = (4, 8, 16)


def invert(mixture: Mixture, pictures: Tensor, seed: int = 0) -> Inputs:
    """The inputs whose samples have the layout and colours of N×H×W×C `pictures`.

    One generator draws them all, so that `walk` can pass between them. Each starts from the nearest
    of some hundred samples, and is refined by gradient descent.
    """
    space = mixture.manifest.space
    if not space.is_image or pictures.shape[1:] != space.shape:
        raise InputError(
            f"the pictures' shape is {tuple(pictures.shape[1:])}, and the mixture's {space.shape}"
        )
    wanted = _outline(Scaling(space, mixture.device).to_network(pictures))
    # A picture of a rare class must have as many candidates as any other.
    candidates = mixture.only(balanced=True).inputs(_CANDIDATES, seed)
    batches = torch.arange(_CANDIDATES).split(space.batch_on(mixture.device.type))
    outlines = torch.cat([_outline(mixture.generate(_pick(candidates, rows))) for rows in batches])
    distances = torch.cdist(wanted, outlines).cpu()
    by_member = [
        distances.masked_fill(candidates.members != member, torch.inf)
        for member in candidates.members.unique()
    ]
    start = _pick(candidates, min(by_member, key=lambda each: each.amin(1).sum().item()).argmin(1))
    # Only the code moves among the conditions, and so the class stays.
    code = mixture.manifest.members[int(start.members[0])].network.code or 0
    moves = [torch.zeros_like(each) for each in (start.latents, start.conditions)]
    is_code = torch.arange(start.conditions.shape[1], device=mixture.device) < code

    def moved() -> Inputs:
        conditions = start.conditions + is_code * moves[1]
        return start._replace(latents=start.latents + moves[0], conditions=conditions)

    optimiser = torch.optim.Adam([move.requires_grad_() for move in moves], _LEARNING_RATE)
    with torch.enable_grad():
        for _ in range(_STEPS):
            error = (_outline(mixture.generate(moved())) - wanted).square().sum(1)
            optimiser.zero_grad()
            (error + _PULL_BACK * torch.cat(moves, 1).square().mean(1)).sum().backward()
            optimiser.step()
    with torch.no_grad():
        return moved()


def variations(
    mixture: Mixture, picture: Tensor, n: int, strength: float = 0.5, seed: int = 0
) -> Tensor:
    """`n` samples like an H×W×C `picture`: from its best likeness at 0, to unrelated ones at 1."""
    if not 0 <= strength <= 1:
        raise InputError(f"the strength cannot be {strength}; it runs from 0 to 1")
    found = invert(mixture, picture[None], seed)
    member, _ = mixture.parts()[int(found.members[0])]
    if mixture.classes:
        member = member.only([mixture.classes[int(found.labels[0])]])
    return _between(member, found, member.inputs(n, seed), torch.full((n,), float(strength)))


def walk(mixture: Mixture, start: Tensor, end: Tensor, n: int, seed: int = 0) -> Tensor:
    """`n` samples that lead from the likeness of one H×W×C picture to that of another."""
    found = invert(mixture, torch.stack([start, end]), seed)
    member, _ = mixture.parts()[int(found.members[0])]
    first, last = (_pick(found, torch.tensor([row])) for row in range(2))
    return _between(member, first, last, torch.linspace(0, 1, n))


def _between(member: Mixture, start: Inputs, end: Inputs, parts: Tensor) -> Tensor:
    """One generator's samples at these parts of the way. Latents keep their length on an arc."""
    parts = parts.to(member.device)[:, None]
    angles = parts * torch.pi / 2
    latent, condition = end.latents.shape[1], end.conditions.shape[1]
    latents = angles.cos() * start.latents[:, :latent] + angles.sin() * end.latents
    conditions = torch.lerp(start.conditions[:, :condition], end.conditions, parts)
    zeros = torch.zeros(len(parts), dtype=torch.long)
    inputs = Inputs(zeros, latents, conditions, zeros)
    batches = torch.arange(len(parts)).split(member.manifest.space.batch_on(member.device.type))
    return torch.cat([member.decode(member.generate(_pick(inputs, rows))) for rows in batches])


def _outline(images: Tensor) -> Tensor:
    """Thumbnails of several sizes as one vector, in which each size weighs the same."""
    return torch.cat([adaptive_avg_pool2d(images, side).flatten(1) / side for side in _SIDES], 1)


def _pick(inputs: Inputs, rows: Tensor) -> Inputs:
    return Inputs(*(each[rows] for each in inputs))
