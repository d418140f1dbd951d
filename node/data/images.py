"""Brings any picture to one form: upright, opaque, square, 8-bit, and of one channel if it has no colour."""

import io
import statistics
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

MAX_PIXELS = 2**28
MAX_FILE_BYTES = 2**29
# Pillow would otherwise hand some files to Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
# HEIC is listed so that it is named as unreadable, and not passed over in silence.
SUFFIXES = frozenset(
    {
        ".jpg",
        ".jpeg",
        ".jpe",
        ".jfif",
        ".png",
        ".webp",
        ".bmp",
        ".gif",
        ".tif",
        ".tiff",
        ".ppm",
        ".pgm",
        ".pbm",
        ".avif",
    }
    | {".heic", ".heif"}
)

Pixels = NDArray[np.uint8]


def open_image(data: bytes) -> Image.Image:
    """Reads the header only."""
    Image.MAX_IMAGE_PIXELS = None
    with warnings.catch_warnings(action="ignore"):  # About odd metadata, which is of no use here.
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"it has over {MAX_PIXELS:,} pixels")
    return image


def automatic_side(sizes: Iterable[tuple[int, int]]) -> int:
    typical = statistics.median_low([min(size) for size in sizes] or [64])
    return 64 if typical >= 64 else 32 if typical > 28 else 28


def to_pixels(image: Image.Image, side: int) -> Pixels:
    """side×side×1 or side×side×3."""
    image.draft(
        None, (side, side)
    )  # JPEG can skip most of the work for detail that would be thrown away.
    if "exif" in image.info or "xmp" in image.info or image.format not in ("JPEG", None):
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode[0] in "IF":  # Pillow's own conversion would clip these to white.
        values = np.asarray(image)
        image = Image.fromarray(to_bytes(values, *value_range(values)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode not in ("L", "RGB"):
        image = image.convert("RGB")
    if image.size != (side, side):
        short = min(image.size)
        left, top = (image.width - short) // 2, (image.height - short) // 2
        image = image.resize(
            (side, side), Image.Resampling.BICUBIC, (left, top, left + short, top + short), 3
        )
    return np.asarray(image).reshape(side, side, -1)


def stacked(pictures: list[Pixels]) -> Pixels:
    """One block, of one channel if no picture in it has any colour."""
    shape = (*pictures[0].shape[:2], max(picture.shape[2] for picture in pictures))
    return without_needless_colour(
        np.stack([p if p.shape == shape else p.repeat(3, 2) for p in pictures])
    )


def without_needless_colour(block: Pixels) -> Pixels:
    is_grey = all(np.array_equal(part[..., 0], part[..., -1]) for part in (block[:1], block))
    return (
        block[..., :1]
        if is_grey and np.array_equal(block[..., 0], block[..., block.shape[-1] // 2])
        else block
    )


def value_range(values: NDArray[Any]) -> tuple[float, float]:
    """Black and white, by the conventions in use: 8 bits, 16 bits, 0 to 1, or −1 to 1."""
    if values.dtype.kind == "u" and values.itemsize <= 2:
        return 0, 256**values.itemsize - 1
    low, high = float(values.min()), float(values.max())
    for black, white in (0, 1), (-1, 1), (0, 255), (0, 65535):
        if black - 1e-3 <= low and high <= white + 1e-3:
            return black, white
    raise ValueError(
        f"its values run from {low:g} to {high:g}; scale them to 0..1, -1..1 or 0..255"
    )


def to_bytes(values: NDArray[Any], black: float, white: float) -> Pixels:
    if values.dtype == np.uint8:
        return values
    pixels: Pixels = (
        ((values.astype(np.float32) - black) * (255 / (white - black)))
        .round()
        .clip(0, 255)
        .astype(np.uint8)
    )
    return pixels
