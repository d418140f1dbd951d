"""Walks through the generators' latent spaces, as a looping picture."""

import io
import math

import numpy as np
import torch

from lipnode.node.data import pictures
from lipnode.node.errors import InputError
from lipnode.node.mixture.model import Mixture

FRAMES = 48
_MAX_VALUES = 2**23


def interpolation(mixture: Mixture, n: int, seed: int) -> bytes:
    """A GIF in which each tile stays with one generator, and with one cluster of its codes.

    Its noise goes round a great circle, on which every latent is a likely one.
    """
    manifest, space = mixture.manifest, mixture.manifest.space
    if space.table:
        raise InputError("a table has no animation; write its rows to a .csv")
    if n * space.size > _MAX_VALUES:
        most = _MAX_VALUES // space.size
        raise InputError(f"an animation holds at most {most} of these; lower -n")
    rng = torch.Generator().manual_seed(seed)
    weights = torch.tensor([member.weight for member in manifest.members])
    angles = torch.arange(FRAMES) * (2 * math.pi / FRAMES)
    circle = torch.stack([angles.cos(), angles.sin()], 1)
    paths = []
    for index in torch.multinomial(weights, n, replacement=True, generator=rng).tolist():
        member, density = manifest.members[index], mixture.densities[index]
        latent, code = member.network.latent, member.network.code or 0
        axes = member.truncation * torch.randn(2, latent + code, generator=rng)
        inputs = (circle @ axes).to(mixture.device)
        if density:
            component = torch.multinomial(density.shares.cpu(), 1, generator=rng)
            conditions = density(component.expand(FRAMES), inputs[:, latent:])
            inputs = torch.cat([inputs[:, :latent], conditions], 1)
        paths.append(mixture.decode(mixture.generators[index](inputs)).cpu().numpy())
    first, *rest = (pictures.picture(frame, space) for frame in np.stack(paths, 1))
    buffer = io.BytesIO()
    first.save(buffer, "GIF", save_all=True, append_images=rest, duration=80, loop=0)
    return buffer.getvalue()
