"""What a kind of network must provide, whether it is built in or comes from a plugin.

A generator maps N×(latent + condition) inputs to samples: noise first, then each sample's
condition. A discriminator is called as `(samples, batches, conditions, *features)`, with the last
two only if the run has them. Its samples are `batches` equal batches end to end, and it judges each
batch as if it had come alone. It gives each sample one score or several, higher for real.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lipnode.node.config.schema import Network
from lipnode.node.config.space import Space
from lipnode.node.gan.augmentation import distort
from lipnode.node.gan.batch import Batch

# Under this many images, a convolutional discriminator soon has them by heart.
_SMALL_DATASET = 20_000
# Decay in inverse proportion to the data makes a discriminator forget over about 40 passes.
_DECAY_TIMES_SAMPLES = 1200
_MOST_DECAY = 0.4

# Both take a stack's tensors: cells × samples × a sample's shape.
Augmentation = Callable[[Tensor], Tensor]
# A loss for each cell, from the real and the fake batch.
GeneratorTerm = Callable[[Batch, Batch], Tensor]


class Facts(NamedTuple):
    """What is known of a run's data, machines and limit when its settings are resolved."""

    space: Space
    samples: int
    # Cores and GPUs: in the whole cluster, and on the node that resolves.
    lanes: int = 1
    lanes_here: int = 1
    on_gpu: bool = False
    seconds: float | None = None
    has_backbone: bool = True
    # Whether the pictures can be told from their mirror images.
    is_chiral: bool = False


class Defaults(NamedTuple):
    """The values of a run's `auto` settings."""

    batch_size: int = 32
    learning_rate: float = 1e-3
    steps_per_generation: int = 300
    rate_decay: float = 0.0
    mirrors: bool = False
    # Whether cells learn a niche each. If not, they learn all the data together.
    niches: bool = True
    # Up to this many cells pay even where they take turns, because each has an easier niche.
    turns: int = 12
    # How many cores or GPUs train one cell.
    lanes_per_cell: int = 1


class Guards(NamedTuple):
    """What keeps a discriminator from learning its data by heart."""

    augment: bool
    weight_decay: float
    centred: bool = False


def forgetting_decay(share: float, most: float = _MOST_DECAY) -> float:
    """The weight decay for a discriminator that trains on `share` samples."""
    return round(min(most, _DECAY_TIMES_SAMPLES / share), 4)


def condition_length(network: Network, space: Space) -> int:
    return (network.code or 0) + class_count(network, space)


def class_count(network: Network, space: Space) -> int:
    """How many classes a network tells apart. 0 if it is not told the class."""
    return len(space.classes) if network.conditional else 0


class NetworkKind(ABC):
    # Whether both networks run in bf16 and in a CUDA graph, and also under `torch.func.vmap`.
    accelerated = True
    stackable = True
    # Whether they can be told a sample's class.
    conditional = True
    # Whether samples can be judged relative to their niche's mean: see `recentre`.
    centres = False
    # Whether pictures pass through an `Encoder`, which gives them codes and features.
    encodes = False
    # The most threads that speed up one cell's step on a CPU.
    threads = 1
    # If not 0, the generator's loss gains this much of what `generator(real samples, True)` gives:
    # the negative log likelihood of each.
    likelihood_weight = 0.0

    @abstractmethod
    def build_generator(self, network: Network, space: Space) -> nn.Module: ...

    @abstractmethod
    def build_discriminator(self, network: Network, space: Space) -> nn.Module: ...

    def sized(self, network: Network, facts: Facts, chosen_automatically: bool) -> Network:
        """`network` with its width, and anything else that was left unset, filled in."""
        return network.model_copy(update={"width": network.units})

    def defaults(self, facts: Facts) -> Defaults:
        return Defaults()

    def guards(self, facts: Facts, share: float, augment: bool | None) -> Guards:
        """For a cell that trains on `share` samples. `augment` is the user's choice, if any."""
        if augment is None:
            augment = facts.space.is_image and facts.samples < _SMALL_DATASET
        # Augmentation does the same job as decay, and the two together are too much.
        return Guards(augment, 0.0 if augment else forgetting_decay(share))

    def augmentation(self, space: Space, device: torch.device) -> Augmentation | None:
        """What `training.augment` does to real and fake samples alike, if these can have it."""
        return distort if space.is_image else None

    def generator_term(self, space: Space, device: torch.device) -> GeneratorTerm | None:
        """What is added to each generator's adversarial loss, unless samples are augmented."""
        return None

    def recentre(self, mean: Tensor, generator: Mapping[str, Tensor], space: Space) -> None:
        """Change a generator's state in place so that its samples scatter about `mean`."""
        raise NotImplementedError


@dataclass(frozen=True)
class Architecture(NetworkKind):
    """A plugin's pair of networks.

    Each builder gets the run's `network` settings and a sample's shape: C×H×W, or D.
    """

    generator: Callable[..., nn.Module]
    discriminator: Callable[..., nn.Module]
    # Set this if both run in bf16, under `torch.func.vmap` and in a CUDA graph.
    accelerated: bool = False
    # Set this to have the condition's length as each builder's third argument. The modules are then
    # called with the conditions as their second argument, whenever that length is not 0.
    conditional: bool = False

    def build_generator(self, network: Network, space: Space) -> nn.Module:
        module = self._build(self.generator, network, space)
        if condition_length(network, space):
            return _TwoInputs(module, network.latent)
        return module

    def build_discriminator(self, network: Network, space: Space) -> nn.Module:
        return _BatchByBatch(self._build(self.discriminator, network, space))

    def _build(
        self, builder: Callable[..., nn.Module], network: Network, space: Space
    ) -> nn.Module:
        if self.conditional:
            return builder(network, space.network_shape, condition_length(network, space))
        return builder(network, space.network_shape)


class _TwoInputs(nn.Module):
    """Hands a user's generator its noise and its conditions apart."""

    def __init__(self, network: nn.Module, latent: int) -> None:
        super().__init__()
        self.network = network
        self._latent = latent

    def forward(self, inputs: Tensor) -> Tensor:
        samples: Tensor = self.network(inputs[:, : self._latent], inputs[:, self._latent :])
        return samples


class _BatchByBatch(nn.Module):
    """Keeps real and fake samples apart, since a user's discriminator may use batch statistics."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, samples: Tensor, batches: int = 1, *conditions: Tensor) -> Tensor:
        parts = zip(*(tensor.chunk(batches) for tensor in (samples, *conditions)), strict=True)
        return torch.cat([self.network(x.contiguous(), *rest).flatten() for x, *rest in parts])
