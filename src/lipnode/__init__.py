"""Train a grid of coevolving GANs on the machines a lab already has.

The names below load on first use, so that a daemon or `lipnode --help` never pays for torch.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lipnode.api.assembling import assemble
    from lipnode.api.loading import load
    from lipnode.node.errors import InputError
    from lipnode.node.gan.losses import Loss
    from lipnode.node.gan.networks import Architecture
    from lipnode.node.mixture.model import Mixture

__version__ = "0.1.0"
__all__ = ["Architecture", "InputError", "Loss", "Mixture", "assemble", "load"]

_HOMES = {
    "Architecture": "node.gan.networks",
    "InputError": "node.errors",
    "Loss": "node.gan.losses",
    "Mixture": "node.mixture.model",
    "assemble": "api.assembling",
    "load": "api.loading",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'lipnode' has no attribute {name!r}")
    return getattr(importlib.import_module(f"lipnode.{_HOMES[name]}"), name)
