"""A network, a loss and a dataset of one's own.

    lipnode start table --plugin plugin.py --set dataset=spiral \\
        --set network.kind=silu --set training.loss=squared
"""

import numpy as np
from torch import nn

import lipnode


def generator(network, shape):
    width = network.units
    return nn.Sequential(
        nn.Linear(network.latent, width),
        nn.SiLU(),
        nn.Linear(width, width),
        nn.SiLU(),
        nn.Linear(width, *shape),
    )


def discriminator(network, shape):
    width = network.units
    return nn.Sequential(
        nn.Linear(*shape, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, 1)
    )


def spiral(data):
    """`data` is the path that --data gave, or None."""
    rng = np.random.default_rng(0)
    for turn in rng.uniform(1, 10, 24_000):
        yield turn * np.array([np.cos(turn), np.sin(turn)]) + rng.normal(0, 0.2, 2)


NETWORKS = {"silu": lipnode.Architecture(generator, discriminator)}
LOSSES = {
    "squared": lipnode.Loss(
        discriminator=lambda real, fake: (real - 1).square() + fake.square(),
        generator=lambda real, fake: (fake - 1).square(),
    )
}
DATASETS = {"spiral": spiral}
