import numpy as np
import torch

from lipnode.node.config.schema import Network
from lipnode.node.config.space import Space
from lipnode.node.gan.networks import build_generator
from lipnode.node.mixture.manifest import Manifest, Member
from lipnode.node.mixture.model import Mixture
from lipnode.node.scoring.metrics import Reference
from lipnode.node.scoring.profile import Profile

PLANE = Space(shape=(2,), shift=(0, 0), scale=(1, 1), columns=("x", "y, m"))


def random_mixture(weights, space=PLANE, kinds=("perceptron",)):
    """On the plane, member i's samples lie near x = 100 i."""
    torch.manual_seed(0)
    networks = [
        Network(kind=kinds[n % len(kinds)], width=8, latent=3 + n % 2) for n in range(len(weights))
    ]
    generators = [build_generator(network, space) for network in networks]
    for number, generator in enumerate(generators if space is PLANE else ()):
        generator[-1].bias.data[0] = 100 * number
    members = [
        Member(network=network, weight=weight)
        for network, weight in zip(networks, weights, strict=True)
    ]
    return Mixture(Manifest(space=space, members=members), generators)


def random_pool(size, seed, classes=5, features=4):
    """Profiles of Gaussians around a standard one, and that one as the reference."""
    source = torch.Generator().manual_seed(seed)

    def profile(spread):
        shift, bias = (
            spread * torch.randn(width, generator=source) for width in (features, classes)
        )
        points = torch.randn(400, features, generator=source) * (0.3 * shift.flip(0)).exp() + shift
        return Profile.of([(points, 3 * torch.randn(400, classes, generator=source) + 2 * bias)])

    return Profile.pool([profile(1) for _ in range(size)]), Reference(profile(0))


def simplex(parts, steps):
    grid = np.stack(np.meshgrid(*[np.arange(steps + 1)] * parts), -1).reshape(-1, parts)
    return grid[grid.sum(1) == steps] / steps
