"""Reads a TIFF a picture at a time: pages, ImageJ and OME stacks, and any number of bands."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage, TiffPageSeries

from lipnode.node.config.image_settings import Size
from lipnode.node.config.space import MAX_CHANNELS
from lipnode.node.data.images import formats, profiles
from lipnode.node.data.images.frame import Frame, cast, opaque, size_of

# What slide scanners add to the scan.
_EXTRA_SERIES = ("Thumbnail", "Label", "Macro")
_PILLOW_MODES: dict[int, str] = {
    PHOTOMETRIC.SEPARATED: "CMYK",
    PHOTOMETRIC.YCBCR: "YCbCr",
    PHOTOMETRIC.CIELAB: "LAB",
}
# Their decoder turns YCbCr into RGB.
_JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG)


def outline(file: BinaryIO) -> formats.Outline:
    with _open(file) as tiff:
        stacks = _stacks(tiff)
        page = stacks[0].keyframe
        size = Size(page.imagewidth, page.imagelength)
        if _is_one_array(stacks[0]):
            return formats.Outline(Size(stacks[0].shape[1], stacks[0].shape[0]), len(stacks))
        if _orientation(page) >= formats.FIRST_TURNED:
            size = Size(size.height, size.width)
        return formats.Outline(size, sum(len(_planes(stack)) for stack in stacks))


def frames(file: BinaryIO, notes: Counter[str]) -> Iterator[Frame]:
    """Each plane is a picture, except that those along an axis of channels make one together."""
    with _open(file) as tiff:
        for stack in _stacks(tiff):
            page = stack.keyframe
            formats.check_size(page.imagewidth, page.imagelength)
            if page.samplesperpixel > MAX_CHANNELS:
                raise ValueError(
                    f"it has {page.samplesperpixel} bands; the limit is {MAX_CHANNELS}"
                )
            if _is_one_array(stack):
                formats.check_size(*stack.shape[:2])
                yield formats.from_array(stack.asarray(), False, None, notes)
                continue
            for planes in _planes(stack).tolist():
                parts = [_read_plane(tiff, stack, plane) for plane in planes]
                values = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)
                yield _frame(values, page, notes)
        if _is_cut_short(tiff):
            raise ValueError("the file is cut short")


def _open(file: BinaryIO) -> TiffFile:
    """An OME file may name others, which are not followed: each is read in its own turn."""
    return TiffFile(file, name="picture.tif", _multifile=False)


def _stacks(tiff: TiffFile) -> list[TiffPageSeries]:
    """The file's series, less its thumbnails and masks."""
    stacks = [
        stack
        for stack in tiff.series
        if not (stack.name in _EXTRA_SERIES or stack.keyframe.is_reduced or stack.keyframe.is_mask)
    ]
    if not stacks:
        raise ValueError("it holds no picture at full size")
    return stacks


def _is_cut_short(tiff: TiffFile) -> bool:
    """Whether the last page points to a further one beyond the end, which tifffile only logs."""
    if tiff.pages.next_page_offset is None:
        return False
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    offset = tiff.filehandle.read(tiff.tiff.offsetsize)
    return (
        int.from_bytes(offset, "little" if tiff.byteorder == "<" else "big") >= tiff.filehandle.size
    )


def _is_one_array(stack: TiffPageSeries) -> bool:
    """Whether this is an H×W×C array, which tifffile saves as H pages unless told otherwise."""
    if stack.kind != "shaped" or stack.axes != "QYX":
        return False
    return bool(stack.shape[2] <= MAX_CHANNELS < min(stack.shape[:2]))


def _planes(stack: TiffPageSeries) -> NDArray[np.intp]:
    """The numbers of the planes that make up each picture, a row for each."""
    numbers = np.arange(stack.size // stack.keyframe.size)
    above = stack.axes.partition("Y")[0]
    shape = stack.shape[: len(above)]
    if "C" not in above or math.prod(shape) != len(numbers):
        return numbers[:, None]
    channels = shape[above.index("C")]
    if channels > MAX_CHANNELS:
        raise ValueError(f"it has {channels} channels; the limit is {MAX_CHANNELS}")
    return np.moveaxis(numbers.reshape(shape), above.index("C"), -1).reshape(-1, channels)


def _read_plane(tiff: TiffFile, stack: TiffPageSeries, number: int) -> NDArray[Any]:
    """One plane as H×W×C."""
    page = stack.keyframe
    if page.imagedepth > 1:
        raise ValueError("it is a tiled volume; save it as pages")
    if stack.dataoffset is not None:
        # A large ImageJ stack lists only its first page.
        tiff.filehandle.seek(stack.dataoffset + number * page.nbytes)
        values = tiff.filehandle.read_array(tiff.byteorder + stack.dtype.char, page.size)
    elif _suits_libtiff(tiff, page):
        tiff.filehandle.seek(0)
        values = imagecodecs.tiff_decode(tiff.filehandle.read())
    elif (listed := stack[number]) is not None:
        values = listed.asarray(maxworkers=1)
    else:
        raise ValueError(f"its plane {number + 1} is missing")
    separate, _, height, width, together = page.shaped
    values = values.reshape(separate, height, width, together)
    return values.transpose(1, 2, 0, 3).reshape(height, width, -1)


def _suits_libtiff(tiff: TiffFile, page: TiffPage) -> bool:
    """Whether it is one plain page in LZW, which libtiff decodes twice as fast as tifffile."""
    is_plain = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
    is_plain = is_plain and page.bitspersample in (8, 16) and not page.is_tiled
    return is_plain and page.compression == COMPRESSION.LZW and not tiff.pages.is_multipage


def _orientation(page: TiffPage) -> int:
    return int(page.tags.valueof("Orientation", 1))


def _frame(values: NDArray[Any], page: TiffPage, notes: Counter[str]) -> Frame:
    values = formats.upright(values, _orientation(page))
    has_palette = page.photometric == PHOTOMETRIC.PALETTE and values.shape[2] == 1
    is_rgb_already = page.photometric == PHOTOMETRIC.YCBCR and page.compression in _JPEG
    # ImageJ's palettes only tint its measurements on the screen.
    if has_palette and not page.is_imagej:
        return formats.from_array(_as_rgb(values, page), False, page.iccprofile, notes)
    if page.photometric in _PILLOW_MODES and not is_rgb_already:
        return formats.from_array(_as_rgb(values, page), False, None, notes)
    if page.photometric == PHOTOMETRIC.MINISWHITE and values.dtype.kind == "b":
        values = ~values
    elif page.photometric == PHOTOMETRIC.MINISWHITE and values.dtype.kind == "u":
        values = 2**page.bitspersample - 1 - values
    if "GDAL_NODATA" in page.tags and page.nodata != 0:
        values = _without(values, page.nodata, notes)
    extra = page.extrasamples[-1] if page.extrasamples else EXTRASAMPLE.UNSPECIFIED
    opacity = extra != EXTRASAMPLE.UNSPECIFIED and values.shape[2] in (2, 4)
    if opacity and extra == EXTRASAMPLE.ASSOCALPHA:
        alpha = values[..., -1:]
        colour = values[..., :-1] * (opaque(values.dtype) / np.where(alpha > 0, alpha, 1))
        values = np.concatenate([cast(colour, values.dtype), alpha], axis=2)
    return formats.from_array(values, opacity, page.iccprofile, notes)


def _without(values: NDArray[Any], marker: float, notes: Counter[str]) -> NDArray[Any]:
    """Replaces the value that a GeoTIFF marks missing data with."""
    missing = values == marker
    if values.dtype == np.uint8 or not missing.any():
        return values
    if missing.all():
        raise ValueError("all its values are missing")
    notes[formats.HAD_GAPS] += 1
    return np.where(missing, values[~missing].min(), values)


def _as_rgb(values: NDArray[Any], page: TiffPage) -> NDArray[Any]:
    """Looks up a palette, or has Pillow convert from another colour space."""
    if page.photometric == PHOTOMETRIC.PALETTE:
        assert page.colormap is not None
        # The entries have 16 bits, though some programs write 8.
        colours = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
        return np.asarray(colours.astype(np.uint8)[values[..., 0].astype(np.intp)])
    mode = _PILLOW_MODES[page.photometric]
    levels = values[..., : Image.getmodebands(mode)] >> (8 * values.itemsize - 8)
    image = Image.frombytes(mode, size_of(values), levels.astype(np.uint8).tobytes())
    return np.asarray(profiles.from_other_space(image, page.iccprofile))
