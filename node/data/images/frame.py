"""Pictures on their way from a file to the packer, and the options that guide them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lipnode.node.config.image_settings import Size
from lipnode.node.config.schema import DataSettings
from lipnode.node.config.space import Space

# H×W×C or N×H×W×C, of one of the pixel types that a `Space` allows.
Pixels = NDArray[Any]

MAX_PIXELS = 2**28


class Frame(NamedTuple):
    """One upright picture, before it is cut to size."""

    # In the mode L, LA, RGB or RGBA if it is a Pillow image.
    content: Image.Image | Pixels
    # Its size in the file, which a decoder may already have reduced.
    size: Size
    # Whether the last channel is opacity.
    opacity: bool = False
    # The ICC profile that its colours are in.
    profile: bytes | None = None


class Batch(NamedTuple):
    """Pictures at their final size that have the same channels and pixel type."""

    pixels: Pixels
    opacity: bool
    labels: NDArray[Any] | None
    # Where each came from, in case it has to be left out.
    names: list[str]


@dataclass(frozen=True)
class ImageOptions:
    """What was asked for. `None` leaves the choice to the data."""

    size: Size | None
    patches: bool | int
    value_range: tuple[float, float] | None
    eight_bits: bool
    transparency: str
    class_column: str
    split: str
    # The space of a mixture that the pictures have to fit.
    like: Space | None
    # A folder for temporary files.
    scratch: Path

    @classmethod
    def of(cls, settings: DataSettings, like: Space | None, scratch: Path) -> Self:
        size = None if settings.image_size == "auto" else Size.parse(settings.image_size)
        patches, transparency = settings.patches, settings.transparency
        like = like if like and like.is_image else None
        if like:
            size = size or Size(like.shape[1], like.shape[0])
            patches = patches or like.patches
            if transparency == "auto" and like.opacity:
                transparency = "keep"
            elif transparency == "auto":
                transparency = "white" if like.shape[2] in (1, 3) else "band"
        return cls(
            size=size,
            patches=patches,
            value_range=None if settings.value_range == "auto" else settings.value_range,
            eight_bits=settings.bit_depth == 8 or bool(like and like.pixel_type == "uint8"),
            transparency=transparency,
            class_column=settings.class_column,
            split=settings.split,
            like=like,
            scratch=scratch,
        )


def size_of(content: Image.Image | Pixels) -> Size:
    if isinstance(content, Image.Image):
        return Size(*content.size)
    return Size(content.shape[1], content.shape[0])


def opaque(dtype: np.dtype[Any]) -> float:
    """The value of an opacity channel where nothing shows through."""
    return 1.0 if dtype.kind == "f" else float(np.iinfo(dtype).max)


def cast(values: NDArray[Any], dtype: np.dtype[Any]) -> Pixels:
    """Computed values as pixels of a type, rounded if that holds whole numbers."""
    if dtype.kind != "f":
        limits = np.iinfo(dtype)
        # The largest int32 would round up, and overflow, in single precision.
        values = np.rint(values).clip(limits.min, min(limits.max, 2**31 - 128))
    return values.astype(dtype, copy=False)


def to_pillow(pixels: Pixels) -> Image.Image:
    """8-bit pixels of one to four channels as a Pillow image."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
