"""What a run trains, made concrete for one device."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import torch

from lipnode.node.config.schema import RunConfig, Training
from lipnode.node.config.space import Space
from lipnode.node.errors import InputError
from lipnode.node.gan.networks import build_discriminator, build_generator
from lipnode.node.gan.stack import Layout, Stack


@dataclass(frozen=True)
class Recipe:
    training: Training
    space: Space
    latent: int
    steps: int
    generator: Layout
    discriminator: Layout
    device: torch.device
    dtype: torch.dtype

    @classmethod
    def of(cls, config: RunConfig, space: Space, device: torch.device) -> Self:
        training = config.training
        rounds = -(-config.samples_per_generation // (training.batch_size * training.discriminator_every))
        return cls(
            training,
            space,
            config.network.latent,
            rounds * training.discriminator_every,
            Layout(partial(build_generator, config.network, space)),
            Layout(partial(build_discriminator, config.network, space, "began" in training.loss)),
            device,
            choose_dtype(training.precision, space, device),
        )

    def stack(self, layout: Layout, cells: int) -> Stack:
        return Stack(layout, torch.zeros(cells, layout.size, device=self.device, dtype=self.dtype))


def choose_dtype(precision: str, space: Space, device: torch.device) -> torch.dtype:
    """bf16 where the device has instructions for it. Its 8 bits suit pixels, but would blur a vector's values."""
    if precision != "auto":
        return torch.bfloat16 if precision == "bf16" else torch.float32
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native and space.is_image else torch.float32


def choose_device(wanted: str | None) -> torch.device:
    device = torch.device(wanted or ("cuda" if torch.cuda.is_available() else "cpu"))
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"--device {wanted}: torch finds no such GPU; check the driver, or use --device cpu")
    return device
