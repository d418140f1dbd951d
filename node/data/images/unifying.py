"""Gives a set of pictures one set of channels, one pixel type and one range of values.

None of these is known until every picture has been seen, so they wait in a temporary file, at
their final size.
"""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lipnode.node.config.space import Space
from lipnode.node.data.images.frame import Batch, ImageOptions, Pixels, cast, opaque
from lipnode.node.data.images.values import EIGHT_BITS, Extremes, Range
from lipnode.node.data.source import Block, Remarks

# Transparency is learned if at least this part of the pictures has some.
_USUAL_TRANSPARENCY = 0.02
# Data keeps the range of the mixture that it is to fit, if they have this much in common.
_SAME_RANGE = 0.5
# Whole numbers of any depth are counts in the same units. Ties go to the later.
_UNITS = {"uint8": 0, "uint16": 1, "int16": 1, "int32": 1, "float32": 2}


class _Kind(NamedTuple):
    """What pictures must have in common to share a range."""

    # 0 for grey and colour, which can be mixed.
    bands: int
    units: int


class _Waiting(NamedTuple):
    """A batch in the temporary file."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    kind: _Kind
    opacity: bool
    labels: NDArray[Any] | None
    names: list[str]


class _Target(NamedTuple):
    """The form that all pictures are given."""

    kind: _Kind
    colours: int
    opacity: bool
    dtype: np.dtype[Any]
    range: Range


def unify(batches: Iterable[Batch], options: ImageOptions, remarks: Remarks) -> Iterator[Block]:
    """Yields the pictures in their stored form, and puts its description in `remarks`."""
    waiting: list[_Waiting] = []
    extremes: defaultdict[_Kind, Extremes] = defaultdict(Extremes)
    with tempfile.TemporaryFile(dir=options.scratch) as spool:
        for batch in batches:
            pixels = np.ascontiguousarray(_without_needless_colour(batch.pixels, batch.opacity))
            colours = pixels.shape[3] - batch.opacity
            kind = _Kind(0 if colours in (1, 3) else colours, _UNITS[pixels.dtype.name])
            extremes[kind].add(pixels[..., :colours])
            spool.write(pixels.data)
            waiting.append(_Waiting(pixels.shape, pixels.dtype, kind, *batch[1:]))
        if not waiting:
            return
        ranges = {kind: extremes[kind].range(_pixel_type(waiting, kind)) for kind in extremes}
        target = _choose(waiting, ranges, options)
        remarks.space = _space(waiting[0].shape[1:3], target, options)
        _describe(waiting, target, ranges[target.kind], extremes[target.kind], remarks)
        spool.seek(0)
        for each in waiting:
            pixels = np.empty(each.shape, each.dtype)
            spool.readinto(pixels.data)
            if each.kind.bands == target.kind.bands:
                yield _converted(pixels, each, ranges[each.kind], target), each.labels


def _without_needless_colour(pixels: Pixels, opacity: bool) -> Pixels:
    if pixels.shape[3] - opacity != 3:
        return pixels
    for part in (pixels[:1], pixels):  # The first alone usually settles it.
        if (part[..., 0] != part[..., 1]).any() or (part[..., 0] != part[..., 2]).any():
            return pixels
    return pixels[..., 2:]


def _pixel_type(waiting: list[_Waiting], kind: _Kind) -> str:
    """The type that holds the values of all pictures of a kind."""
    return np.result_type(*{each.dtype for each in waiting if each.kind == kind}).name


def _choose(waiting: list[_Waiting], ranges: dict[_Kind, Range], options: ImageOptions) -> _Target:
    """Follows most of the pictures, unless the options say otherwise.

    A range that the options give for those pictures replaces their own in `ranges`.
    """
    counts: Counter[_Kind] = Counter()
    bands: Counter[int] = Counter()
    for each in waiting:
        counts[each.kind] += each.shape[0]
        bands[each.kind.bands] += each.shape[0]
    usual_bands = bands.most_common(1)[0][0]
    kinds = [kind for kind in counts if kind.bands == usual_bands]
    kind = max(kinds, key=lambda kind: (counts[kind], kind.units))
    kept = [each for each in waiting if each.kind.bands == usual_bands]

    colours = max(each.shape[3] - each.opacity for each in kept)
    like = options.like
    if like and colours == 1 and like.shape[2] - like.opacity == 3:
        colours = 3
    transparent = sum(each.shape[0] for each in kept if each.opacity)
    opacity = options.transparency == "keep" and not usual_bands
    if options.transparency == "auto":
        opacity = transparent >= _USUAL_TRANSPARENCY * bands[usual_bands]

    dtype = np.dtype(_pixel_type(waiting, kind))
    if options.value_range:
        ranges[kind] = Range.between(*options.value_range)
    elif like and like.shape[2] == colours + opacity:
        theirs = range_of(like)
        if _UNITS[like.pixel_type] != kind.units:
            return _Target(kind, colours, opacity, np.dtype(like.pixel_type), theirs)
        if like.chosen_range or ranges[kind].overlap(theirs) >= _SAME_RANGE:
            ranges[kind] = theirs
    if options.eight_bits and dtype != np.uint8:
        return _Target(kind, colours, opacity, np.dtype(np.uint8), EIGHT_BITS)
    return _Target(kind, colours, opacity, dtype, ranges[kind])


def range_of(space: Space) -> Range:
    """The values that are black and white in a space, leaving out its opacity."""
    shift, scale = np.broadcast_arrays(space.shift, space.scale)
    low, high = shift - scale, shift + scale
    if space.opacity and len(low) > 1:
        low, high = low[:-1], high[:-1]
    if len(set(zip(low, high, strict=True))) == 1:
        low, high = low[:1], high[:1]
    return Range.between(low, high)


def _space(size: tuple[int, ...], target: _Target, options: ImageOptions) -> Space:
    low, high = target.range
    alpha = Range.between(0, opaque(target.dtype))
    if target.opacity and target.range.overlap(alpha) < 1:
        low = np.append(np.broadcast_to(low, target.colours), alpha.low)
        high = np.append(np.broadcast_to(high, target.colours), alpha.high)
    is_chosen = bool(options.value_range or (options.like and options.like.chosen_range))
    return Space.model_validate(
        {
            "shape": (*size, target.colours + target.opacity),
            "shift": ((low + high) / 2).tolist(),
            "scale": ((high - low) / 2).tolist(),
            "pixel_type": target.dtype.name,
            "opacity": target.opacity,
            "patches": bool(options.patches),
            "chosen_range": is_chosen,
        }
    )


def _converted(pixels: Pixels, batch: _Waiting, own: Range, target: _Target) -> Pixels:
    """A batch in the target's form, and in the type that is stored."""
    colour = pixels[..., :-1] if batch.opacity else pixels
    low, high = target.range
    if batch.kind != target.kind or _UNITS[target.dtype.name] != batch.kind.units:
        colour = cast(low + own.fractions(colour) * (high - low), target.dtype)
    if batch.opacity or target.opacity:
        alpha = np.ones((*colour.shape[:3], 1), np.float32)
        if batch.opacity:
            alpha = (pixels[..., -1:] / opaque(pixels.dtype)).clip(0, 1)
    if batch.opacity and not target.opacity:
        colour = cast(colour * alpha + high * (1 - alpha), target.dtype)
    colour = np.broadcast_to(colour, (*colour.shape[:3], target.colours))
    if target.opacity:
        # Editors leave all sorts of colour under what is fully transparent.
        colour = np.where(alpha > 0, colour, cast(low, target.dtype))
        colour = np.concatenate([colour, cast(alpha * opaque(target.dtype), target.dtype)], axis=3)
    return colour.astype(np.uint8 if target.dtype == np.uint8 else np.float32, copy=False)


def _describe(
    waiting: list[_Waiting], target: _Target, own: Range, extremes: Extremes, remarks: Remarks
) -> None:
    """Says which pictures were left out, changed to fit the others, or clipped."""
    strays: dict[str, str] = {}
    rescaled: Counter[str] = Counter()
    flattened = 0
    for each in waiting:
        if each.kind.bands != target.kind.bands:
            reason = f"it has {each.shape[3]} channels, and most have {target.colours}"
            strays |= dict.fromkeys(each.names, reason)
            continue
        if _UNITS[each.dtype.name] != _UNITS[target.dtype.name]:
            rescaled[each.dtype.name] += each.shape[0]
        if each.opacity and not target.opacity:
            flattened += each.shape[0]
    remarks.left_out += strays.items()
    if strays:
        name, reason = next(iter(strays.items()))
        remarks.warnings.append(f"skipped {len(strays)} files, such as {name!r}: {reason}")
    for name, count in rescaled.items():
        note = f"{count:,} were {name}, and were rescaled from their own range to the set's"
        remarks.facts.append(("note", note))
    if flattened:
        note = f"{flattened:,} had transparency, and were laid on white; transparency=keep keeps it"
        remarks.facts.append(("note", note))
    clipped, lowest, highest = extremes.beyond(own)
    remarks.details["clipped"] = clipped
    if clipped:
        note = f"{clipped:,} have outliers, out to {lowest:g} and {highest:g}; see value_range"
        remarks.facts.append(("clipped", note))
