"""The frozen network that describes a picture: by feature maps, and by a short code.

Half of a code says what is in the picture, from the deepest maps (Casanova et al. 2021). The other
half gives its layout and colours, from a thumbnail. Without a backbone there is only the thumbnail.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal, Self

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, interpolate, normalize

from lipnode.node.config.schema import Section
from lipnode.node.config.space import Space
from lipnode.node.gan import backbone, statedict
from lipnode.node.gan.augmentation import jitter

_THUMBNAIL_SIDE = 8
# The backbone learned from large photographs, and makes little of a picture under this side.
_LEAST_SIDE = 48
_MOST_SIDE = 256


class EncoderSpec(Section):
    # Changes whenever the same weights would give other features.
    version: Literal[1] = 1
    space: Space
    code: Annotated[int, Field(ge=0, le=256)]
    backbone: bool


def backbone_size(space: Space) -> tuple[int, int]:
    """The height and width at which the backbone sees a picture."""
    height, width, _ = space.shape
    side = math.sqrt(height * width)
    factor = math.ceil(_LEAST_SIDE / side) if side < _MOST_SIDE else _MOST_SIDE / side
    return round(height * factor), round(width * factor)


def feature_shapes(space: Space) -> list[tuple[int, int, int]]:
    """C×H×W of each stage's maps."""
    height, width = backbone_size(space)
    return [
        (channels, math.ceil(height / stride), math.ceil(width / stride))
        for channels, stride in zip(backbone.CHANNELS, (4, 8, 16), strict=True)
    ]


class Affine(nn.Module):
    """A gain and a shift for each channel, which `standardise` fits."""

    gain: Tensor
    shift: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.register_buffer("gain", torch.ones(shape))
        self.register_buffer("shift", torch.zeros(shape))

    def standardise(self, mean: Tensor, deviation: Tensor) -> None:
        self.gain.copy_(1 / deviation.view(self.gain.shape))
        self.shift.copy_(-mean.view(self.gain.shape) * self.gain)

    def forward(self, values: Tensor) -> Tensor:
        return torch.addcmul(self.shift, values, self.gain)


class Encoder(nn.Module):
    """`scoring.codes` fits it to the data. A run's cells all share one, which travels by hash."""

    def __init__(self, spec: EncoderSpec, pretrained: bool = False) -> None:
        super().__init__()
        self.spec = spec
        self.trunk = backbone.build_trunk() if spec.backbone else nn.Sequential()
        if pretrained and spec.backbone:
            backbone.load_pretrained(self.trunk)
        backbone.fold_batch_norm(self.trunk)
        self.colours = Affine(3, 1, 1)
        self.colours.standardise(torch.tensor(backbone.SHIFT), torch.tensor(backbone.SCALE))
        stages = backbone.CHANNELS if spec.backbone else ()
        self.stages = nn.ModuleList(Affine(channels, 1, 1) for channels in stages)
        self.content = Affine(backbone.CHANNELS[-1] if spec.backbone else 0)
        inputs = len(self.content.gain) + spec.space.shape[-1] * _THUMBNAIL_SIDE**2
        self.projection = nn.Linear(inputs, spec.code)
        self.eval().requires_grad_(False)
        self.to(memory_format=torch.channels_last)

    @classmethod
    def load(cls, path: Path) -> Self:
        spec, tensors = statedict.decode(path, EncoderSpec)
        with torch.random.fork_rng(devices=[]):
            encoder = cls(spec)
        statedict.assign(encoder, tensors)
        return encoder.to(memory_format=torch.channels_last)

    def encode(self) -> Iterator[bytes]:
        return statedict.encode(self.spec, self.state_dict())

    def look(self, images: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        """Images under any leading dimensions, each moved by a few pixels, and their maps.

        Without the move, a generator learns patterns that fool the backbone at its own stride.
        """
        leading = images.shape[:-3]
        moved = jitter(images.flatten(0, -4))
        maps = tuple(each.unflatten(0, leading) for each in self.maps(moved))
        return moved.unflatten(0, leading), maps

    def maps(self, images: Tensor) -> list[Tensor]:
        """Each stage's standardised maps of N×C×H×W images."""
        if not self.spec.backbone:
            return []
        x, size = backbone.as_colour(images, self.spec.space), backbone_size(self.spec.space)
        if x.shape[2:] != size:
            x = interpolate(x, size, mode="bilinear" if size[0] > x.shape[2] else "area")
        x, maps = self.colours(x).contiguous(memory_format=torch.channels_last), []
        for name, layer in self.trunk.named_children():
            x = layer(x)
            if name in backbone.STAGES:
                maps.append(x)
        return [stage(each) for stage, each in zip(self.stages, maps, strict=True)]

    def descriptions(self, images: Tensor, maps: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        """What a code is made from, under any leading dimensions: the content, and the layout."""
        thumbnails = adaptive_avg_pool2d(images.flatten(0, -4), _THUMBNAIL_SIDE)
        layout = thumbnails.reshape(*images.shape[:-3], -1)
        return maps[-1].mean((-2, -1)) if maps else layout[..., :0], layout

    def codes(self, content: Tensor, layout: Tensor) -> Tensor:
        direction = normalize(self.content(content), dim=-1)
        codes: Tensor = self.projection(torch.cat([direction, layout], -1))
        return codes
