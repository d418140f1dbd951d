"""What a run trains, made concrete for one device."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import torch
from torch import Tensor, nn

from lipnode.node.config.schema import RunConfig, Training
from lipnode.node.config.space import Space
from lipnode.node.errors import InputError
from lipnode.node.gan.augmentation import distort, nudge
from lipnode.node.gan.losses import LOSSES, Loss, find_loss
from lipnode.node.gan.networks import build_discriminator, build_generator, plugged_in
from lipnode.node.gan.stack import Layout, Stack


@dataclass(frozen=True)
class Recipe:
    training: Training
    space: Space
    latent: int
    batch_size: int
    learning_rate: float
    steps: int
    generator: Layout
    discriminator: Layout
    losses: tuple[Loss, ...]
    device: torch.device
    dtype: torch.dtype
    # Whether everything is known to run in a stack and in a CUDA graph.
    accelerated: bool
    centred: bool
    weight_decay: float
    augmentation: Callable[[Tensor], Tensor] | None

    @classmethod
    def of(cls, config: RunConfig, space: Space, device: torch.device) -> Self:
        """What a plan has not yet resolved is taken as for unlimited data."""
        training, pace, architecture = config.training, config.pace, plugged_in(config.network)
        rounds = -(-pace.samples_per_generation // (pace.batch_size * training.discriminator_every))
        fast_networks = architecture is None or architecture.accelerated
        is_perceptron = config.network.kind == "perceptron"
        return cls(
            training,
            space,
            config.network.latent,
            pace.batch_size,
            pace.learning_rate,
            rounds * training.discriminator_every,
            Layout(partial(build_generator, config.network, space)),
            Layout(partial(build_discriminator, config.network, space, "began" in training.loss)),
            tuple(map(find_loss, training.loss)),
            device,
            choose_dtype(training.precision, space, device)
            if fast_networks or training.precision != "auto"
            else torch.float32,
            fast_networks and all(name in LOSSES for name in training.loss),
            # BEGAN's discriminator must be able to draw what it sees.
            training.centred is not False and is_perceptron and "began" not in training.loss,
            0 if training.weight_decay == "auto" else training.weight_decay,
            (nudge if is_perceptron else distort) if training.augment is True else None,
        )

    def stack(self, layout: Layout, cells: int) -> Stack:
        return Stack(layout, torch.zeros(cells, layout.size, device=self.device, dtype=self.dtype))

    @torch.no_grad()
    def rehearse(self) -> int:
        """Check that the networks fit the data. Returns how many values one sample gives rise to in them."""
        sizes = []

        def note(module: nn.Module, inputs: object, output: object) -> None:
            if isinstance(output, Tensor) and not list(module.children()):
                sizes.append(output.numel())

        generator, discriminator = (
            copy.deepcopy(side.template) for side in (self.generator, self.discriminator)
        )
        for module in (*generator.modules(), *discriminator.modules()):
            module.register_forward_hook(note)
        samples = generator(torch.zeros(2, self.latent))
        if samples.shape[1:] != self.space.network_shape:
            raise InputError(
                f"the generator makes samples of shape {tuple(samples.shape[1:])}, not {self.space.network_shape}"
            )
        if discriminator(samples).shape != (2,):
            raise InputError("the discriminator must give one score for each sample")
        return sum(sizes) // 2


def has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.cpu._is_avx512_bf16_supported()


def choose_dtype(precision: str, space: Space, device: torch.device) -> torch.dtype:
    """bf16 where the device has instructions for it. Its 8 bits suit pixels, but would blur a vector's values."""
    reduced = precision == "bf16" or (precision == "auto" and space.is_image and has_bf16(device))
    return torch.bfloat16 if reduced else torch.float32


def choose_device(wanted: str | None) -> torch.device:
    device = torch.device(wanted or ("cuda" if torch.cuda.is_available() else "cpu"))
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"--device {wanted}: torch finds no such GPU; check the driver, or use --device cpu"
        )
    return device
