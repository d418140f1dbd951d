"""What a run trains, made concrete for one device."""

import copy
from dataclasses import dataclass
from functools import partial
from typing import Self

import torch
from torch import Tensor, nn

from lipnode.node.config.resolved import ResolvedConfig, ResolvedTraining
from lipnode.node.config.schema import LOSS_NAMES, Network
from lipnode.node.config.space import Space
from lipnode.node.devices import choose_devices
from lipnode.node.errors import InputError
from lipnode.node.gan.architecture import (
    Augmentation,
    GeneratorTerm,
    NetworkKind,
    condition_length,
)
from lipnode.node.gan.batch import Batch
from lipnode.node.gan.encoder import Encoder, feature_shapes
from lipnode.node.gan.losses import Loss, find_loss
from lipnode.node.gan.networks import build_discriminator, build_generator, find_kind
from lipnode.node.gan.stack import Layout, Stack
from lipnode.node.gpus import find_gpus
from lipnode.node.options import NodeOptions

# About how many maps of each stage's size the backbone keeps for the backward pass.
_BACKBONE_LAYERS = 10


@dataclass(frozen=True)
class Recipe:
    training: ResolvedTraining
    network: Network
    kind: NetworkKind
    space: Space
    steps: int
    generator: Layout
    discriminator: Layout
    losses: tuple[Loss, ...]
    device: torch.device
    dtype: torch.dtype
    # Whether everything is known to run in a CUDA graph and, if the kind is stackable, in a stack.
    accelerated: bool
    centred: bool
    augmentation: Augmentation | None
    generator_term: GeneratorTerm | None
    # The most threads that pay on a CPU.
    threads: int
    encoder: Encoder | None

    @classmethod
    def of(
        cls,
        config: ResolvedConfig,
        space: Space,
        device: torch.device,
        encoder: Encoder | None = None,
    ) -> Self:
        training, network = config.training, config.network
        kind, losses = find_kind(network.kind), tuple(map(find_loss, training.loss))
        autoencoder = any(loss.autoencoder for loss in losses)
        every = training.discriminator_every
        rounds = -(-config.samples_per_generation // (training.batch_size * every))
        precision = training.precision
        if precision == "auto" and not kind.accelerated:
            precision = "fp32"
        dtype = choose_dtype(precision, space, device)
        return cls(
            training=training,
            network=network,
            kind=kind,
            space=space,
            steps=rounds * every,
            generator=Layout(partial(build_generator, network, space)),
            discriminator=Layout(partial(build_discriminator, network, space, autoencoder)),
            losses=losses,
            device=device,
            dtype=dtype,
            accelerated=kind.accelerated and all(name in LOSS_NAMES for name in training.loss),
            # An autoencoder must be able to draw what it sees.
            centred=training.centred and kind.centres and not autoencoder,
            augmentation=kind.augmentation(space, device) if training.augment else None,
            # Real and fake samples are augmented apart, and then cannot be compared one by one.
            generator_term=None if training.augment else kind.generator_term(space, device),
            # Threads change the order of sums, and lockstep must repeat on any number of cores.
            threads=1 if config.lockstep else kind.threads,
            encoder=encoder and encoder.to(device, dtype),
        )

    @property
    def batch_size(self) -> int:
        return self.training.batch_size

    @property
    def latent(self) -> int:
        return self.network.latent

    @property
    def condition(self) -> int:
        return condition_length(self.network, self.space)

    def encoded(self, batch: Batch) -> Batch:
        """With a backbone, the batch as that sees it: augmented, and with its features."""
        if not (self.encoder and self.network.backbone):
            return batch
        samples = batch.samples
        if self.augmentation:  # A feed's batches have a dimension for the steps too.
            samples = self.augmentation(samples.flatten(0, -5)).unflatten(0, samples.shape[:-4])
        samples, features = self.encoder.look(samples)
        return Batch(samples, batch.conditions, features)

    def stack(self, layout: Layout, cells: int) -> Stack:
        return Stack(layout, torch.zeros(cells, layout.size, device=self.device, dtype=self.dtype))

    @torch.no_grad()
    def rehearse(self) -> int:
        """Check that the networks fit the data. Returns how many values a sample makes in them."""
        sizes = []

        def note(module: nn.Module, inputs: object, output: object) -> None:
            if isinstance(output, Tensor) and not list(module.children()):
                sizes.append(output.numel())

        layouts = (self.generator, self.discriminator)
        generator, discriminator = (copy.deepcopy(layout.template) for layout in layouts)
        for module in (*generator.modules(), *discriminator.modules()):
            module.register_forward_hook(note)
        conditions = torch.zeros(2, self.condition) if self.condition else None
        samples = generator(torch.zeros(2, self.latent + self.condition))
        if samples.shape[1:] != self.space.network_shape:
            raise InputError(
                f"the generator makes samples of shape {tuple(samples.shape[1:])}, "
                f"not {self.space.network_shape}"
            )
        shapes = feature_shapes(self.space) if self.network.backbone else []
        features = tuple(torch.zeros(2, *shape) for shape in shapes)
        sizes += [_BACKBONE_LAYERS * each.numel() for each in features]
        _, *told = Batch(samples, conditions, features).tensors()
        if discriminator(samples, 1, *told).shape[:1] != (2,):
            raise InputError("the discriminator must give one score for each sample")
        for layout, network in zip(layouts, (generator, discriminator), strict=True):
            _check_constants(layout, network)
        return sum(sizes) // 2


def _check_constants(layout: Layout, used: nn.Module) -> None:
    """Refuse a network that changes a buffer for which a row has no place."""
    kept = {name for place in layout.places.values() for name in place.names}
    for name, before in layout.template.state_dict().items():
        is_constant = name not in kept and isinstance(before, Tensor)
        if is_constant and not torch.equal(before, used.state_dict()[name]):
            raise InputError(
                f"the network changes its buffer {name}, which is {before.dtype}; "
                "only float32 buffers are kept, so make it one"
            )


def has_bf16(device: torch.device) -> bool:
    """Whether a device has instructions for bf16."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.cpu._is_avx512_bf16_supported()


def choose_dtype(precision: str, space: Space, device: torch.device) -> torch.dtype:
    """The type that networks run in. The 8 bits of bf16 suit pixels, but would blur a vector."""
    if precision == "auto":
        precision = "bf16" if space.is_image and has_bf16(device) else "fp32"
    return torch.bfloat16 if precision == "bf16" else torch.float32


def choose_device(wanted: str | None) -> torch.device:
    """The one device that a command works on: as asked, or else a GPU that torch can use."""
    if wanted is not None and not wanted.startswith("cuda"):
        return torch.device(wanted)
    options = NodeOptions(device=(wanted,) if wanted else ())
    return torch.device(choose_devices(options, find_gpus())[0])
