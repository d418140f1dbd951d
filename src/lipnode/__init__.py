"""Train a grid of coevolving GANs on the machines a lab already has.

The names below load on first use, so that a daemon or `lipnode --help` never pays for torch.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lipnode.api.assembling import assemble, save
    from lipnode.api.evaluating import evaluate
    from lipnode.api.inspecting import inspect
    from lipnode.api.inspection import Inspection
    from lipnode.api.loading import load
    from lipnode.api.sampling import export, invert, variations, walk, write_samples
    from lipnode.api.training import train
    from lipnode.node.errors import DamagedError, InputError, NodeError
    from lipnode.node.gan.architecture import Architecture
    from lipnode.node.gan.losses import Loss
    from lipnode.node.mixture.evaluation import Evaluation
    from lipnode.node.mixture.model import Mixture

__version__ = "0.1.0"
__all__ = [
    "Architecture",
    "DamagedError",
    "Evaluation",
    "InputError",
    "Inspection",
    "Loss",
    "Mixture",
    "NodeError",
    "assemble",
    "evaluate",
    "export",
    "inspect",
    "invert",
    "load",
    "save",
    "train",
    "variations",
    "walk",
    "write_samples",
]

_HOMES = {
    "Architecture": "node.gan.architecture",
    "DamagedError": "node.errors",
    "Evaluation": "node.mixture.evaluation",
    "InputError": "node.errors",
    "Inspection": "api.inspection",
    "Loss": "node.gan.losses",
    "Mixture": "node.mixture.model",
    "NodeError": "node.errors",
    "assemble": "api.assembling",
    "evaluate": "api.evaluating",
    "export": "api.sampling",
    "inspect": "api.inspecting",
    "invert": "api.sampling",
    "load": "api.loading",
    "save": "api.assembling",
    "train": "api.training",
    "variations": "api.sampling",
    "walk": "api.sampling",
    "write_samples": "api.sampling",
}


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'lipnode' has no attribute {name!r}")
    from lipnode.node.threads import share_cores

    share_cores()
    return getattr(importlib.import_module(f"lipnode.{_HOMES[name]}"), name)
