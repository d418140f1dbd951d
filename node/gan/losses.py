"""The adversarial losses, as functions of raw scores.

Scores are cells×batch and a loss is one number for each cell, so one call serves a whole stack.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import softplus

from lipnode.node.config import plugins
from lipnode.node.errors import InputError

# The published 0.01 leaves a small critic too flat to tell modes apart.
WGAN_CLIP = 0.1
BEGAN_DIVERSITY = 0.75
BEGAN_GAIN = 1e-3
_COMPARED_SAMPLES = 64

Judge = Callable[[Tensor], Tensor]
Objective = Callable[[Tensor, Tensor], Tensor]
Penalty = Callable[[Judge, Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Loss:
    """Both objectives take real and fake samples' scores, and give a loss for each pair."""

    discriminator: Objective
    generator: Objective
    penalty: Penalty | None = None
    # The bound on the discriminator's weights, if any.
    clip: float | None = None
    # BEGAN's discriminator is an autoencoder, whose loss weighs the fakes as `rebalanced` says.
    autoencoder: bool = False
    # Whether the generator's objective reads the real samples' scores.
    needs_real: bool = True


def _squared_gradient(judge: Judge, samples: Tensor) -> Tensor:
    """‖∇D(x)‖² for each sample."""
    samples = samples.detach().requires_grad_()
    (gradient,) = torch.autograd.grad(judge(samples).sum(), samples, create_graph=True)
    return gradient.float().square().flatten(2).sum(2)


def _unit_gradient(judge: Judge, samples: Tensor) -> Tensor:
    return ((_squared_gradient(judge, samples) + 1e-12).sqrt() - 1).square().mean(1)


def _between(start: Tensor, end: Tensor) -> Tensor:
    return torch.lerp(
        start, end, start.new_empty(start.shape[:2] + (1,) * (start.ndim - 2)).uniform_()
    )


def _interpolated_penalty(judge: Judge, real: Tensor, fake: Tensor) -> Tensor:
    """Gulrajani et al. 2017: a gradient of length 1 on lines from real to fake samples."""
    return _unit_gradient(judge, _between(real, fake))


def _perturbed_penalty(judge: Judge, real: Tensor, fake: Tensor) -> Tensor:
    """Kodali et al. 2017: a gradient of length 1 near the real samples."""
    spread = real.std(tuple(range(1, real.ndim)), keepdim=True)
    return _unit_gradient(judge, _between(real, real + 0.5 * spread * torch.rand_like(real)))


def _zero_centred_penalty(judge: Judge, real: Tensor, fake: Tensor) -> Tensor:
    """R1 + R2 (Mescheder et al. 2018): half the squared gradient, at real and fake samples."""
    return (_squared_gradient(judge, real) + _squared_gradient(judge, fake)).mean(1) / 2


def rebalanced(balance: Tensor, real: Tensor, fake: Tensor) -> Tensor:
    """BEGAN's next k, which steers the fakes' error to a fixed part of the real samples'.

    See Berthelot et al. 2017.
    """
    return (balance + BEGAN_GAIN * (fake - BEGAN_DIVERSITY * real).mean(1, keepdim=True)).clamp(
        0, 1
    )


def variety_gap(real: Tensor, fake: Tensor) -> Tensor:
    """How unlike the distances among fake samples are to those among real ones, for each cell.

    An autoencoder judges each sample alone, so without this BEGAN's generator collapses to a point.
    """

    def distances(samples: Tensor) -> Tensor:
        values = samples[:, :_COMPARED_SAMPLES].flatten(2).float()
        squares = values.square().sum(2)
        between = squares[:, :, None] + squares[:, None] - 2 * values @ values.mT
        return (between.clamp(min=0) / values.shape[2] + 1e-6).sqrt().flatten(1).sort().values

    return (distances(real) - distances(fake)).abs().mean(1)


def cross_entropy(real: Tensor, fake: Tensor) -> Tensor:
    return softplus(-real) + softplus(fake)


def _non_saturating(real: Tensor, fake: Tensor) -> Tensor:
    return softplus(-fake)


def _wasserstein(real: Tensor, fake: Tensor) -> Tensor:
    return fake - real


def _raise_score(real: Tensor, fake: Tensor) -> Tensor:
    return -fake


# A loss whose generator looks at the fakes alone.
_one_sided = partial(Loss, needs_real=False)

LOSSES: dict[str, Loss] = {
    "non-saturating": _one_sided(cross_entropy, _non_saturating),
    "minimax": _one_sided(cross_entropy, lambda real, fake: -softplus(fake)),
    "heuristic": _one_sided(cross_entropy, lambda real, fake: softplus(-fake) / 2),
    # On probabilities, as in Mustangs, so that a discriminator can switch to the three above.
    "least-squares": _one_sided(
        lambda real, fake: (real.sigmoid() - 1).square() + fake.sigmoid().square(),
        lambda real, fake: (fake.sigmoid() - 1).square(),
    ),
    "hinge": _one_sided(lambda real, fake: (1 - real).relu() + (1 + fake).relu(), _raise_score),
    "wgan": _one_sided(_wasserstein, _raise_score, clip=WGAN_CLIP),
    "wgan-gp": _one_sided(_wasserstein, _raise_score, _interpolated_penalty),
    "dragan": _one_sided(cross_entropy, _non_saturating, _perturbed_penalty),
    "began": _one_sided(_wasserstein, _raise_score, autoencoder=True),
    "relativistic": Loss(
        lambda real, fake: softplus(fake - real),
        lambda real, fake: softplus(real - fake),
        _zero_centred_penalty,
    ),
}


def find_loss(name: str) -> Loss:
    loss = LOSSES.get(name) or plugins.find("training.loss", name).value
    if not isinstance(loss, Loss):
        raise InputError(f"the plugin's loss {name} must be a lipnode.Loss")
    return loss
