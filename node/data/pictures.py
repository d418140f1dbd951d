"""Pictures of samples: contact sheets of images, and scatter plots of vectors."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from lipnode.node.config.space import Space
from lipnode.protocol.grid import Grid

BACKGROUND = (40, 40, 48)
_PLOT_DEVIATIONS = 2.2
_CAPTION = 14


def picture(samples: NDArray[Any], space: Space, side: int = 640) -> Image.Image:
    """A picture of stored samples that is about `side` pixels wide, or wider if the images need it."""
    if not space.is_image:
        return _scatter(
            (samples - np.array(space.shift)) / np.array([scale or 1 for scale in space.scale]),
            side,
        )
    sheet = tile(
        [to_image(sample) for sample in samples], math.ceil(math.sqrt(len(samples))), gap=1
    )
    zoom = max(1, round(side / sheet.width))
    return sheet.resize((sheet.width * zoom, sheet.height * zoom), Image.Resampling.NEAREST)


def to_image(sample: NDArray[np.uint8]) -> Image.Image:
    return Image.fromarray(sample[..., 0] if sample.shape[-1] == 1 else sample)


def tile(images: list[Image.Image], columns: int, gap: int) -> Image.Image:
    width, height = images[0].width + gap, images[0].height + gap
    sheet = Image.new(
        "RGB", (columns * width + gap, math.ceil(len(images) / columns) * height + gap), BACKGROUND
    )
    for index, image in enumerate(images):
        sheet.paste(image, (gap + index % columns * width, gap + index // columns * height))
    return sheet


def torus(previews: Mapping[int, bytes], grid: Grid, niches: Sequence[int]) -> Image.Image:
    """Each cell's PNG in its place on the grid, under its number and niche."""
    side = max(24, min(160, 2048 // max(grid)))
    tiles = []
    for cell in range(grid.size):
        tiles.append(Image.new("RGB", (side, side + _CAPTION), BACKGROUND))
        caption = f"cell {cell}, niche {niches[cell]}" if max(niches) and side > 100 else str(cell)
        ImageDraw.Draw(tiles[-1]).text((1, 0), caption, fill=(200, 200, 210))
        if cell in previews:
            with Image.open(io.BytesIO(previews[cell]), formats=["PNG"]) as preview:
                tiles[-1].paste(
                    preview.resize((side, side), Image.Resampling.BILINEAR), (0, _CAPTION)
                )
    return tile(tiles, grid.columns, gap=6)


def side_by_side(left: Image.Image, right: Image.Image) -> Image.Image:
    both = Image.new(
        "RGB", (left.width + _CAPTION + right.width, max(left.height, right.height)), BACKGROUND
    )
    both.paste(left)
    both.paste(right, (left.width + _CAPTION, 0))
    return both


def to_png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def _scatter(points: NDArray[np.floating], side: int) -> Image.Image:
    """The density of the first two coordinates, in the data's standard deviations."""
    limits = [(-_PLOT_DEVIATIONS, _PLOT_DEVIATIONS)] * 2
    counts, _, _ = np.histogram2d(
        -points[:, min(1, points.shape[1] - 1)], points[:, 0], side // 2, limits
    )
    shade = np.where(counts > 0, 90 + 165 * np.log1p(counts) / np.log1p(max(counts.max(), 1)), 0)
    return Image.fromarray(shade.astype(np.uint8)).resize((side, side), Image.Resampling.NEAREST)
