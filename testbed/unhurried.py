"""A plugin whose loss sleeps, so that many daemons can train side by side on few cores."""

import time

import lipnode
from lipnode.node.gan.losses import LOSSES as BUILT_IN


def generator(real, fake):
    time.sleep(0.05)
    return BUILT_IN["non-saturating"].generator(real, fake)


LOSSES = {"unhurried": lipnode.Loss(BUILT_IN["non-saturating"].discriminator, generator)}
