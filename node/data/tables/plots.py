"""Plots real against made rows, a panel for each column.

It draws with Pillow, since every cell makes one in every generation.
"""

import functools
import math
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from lipnode.node.config.space import Space
from lipnode.node.config.table import NUMERIC_KINDS, PRIVATE_KINDS, Column, Table
from lipnode.node.data.tables import codec
from lipnode.node.data.tables.codec import Values

MOST_PANELS = 64
_BACKGROUND, _REAL, _MADE, _TEXT = (40, 40, 48), (120, 128, 145), (255, 170, 50), (220, 220, 228)
_PANEL_WIDTH, _PANEL_HEIGHT, _MARGIN, _LINE = 230, 170, 10, 16
_MOST_BINS, _MOST_BARS = 30, 8
# A picture of less than this side is a thumbnail, with no room for words.
_SMALLEST_WITH_WORDS = 320
_THUMBNAIL_PANELS = 9


class Panel(NamedTuple):
    """One column's shares by bin or by category."""

    title: str
    # A label for each category, or those of a histogram's two ends.
    labels: list[str]
    real: Values
    made: Values
    is_histogram: bool
    note: str = ""


def picture(made: NDArray[Any], table: Table, side: int = 640) -> Image.Image:
    """Stored rows against the data as the codec describes it."""
    shown = _THUMBNAIL_PANELS if side < _SMALLEST_WITH_WORDS else MOST_PANELS
    real = codec.typical_rows(table, max(100, min(20_000, 2**21 // len(table.columns))))
    found = panels(table, codec.decode(table, real), codec.decode(table, made), shown)
    return _thumbnail(found, side) if side < _SMALLEST_WITH_WORDS else draw(found)


def real_against_made(real: NDArray[Any], made: NDArray[Any], space: Space) -> Image.Image:
    """Two sets of stored rows, of a table or of plain vectors."""
    if table := space.table:
        return draw(panels(table, codec.decode(table, real), codec.decode(table, made)))
    names = space.columns or [f"x{index}" for index in range(space.size)]
    columns = [Column(name=name, kind="number", levels=(0,), shares=(1,)) for name in names]
    return draw(list(map(_histogram, columns[:MOST_PANELS], real.T, made.T)))


def panels(table: Table, real: Values, made: Values, most: int = MOST_PANELS) -> list[Panel]:
    """From decoded values."""
    found = []
    for index, column in enumerate(table.columns[:most]):
        panel = _histogram if column.is_ordered else _bars
        found.append(panel(column, real[:, index], made[:, index]))
    return found


def _histogram(column: Column, real: Values, made: Values) -> Panel:
    present = real[np.isfinite(real)]
    low, high = np.quantile(present, [0.002, 0.998], method="nearest") if len(present) else (0, 0)
    # Bins hold equally many steps, or else some would stand out for no reason.
    step = column.step or float(high - low) / 1000 or 1
    width = step * math.ceil((round((high - low) / step) + 1) / _MOST_BINS)
    count = int((high - low + step / 2) // width) + 1

    def shares(values: Values) -> Values:
        bins = ((values[np.isfinite(values)] - low + step / 2) // width).clip(0, count - 1)
        return np.bincount(bins.astype(np.intp), minlength=count) / max(1, len(values))

    ends = [_tick(column, float(end)) for end in (low, high)]
    missing = f"missing: {np.isnan(real).mean():.1%}, made {np.isnan(made).mean():.1%}"
    note = missing if np.isnan(real).any() else ""
    return Panel(column.name, ends, shares(real), shares(made), is_histogram=True, note=note)


def _tick(column: Column, value: float) -> str:
    if column.kind in NUMERIC_KINDS:
        return f"{value:.12g}" if column.decimals is not None else f"{value:.5g}"
    text = str(np.datetime64(round(value), "s"))
    is_within_a_day = column.kind == "time" or 0 < column.high - column.low < 86400
    return text[-8:] if is_within_a_day else text[:-9]


def _bars(column: Column, real: Values, made: Values) -> Panel:
    labels = ["(made up)"] if column.kind in PRIVATE_KINDS else list(column.labels)
    if len(labels) > _MOST_BARS:
        labels[_MOST_BARS - 1 :] = [f"({len(labels) - _MOST_BARS + 1} others)"]
    last = len(labels) - 1
    if np.isnan(real).any():
        labels.append("(missing)")

    def shares(values: Values) -> Values:
        bars = np.where(np.isnan(values), last + 1, values.clip(max=last)).astype(np.intp)
        return np.bincount(bars, minlength=len(labels))[: len(labels)] / max(1, len(values))

    return Panel(column.name, labels, shares(real), shares(made), is_histogram=False)


def draw(found: list[Panel]) -> Image.Image:
    across = math.ceil(math.sqrt(len(found)))
    top, down = 2 * _LINE, math.ceil(len(found) / across)
    size = (max(2, across) * _PANEL_WIDTH, top + down * _PANEL_HEIGHT)
    image = Image.new("RGB", size, _BACKGROUND)
    pen = ImageDraw.Draw(image)
    _write(pen, _MARGIN, _MARGIN, "■ real", colour=_REAL)
    _write(pen, _MARGIN + 55, _MARGIN, "▬ made", colour=_MADE)
    _write(pen, _MARGIN + 125, _MARGIN, "histograms show the square roots of shares", 300)
    width = _PANEL_WIDTH - 2 * _MARGIN
    for index, panel in enumerate(found):
        x, y = index % across * _PANEL_WIDTH + _MARGIN, top + index // across * _PANEL_HEIGHT
        _write(pen, x, y, panel.title, width)
        if panel.is_histogram:
            floor = y + _PANEL_HEIGHT - _LINE - _MARGIN
            _draw_histogram(pen, panel, (x, y + 2 * _LINE, x + width, floor))
            _write(pen, x, y + _LINE - 2, panel.note, width, _REAL)
            _write(pen, x, floor + 2, panel.labels[0])
            _write(pen, x + width - _font().getlength(panel.labels[1]), floor + 2, panel.labels[1])
        else:
            _draw_bars(pen, panel, x, y + _LINE + 4, width)
    return image


def _thumbnail(found: list[Panel], side: int) -> Image.Image:
    image = Image.new("RGB", (side, side), _BACKGROUND)
    across = math.ceil(math.sqrt(len(found)))
    size = side / across
    for index, panel in enumerate(found):
        x, y = index % across * size, index // across * size
        _draw_histogram(ImageDraw.Draw(image), panel, (x + 1, y + 2, x + size - 2, y + size - 2))
    return image


def _draw_histogram(pen: ImageDraw.ImageDraw, panel: Panel, box: tuple[float, ...]) -> None:
    left, top, right, floor = box
    edges = np.linspace(left, right, len(panel.real) + 1)
    scale = (floor - top) / math.sqrt(max(panel.real.max(), panel.made.max(), 1e-9))
    for start, end, share in zip(edges, edges[1:], panel.real, strict=False):
        pen.rectangle((start, floor - scale * math.sqrt(share), end, floor), _REAL)
    heights = floor - scale * np.sqrt(panel.made)
    outline = np.stack([edges.repeat(2)[1:-1], heights.repeat(2)], 1)
    pen.line(outline.ravel().tolist(), _MADE, 2 if right - left > 100 else 1)


def _draw_bars(pen: ImageDraw.ImageDraw, panel: Panel, x: float, y: float, width: int) -> None:
    words, figure = 0.45 * width, 32
    scale = (width - words - figure) / max(panel.real.max(), panel.made.max(), 1e-9)
    for row, (label, real, made) in enumerate(zip(*panel[1:4], strict=True)):
        top, left = y + row * _LINE, x + words
        _write(pen, x, top, label, words - 4, _REAL)
        pen.rectangle((left, top + 1, left + scale * real, top + _LINE - 3), _REAL)
        pen.rectangle((left, top + 5, left + scale * made, top + _LINE - 7), _MADE)
        _write(pen, left + scale * max(real, made) + 3, top, f"{real:.0%}", colour=_REAL)


def _write(
    pen: ImageDraw.ImageDraw,
    x: float,
    y: float,
    text: str,
    room: float = _PANEL_WIDTH,
    colour: tuple[int, int, int] = _TEXT,
) -> None:
    text = " ".join(text[:80].split())
    while len(text) > 1 and _font().getlength(text) > room:
        text = text[:-2] + "…"
    pen.text((x, y), text, colour, _font())


@functools.cache
def _font() -> ImageFont.FreeTypeFont:
    """Matplotlib's, since Pillow's own has only ASCII."""
    with (files("matplotlib") / "mpl-data/fonts/ttf/DejaVuSans.ttf").open("rb") as file:
        return ImageFont.truetype(file, 11)  # type: ignore[arg-type]
