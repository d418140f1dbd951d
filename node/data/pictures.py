"""Pictures of samples: contact sheets of images, and scatter plots of vectors."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps

from lipnode.node.config.space import Space
from lipnode.node.data.images.frame import to_pillow
from lipnode.node.data.images.values import Range
from lipnode.node.data.tables import plots
from lipnode.protocol.grid import Grid

BACKGROUND = (40, 40, 48)
_INK = (200, 200, 210)
_PLOT_DEVIATIONS = 2.2
_CAPTION = 14
# Two greys, against which both white and black show.
_CHEQUERS = (0.45, 0.6)


def picture(samples: NDArray[Any], space: Space, side: int = 640) -> Image.Image:
    """A picture of stored samples, about `side` pixels wide or wider if the images need it."""
    if space.table:
        return plots.picture(samples, space.table, side)
    if not space.is_image:
        deviations = np.array([scale or 1 for scale in space.scale])
        return _scatter((samples - np.array(space.shift)) / deviations, side)
    height, width, _ = space.shape
    columns = math.ceil(math.sqrt(len(samples)))
    if max(width, height) >= 2 * min(width, height):  # Keep the sheet near to a square.
        columns = min(len(samples), math.ceil(math.sqrt(len(samples) * height / width)))
    return _zoomed(tile([to_image(sample, space) for sample in samples], columns, gap=1), side)


def to_image(sample: NDArray[Any], space: Space) -> Image.Image:
    """A stored sample as 8-bit grey or colour to look at.

    Its range runs from black to white, and a chequerboard shows through what is transparent. Two
    bands are green and magenta. Of more than three, the first three are red, green and blue.
    """
    shift, scale = np.array(space.shift), np.array(space.scale)
    shown = Range.between(shift - scale, shift + scale).fractions(sample)
    if space.opacity:
        rows, columns = np.indices(sample.shape[:2]) // max(4, sample.shape[0] // 16)
        board = np.where((rows + columns) % 2, *_CHEQUERS)[..., None]
        shown = shown[..., :-1] * shown[..., -1:] + board * (1 - shown[..., -1:])
    elif sample.shape[2] == 2:
        shown = shown[..., [1, 0, 1]]
    return to_pillow(np.rint(shown[..., :3] * 255).astype(np.uint8))


def tile(images: list[Image.Image], columns: int, gap: int) -> Image.Image:
    width, height = images[0].width + gap, images[0].height + gap
    sheet = Image.new(
        "RGB", (columns * width + gap, math.ceil(len(images) / columns) * height + gap), BACKGROUND
    )
    for index, image in enumerate(images):
        sheet.paste(image, (gap + index % columns * width, gap + index // columns * height))
    return sheet


def captioned_rows(rows: Mapping[str, NDArray[Any]], space: Space, side: int = 640) -> Image.Image:
    """A row of stored images under each caption, about `side` pixels wide or wider."""
    columns = max(map(len, rows.values()))
    panels = []
    for caption, samples in rows.items():
        row = _zoomed(tile([to_image(sample, space) for sample in samples], columns, gap=1), side)
        panel = Image.new("RGB", (row.width, row.height + _CAPTION), BACKGROUND)
        ImageDraw.Draw(panel).text((1, 0), caption, fill=_INK)
        panel.paste(row, (0, _CAPTION))
        panels.append(panel)
    return tile(panels, columns=1, gap=2)


def torus(previews: Mapping[int, bytes], grid: Grid, niches: Sequence[int]) -> Image.Image:
    """Each cell's PNG in its place on the grid, under its number and niche."""
    side = max(24, min(160, 2048 // max(grid)))
    tiles = []
    for cell in range(grid.size):
        panel = Image.new("RGB", (side, side + _CAPTION), BACKGROUND)
        names_niche = max(niches) > 0 and side > 100
        caption = f"cell {cell}, niche {niches[cell]}" if names_niche else str(cell)
        ImageDraw.Draw(panel).text((1, 0), caption, fill=_INK)
        if cell in previews:
            with Image.open(io.BytesIO(previews[cell]), formats=["PNG"]) as preview:
                fitted = ImageOps.contain(preview, (side, side), Image.Resampling.BILINEAR)
                panel.paste(fitted, (0, _CAPTION))
        tiles.append(panel)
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


def _zoomed(sheet: Image.Image, side: int) -> Image.Image:
    zoom = max(1, round(side / sheet.width))
    return sheet.resize((sheet.width * zoom, sheet.height * zoom), Image.Resampling.NEAREST)


def _scatter(points: NDArray[np.floating], side: int) -> Image.Image:
    """The density of the first two coordinates, in the data's standard deviations."""
    limits = [(-_PLOT_DEVIATIONS, _PLOT_DEVIATIONS)] * 2
    counts, _, _ = np.histogram2d(
        -points[:, min(1, points.shape[1] - 1)], points[:, 0], side // 2, limits
    )
    shade = np.where(counts > 0, 90 + 165 * np.log1p(counts) / np.log1p(max(counts.max(), 1)), 0)
    return Image.fromarray(shade.astype(np.uint8)).resize((side, side), Image.Resampling.NEAREST)
