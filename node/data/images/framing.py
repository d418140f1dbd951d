"""Chooses a size for a set of pictures, and cuts each to it: whole and scaled, or in patches."""

import math
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from PIL import Image

from lipnode.node.config.image_settings import MAX_SIDE, MIN_SIDE, Size
from lipnode.node.data.images import profiles, values
from lipnode.node.data.images.formats import Outline
from lipnode.node.data.images.frame import (
    Frame,
    ImageOptions,
    Pixels,
    cast,
    opaque,
    size_of,
    to_pillow,
)
from lipnode.node.data.source import Remarks
from lipnode.node.errors import InputError
from lipnode.node.store.formats import MAX_DATASET_BYTES

_USUAL_SIDE = 64
_USUAL_AREA = _USUAL_SIDE**2
# Sides that halve four times suit the networks best.
_AUTOMATIC_SIZES = [
    Size(width, height)
    for width in range(16, 385, 16)
    for height in range(16, 385, 16)
    if 0.75 <= width * height / _USUAL_AREA <= 1.5
]
_MOST_CROPPED = 0.15
# Automatic patches cover each picture this many times, within both limits.
_PATCH_COVERAGE = 4
_MOST_PATCHES = 50_000
_MOST_PATCH_PIXELS = 2**28
# A picture is first averaged over whole blocks, down to this many times its final size.
_REDUCING_GAP = 3
# Scaled down by more than this, a faulty pixel vanishes by itself.
_HIDES_FAULTY_PIXELS = 16


@dataclass
class Tally:
    """Counts what was done to the pictures."""

    sizes: Counter[Size] = field(default_factory=Counter)
    # Each completes the sentence "12 pictures ...".
    notes: Counter[str] = field(default_factory=Counter)

    def add(self, other: "Tally") -> None:
        self.sizes.update(other.sizes)
        self.notes.update(other.notes)


@dataclass(frozen=True)
class Framing:
    size: Size
    # How many to cut from each picture, or 0 for the whole of it.
    patches: int
    transparency: str

    @classmethod
    def choose(cls, options: ImageOptions, some: Sequence[Outline], files: int) -> Self:
        """Suits the framing to `some` of so many files."""
        some = some or [Outline(Size(_USUAL_SIDE, _USUAL_SIDE), 1)]
        sizes = [outline.size for outline in some]
        pictures = files * statistics.mean(outline.pictures for outline in some)
        size = options.size or (_patch_size(sizes) if options.patches else automatic_size(sizes))
        patches = int(options.patches)
        if options.patches is True:
            wanted = (
                _PATCH_COVERAGE * statistics.median_low(map(math.prod, sizes)) / math.prod(size)
            )
            most = min(_MOST_PATCHES, _MOST_PATCH_PIXELS / math.prod(size)) / pictures
            patches = max(1, int(min(wanted, most)))
        samples = round(pictures * max(1, patches))
        if samples * math.prod(size) > MAX_DATASET_BYTES:
            raise InputError(
                f"{samples:,} samples of {size} are over the limit of "
                f"{MAX_DATASET_BYTES >> 30} GiB; lower image_size or patches"
            )
        return cls(size, patches, options.transparency)

    def cut(self, frame: Frame, seed: int, tally: Tally) -> Iterator[tuple[Pixels, bool]]:
        """The samples that a frame gives, each with whether its last channel is opacity."""
        frame = self._with_transparency_settled(frame)
        pieces = self._patches(frame, seed) if self.patches else [self._whole(frame)]
        is_converted = False
        for pixels in pieces:
            if frame.profile:
                converted = profiles.to_srgb(pixels, frame.opacity, frame.profile)
                is_converted = converted is not None
                pixels = pixels if converted is None else converted
            yield pixels, frame.opacity
        tally.sizes[frame.size] += 1
        if is_converted:
            tally.notes["had a colour profile, and were converted to sRGB"] += 1

    def describe(self, tally: Tally, remarks: Remarks) -> None:
        """Says what the pictures were, and what they lost."""
        count = tally.sizes.total()
        if not count:
            return
        usual = tally.sizes.most_common(1)[0][0]
        smallest = min(tally.sizes, key=math.prod)
        largest = max(tally.sizes, key=math.prod)
        sizes = f"{smallest} to {largest}, most often {usual}" if len(tally.sizes) > 1 else usual
        remarks.facts.append(("originals", f"{count:,} of {sizes}"))
        remarks.details |= {"originals": count, "usual_size": list(usual), "patches": self.patches}
        if self.patches:
            remarks.facts.append(("patches", f"{self.patches:,} from each, at full resolution"))
        else:
            self._describe_scaling(tally, usual, remarks)
        remarks.facts += [("note", f"{n:,} {note}") for note, n in sorted(tally.notes.items())]

    def _describe_scaling(self, tally: Tally, usual: Size, remarks: Remarks) -> None:
        losses = {size: _cropped(size, self.size) for size in tally.sizes}
        mean = sum(losses[size] * n for size, n in tally.sizes.items()) / tally.sizes.total()
        worst = max(losses.values())
        remarks.details["cropped"] = {"mean": mean, "most": worst}
        if not worst:
            cropped = "nothing"
        elif len(losses) > 1:
            cropped = f"{mean:.1%} of a picture on average and {worst:.0%} at most, at the edges"
        elif usual.width * self.size.height > usual.height * self.size.width:
            cropped = f"{mean:.0%} of each picture, at the left and right"
        else:
            cropped = f"{mean:.0%} of each picture, at the top and bottom"
        remarks.facts.append(("cropped", cropped))
        factor = min(usual.width / self.size.width, usual.height / self.size.height)
        if factor >= 4:
            hint = "for finer detail, raise image_size or set patches=true"
            remarks.facts.append(("scaled", f"down {factor:.3g} times; {hint}"))
        elif factor != 1:
            scaled = f"down {factor:.3g} times" if factor > 1 else f"up {1 / factor:.3g} times"
            remarks.facts.append(("scaled", scaled))

    def _with_transparency_settled(self, frame: Frame) -> Frame:
        """Drops opacity that hides nothing, and does with the rest what was asked."""
        content = frame.content
        if self.transparency == "auto" and not frame.opacity:
            return frame
        if isinstance(content, np.ndarray):
            if self.transparency == "band" or content.shape[2] not in (2, 4):
                return frame._replace(opacity=False)
            if content[..., -1].min() >= opaque(content.dtype):
                return frame._replace(content=content[..., :-1], opacity=False)
            if content.dtype != np.uint8:
                return frame._replace(opacity=True)
            content = to_pillow(content)
        if content.mode not in ("LA", "RGBA"):
            return frame
        if self.transparency == "band":
            return frame._replace(content=np.asarray(content), opacity=False)
        if content.getchannel("A").getextrema() == (255, 255):
            return frame._replace(content=content.convert(content.mode[:-1]), opacity=False)
        if self.transparency == "white":
            white = Image.new("RGBA", content.size, "white")
            laid = Image.alpha_composite(white, content.convert("RGBA"))
            return frame._replace(content=laid.convert(content.mode[:-1]), opacity=False)
        return frame._replace(content=content, opacity=True)

    def _whole(self, frame: Frame) -> Pixels:
        content = frame.content
        if isinstance(content, np.ndarray):
            if size_of(content) == self.size:
                return content
            if content.dtype != np.uint8 or content.shape[2] not in (1, 3):
                return _scaled(content, self.size, frame.opacity)
            content = to_pillow(content)
        if content.size != self.size:
            box = _central_box(size_of(content), self.size)
            content = content.resize(self.size, Image.Resampling.BICUBIC, box, _REDUCING_GAP)
        return np.asarray(content).reshape(self.size.height, self.size.width, -1)

    def _patches(self, frame: Frame, seed: int) -> Iterator[Pixels]:
        content = frame.content
        full = size_of(content)
        width, height = self.size
        room = (full.width - width, full.height - height)
        if min(room) < 0:
            raise ValueError(f"at {full} it is smaller than a patch of {self.size}")
        corners = np.random.default_rng(seed).integers(0, room, (self.patches, 2), endpoint=True)
        for left, top in corners.tolist():
            if isinstance(content, Image.Image):
                patch = content.crop((left, top, left + width, top + height))
                yield np.asarray(patch).reshape(height, width, -1)
            else:
                yield content[top : top + height, left : left + width].copy()


def automatic_size(sizes: Sequence[Size]) -> Size:
    """A size of the pictures' usual shape with about 64×64 pixels, or fewer if they are small."""
    wide = sum(size.width > size.height for size in sizes)
    tall = sum(size.width < size.height for size in sizes)
    if min(wide, tall) > len(sizes) / 3:
        aspect = 1.0
    else:
        aspect = statistics.median_low(size.width / size.height for size in sizes)
    short = statistics.median_low(map(min, sizes))
    long = round(short * max(aspect, 1 / aspect))
    usual = Size(long, short) if aspect >= 1 else Size(short, long)

    def cost(size: Size) -> float:
        return _cropped(usual, size) + 0.1 * abs(math.log(math.prod(size) / _USUAL_AREA))

    fitting = [
        size
        for size in _AUTOMATIC_SIZES
        if size.width <= usual.width
        and size.height <= usual.height
        and _cropped(usual, size) <= _MOST_CROPPED
    ]
    if fitting:
        return min(fitting, key=cost)
    scale = min((32 if short > 28 else 28) / short, math.sqrt(1.5 * _USUAL_AREA / math.prod(usual)))
    width, height = (min(MAX_SIDE, max(MIN_SIDE, 4 * round(side * scale / 4))) for side in usual)
    return Size(width, height)


def _patch_size(sizes: Sequence[Size]) -> Size:
    short = statistics.median_low(map(min, sizes))
    side = max(MIN_SIDE, min(_USUAL_SIDE, short - short % 4))
    return Size(side, side)


def _central_box(source: Size, target: Size) -> tuple[int, int, int, int]:
    """The largest part of `source` that has the shape of `target`: left, top, right and bottom."""
    scale = min(source.width / target.width, source.height / target.height)
    width = max(1, round(target.width * scale))
    height = max(1, round(target.height * scale))
    left, top = (source.width - width) // 2, (source.height - height) // 2
    return left, top, left + width, top + height


def _cropped(source: Size, target: Size) -> float:
    """The part of a picture's area that is cut off."""
    left, top, right, bottom = _central_box(source, target)
    return 1 - (right - left) * (bottom - top) / math.prod(source)


def _scaled(pixels: Pixels, size: Size, opacity: bool) -> Pixels:
    """Crops and scales pixels of any type and channels, in their own units."""
    left, top, right, bottom = _central_box(size_of(pixels), size)
    pixels = pixels[top:bottom, left:right]
    factor = len(pixels) // size.height
    if factor < _HIDES_FAULTY_PIXELS and pixels.dtype != np.uint8 and not opacity:
        pixels = values.without_faulty_pixels(pixels)
    weighted = pixels
    if opacity:  # What cannot be seen must not bleed into what can.
        weighted = pixels.astype(np.float32)
        weighted[..., :-1] *= weighted[..., -1:]
    reduced = _block_means(weighted, factor // _REDUCING_GAP)
    result = np.empty((size.height, size.width, pixels.shape[2]), np.float32)
    for number, band in enumerate(reduced.transpose(2, 0, 1)):
        scaled = np.asarray(Image.fromarray(band).resize(size, Image.Resampling.BICUBIC))
        # The filter overshoots at edges, which would widen the set's range.
        result[..., number] = scaled.clip(band.min(), band.max())
    if opacity:
        alpha = result[..., -1:]
        colour = result[..., :-1] / np.where(alpha > 0, alpha, 1)
        result[..., :-1] = colour.clip(pixels[..., :-1].min(), pixels[..., :-1].max())
    return cast(result, pixels.dtype)


def _block_means(pixels: Pixels, side: int) -> Pixels:
    """The mean of each square of `side` pixels, as float32. What is left over goes at the edges."""
    if side < 2:
        return pixels.astype(np.float32, copy=False)
    height, width, channels = pixels.shape
    top, left = height % side // 2, width % side // 2
    rows, columns = height // side, width // side
    pixels = pixels[top : top + rows * side, left : left + columns * side]
    sums = pixels.reshape(rows, side, -1, channels).sum(axis=1, dtype=np.float32)
    means: Pixels = sums.reshape(rows, columns, side, channels).sum(axis=2) / side**2
    return means
