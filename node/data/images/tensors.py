"""Pictures that are decoded already: an array of them, or the items of a dataset object."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lipnode.node.config.image_settings import Size
from lipnode.node.config.space import MAX_CHANNELS
from lipnode.node.data.images import decoding, formats
from lipnode.node.data.images.decoding import Sample
from lipnode.node.data.images.formats import Outline
from lipnode.node.data.images.frame import Batch, ImageOptions, size_of
from lipnode.node.data.images.framing import Framing, Tally
from lipnode.node.data.images.unifying import unify
from lipnode.node.data.source import Advance, Block, Remarks
from lipnode.node.errors import InputError

# A Pillow image or an array, and its label.
Picture = tuple[Image.Image | NDArray[Any], Any]

_BLOCK_VALUES = 2**22
_SURVEYED_ITEMS = 256
# The ranges that 8-bit pictures are kept in as other types.
_BYTE_RANGES = ((0, 1), (-1, 1), (0, 255))


def from_array(
    samples: NDArray[Any],
    labels: NDArray[Any] | None,
    options: ImageOptions,
    title: str,
    advance: Advance,
    remarks: Remarks,
) -> Iterator[Block]:
    """An array of N×H×W, N×H×W×C or N×C×H×W."""
    samples = _channels_last(samples, title)
    size = Size(samples.shape[2], samples.shape[1])
    framing = Framing.choose(options, [Outline(size, 1)], len(samples))
    step = max(1, _BLOCK_VALUES // samples[0].size)
    parts = [samples[start : start + step] for start in range(0, len(samples), step)]
    byte_range = _byte_range(parts, options)
    may_have_opacity = samples.shape[3] in (2, 4) and options.transparency in ("keep", "white")
    is_final = size == framing.size and not framing.patches and not may_have_opacity

    def batches() -> Iterator[Batch]:
        tally = Tally()
        for start, part in zip(itertools.count(0, step), parts):
            pixels = _to_bytes(part, byte_range) if byte_range else formats.to_pixel_type(part)
            own = None if labels is None else labels[start : start + step]
            if is_final and not (pixels.dtype.kind == "f" and formats.has_gaps(pixels)):
                tally.sizes[size] += len(pixels)
                yield Batch(pixels, False, own, [])
            else:
                pictures = zip(pixels, [None] * step if own is None else own, strict=False)
                yield from _cut(pictures, start, framing, tally, remarks)
            advance(start + len(part), len(samples))
        framing.describe(tally, remarks)

    return unify(batches(), options, remarks)


def from_items(
    pictures: Iterator[Picture], total: int, options: ImageOptions, title: str, remarks: Remarks
) -> Iterator[Block]:
    """Pictures one by one, of which there are `total` if that is known."""

    def with_channels_last(picture: Picture) -> Picture:
        content, label = picture
        if isinstance(content, Image.Image):
            return picture
        return _channels_last(content[None], title)[0], label

    pictures = map(with_channels_last, pictures)
    first: list[Picture] = []
    sizes: list[Size] = []
    for content, label in itertools.islice(pictures, _SURVEYED_ITEMS):
        first.append((content, label))
        sizes.append(size_of(content))
        if sum(size.width * size.height for size in sizes) > 4 * _BLOCK_VALUES:
            break
    framing = Framing.choose(options, [Outline(size, 1) for size in sizes], total or len(first))
    arrays = [content for content, _ in first if isinstance(content, np.ndarray)]
    byte_range = _byte_range(arrays, options)

    def as_bytes(picture: Picture) -> Picture:
        content, label = picture
        if byte_range and isinstance(content, np.ndarray) and _are_levels(content, byte_range):
            return _to_bytes(content, byte_range), label
        return picture

    def batches() -> Iterator[Batch]:
        tally = Tally()
        yield from _cut(map(as_bytes, itertools.chain(first, pictures)), 0, framing, tally, remarks)
        framing.describe(tally, remarks)

    return unify(batches(), options, remarks)


def _cut(
    pictures: Iterable[Picture], first: int, framing: Framing, tally: Tally, remarks: Remarks
) -> Iterator[Batch]:
    def samples() -> Iterator[Sample]:
        for place, (content, label) in enumerate(pictures, first):
            name = f"picture {place + 1}"
            try:
                if isinstance(content, Image.Image):
                    frame = formats.from_pillow(content.copy(), None, tally.notes)
                else:
                    frame = formats.from_array(content, False, None, tally.notes)
                for pixels, opacity in framing.cut(frame, place << 32, tally):
                    yield Sample(pixels, opacity, label, name)
            except ValueError as error:
                decoding.leave_out(name, str(error), remarks)

    stream = samples()
    step = max(1, _BLOCK_VALUES // (4 * framing.size.width * framing.size.height))
    while some := list(itertools.islice(stream, step)):
        yield from decoding.to_batches(some)


def _channels_last(samples: NDArray[Any], title: str) -> NDArray[Any]:
    if samples.ndim == 3:
        return samples[..., None]
    if samples.ndim != 4 or min(samples.shape[1], samples.shape[3]) > MAX_CHANNELS:
        raise InputError(
            f"{title} has pictures of the shape {samples.shape[1:]}; "
            f"they have at most {MAX_CHANNELS} channels, first or last"
        )
    first, middle, last = samples.shape[1:]
    is_first = first < last
    if max(first, last) <= MAX_CHANNELS and middle in (first, last):  # Tiny pictures are square.
        is_first = middle != first
    return np.moveaxis(samples, 1, 3) if is_first else samples


def _byte_range(parts: list[NDArray[Any]], options: ImageOptions) -> tuple[int, int] | None:
    """Black and white, if these are 8-bit pictures in another type, as `ToTensor` makes them."""
    has_units = options.value_range or (options.like and options.like.pixel_type != "uint8")
    if has_units or not parts or parts[0].dtype in (np.bool_, np.uint8, np.uint16):
        return None
    fitting = (ends for ends in _BYTE_RANGES if all(_are_levels(part, ends) for part in parts))
    return next(fitting, None)


def _levels(values: NDArray[Any], ends: tuple[int, int]) -> NDArray[np.float32]:
    black, white = ends
    return (values.astype(np.float32) - black) * np.float32(255 / (white - black))


def _are_levels(values: NDArray[Any], ends: tuple[int, int]) -> bool:
    """Whether every value is one of 256 levels between the ends."""
    if not (values.min() >= ends[0] and values.max() <= ends[1]):
        return False
    levels = _levels(values, ends)
    # Values that are merely tiny must not pass for the level 0.
    slack = 1e-4 if ends[0] < 0 else 0
    return bool((np.abs(levels - np.rint(levels)) <= 1e-5 * levels + slack).all())


def _to_bytes(values: NDArray[Any], ends: tuple[int, int]) -> NDArray[np.uint8]:
    return np.rint(_levels(values, ends)).astype(np.uint8)
