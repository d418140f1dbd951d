"""Walks through the generators' latent spaces, as a looping picture."""

import io
import math

import numpy as np
import torch

from lipnode.node.data import pictures
from lipnode.node.data.dataset import Scaling
from lipnode.node.errors import InputError
from lipnode.node.mixture.model import Mixture

FRAMES = 48
_MAX_VALUES = 2**23


def interpolation(mixture: Mixture, n: int, seed: int) -> bytes:
    """Each tile stays with one generator and goes round a great circle, on which every latent is a likely one."""
    manifest, rng = mixture.manifest, np.random.default_rng(seed)
    if n * manifest.space.size > _MAX_VALUES:
        raise InputError(
            f"an animation holds at most {_MAX_VALUES // manifest.space.size} of these; lower -n"
        )
    weights = np.array([member.weight for member in manifest.members])
    angles = torch.arange(FRAMES) * (2 * math.pi / FRAMES)
    circle, scaling, paths = (
        torch.stack([angles.cos(), angles.sin()], 1),
        Scaling(manifest.space, mixture.device),
        [],
    )
    for index in rng.choice(len(weights), n, p=weights / weights.sum()).tolist():
        axes = torch.from_numpy(
            rng.standard_normal((2, manifest.members[index].network.latent), np.float32)
        )
        paths.append(
            scaling.to_stored(mixture.generators[index]((circle @ axes).to(mixture.device)))
            .cpu()
            .numpy()
        )
    first, *rest = (pictures.picture(frame, manifest.space) for frame in np.stack(paths, 1))
    buffer = io.BytesIO()
    first.save(buffer, "GIF", save_all=True, append_images=rest, duration=80, loop=0)
    return buffer.getvalue()
