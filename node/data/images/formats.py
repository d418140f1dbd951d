"""Opens a picture file as frames: with tifffile, with imagecodecs, or else with Pillow."""

import functools
import logging
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, JpegImagePlugin
from PIL.ImageFile import ImageFile

from lipnode.node.config.image_settings import Size
from lipnode.node.config.space import MAX_CHANNELS
from lipnode.node.data.images import profiles
from lipnode.node.data.images.frame import MAX_PIXELS, Frame, Pixels

# Pillow hands the first two to Ghostscript, and only recognises the others.
_UNREAD_FORMATS = ("EPS", "IPTC", "BUFR", "GRIB", "HDF5", "MPEG", "WMF")
_MORE_SUFFIXES = (".heic", ".heif", ".hif", ".mpo", ".spi", ".btf", ".tf8", ".lsm", ".stk", ".svs")
_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_HEAD_BYTES = 32
_FITS_TYPES = {8: "u1", 16: ">i2", 32: ">i4", -32: ">f4", -64: ">f8"}
# The EXIF orientations from this one on swap width and height.
FIRST_TURNED = 5
# Tools mark missing values with the largest float32, too.
_LARGEST_VALUE = 1e30
HAD_GAPS = "had missing values, which were set to their lowest"


class Outline(NamedTuple):
    """What a file's header tells."""

    size: Size
    pictures: int


@functools.cache
def suffixes() -> frozenset[str]:
    """The endings of the names of picture files."""
    known = Image.registered_extensions()
    read = {suffix for suffix, name in known.items() if name in _pillow_formats()}
    return frozenset({*read, *_MORE_SUFFIXES})


@contextmanager
def reading() -> Iterator[None]:
    """Sets the libraries up for `outline` and `frames`, and leaves them as they were.

    Pillow refuses twice its limit on pixels, so that is raised to half of the limit here. Its
    warnings are about odd metadata, and tifffile logs damage that is reported with the file's name.
    """
    limit, log = Image.MAX_IMAGE_PIXELS, logging.getLogger("tifffile")
    was_disabled = log.disabled
    Image.MAX_IMAGE_PIXELS = limit and max(limit, MAX_PIXELS // 2)
    log.disabled = True
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"PIL\.")
            yield
    finally:
        Image.MAX_IMAGE_PIXELS = limit
        log.disabled = was_disabled


def outline(file: BinaryIO) -> Outline:
    """The upright size of a file's first picture, and how many it holds, without decoding them."""
    head = _head(file)
    if head.startswith(_TIFF_MAGIC):
        from lipnode.node.data.images import tiff

        return tiff.outline(file)
    return Outline(_upright_size(_open(file, head)), 1)


def frames(file: BinaryIO, enough: Size | None, notes: Counter[str]) -> Iterator[Frame]:
    """Decodes a file's pictures. A decoder may skip detail beyond the size that is `enough`."""
    head = _head(file)
    if head.startswith(_TIFF_MAGIC):
        from lipnode.node.data.images import tiff

        yield from tiff.frames(file, notes)
        return
    image = _open(file, head)
    if image.format != "JPEG" and getattr(image, "is_animated", False):
        notes["had several frames, of which the first was taken"] += 1
    # Pillow would cut these to 8 bits. Bytes 24 and 25 of a PNG are its depth and colour type.
    is_deep_png = image.format == "PNG" and head[24] == 16 and head[25] != 0
    if is_deep_png or (image.format == "JPEG2000" and image.mode in ("LA", "RGB", "RGBA")):
        yield _through_imagecodecs(file, image, notes)
    elif image.format == "FITS":
        yield from_array(_fits_values(file, image), False, None, notes)
    elif image.format == "PPM" and image.mode == "I":
        yield from_array(_pgm_values(image), False, None, notes)
    else:
        yield from_pillow(image, enough, notes)


def from_pillow(image: Image.Image, enough: Size | None, notes: Counter[str]) -> Frame:
    """A Pillow image of any mode as a frame. The image itself may be changed."""
    size = _upright_size(image)
    if enough and image.format == "JPEG":
        image.draft(None, enough if size == image.size else enough[::-1])
    # Other formats may keep their orientation after the pixels.
    if "exif" in image.info or "xmp" in image.info or image.format not in ("JPEG", None):
        ImageOps.exif_transpose(image, in_place=True)
    profile = image.info.get("icc_profile")
    if image.mode[0] in "IF":
        return from_array(np.asarray(image)[..., None], False, None, notes)
    if image.mode in ("CMYK", "LAB"):
        return Frame(profiles.from_other_space(image, profile), size)
    opacity = image.has_transparency_data
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    mode += "A" if opacity else ""
    return Frame(image if image.mode == mode else image.convert(mode), size, opacity, profile)


def from_array(
    values: NDArray[Any], opacity: bool, profile: bytes | None, notes: Counter[str]
) -> Frame:
    """H×W×C numbers of any type as a frame."""
    height, width, channels = values.shape
    if channels > MAX_CHANNELS:
        raise ValueError(f"it has {channels} channels; the limit is {MAX_CHANNELS}")
    pixels = to_pixel_type(values)
    if pixels.dtype.kind == "f" and has_gaps(pixels):
        pixels = _filled(pixels)
        notes[HAD_GAPS] += 1
    return Frame(pixels, Size(width, height), opacity, profile)


def to_pixel_type(values: NDArray[Any]) -> Pixels:
    """Numbers in the nearest of the types that pictures are kept in."""
    kind, size = values.dtype.kind, values.dtype.itemsize
    if kind == "b":
        return values.astype(np.uint8) * np.uint8(255)
    if kind not in "uif":
        raise ValueError(f"its values are {values.dtype}, not real numbers")
    if kind == "u" and size <= 2:
        return values.astype(f"u{size}", copy=False)
    if kind == "i" and size <= 2:
        return values.astype(np.int16, copy=False)
    if kind != "f" and values.min() >= -(2**31) and values.max() < 2**31:
        return values.astype(np.int32, copy=False)
    with np.errstate(over="ignore"):
        return values.astype(np.float32, copy=False)


def has_gaps(values: NDArray[Any]) -> bool:
    """Whether any value is missing or infinite."""
    return not (values.min() > -_LARGEST_VALUE and values.max() < _LARGEST_VALUE)


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"it has over {MAX_PIXELS:,} pixels")


def upright(values: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Turns H×W×C values as an EXIF orientation says."""
    if orientation >= FIRST_TURNED:
        values = values.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        values = values[:, ::-1]
    if orientation in (3, 4, 7, 8):
        values = values[::-1]
    return values


@functools.cache
def _pillow_formats() -> tuple[str, ...]:
    Image.init()
    return tuple(name for name in Image.ID if name not in _UNREAD_FORMATS)


def _head(file: BinaryIO) -> bytes:
    head = file.read(_HEAD_BYTES)
    file.seek(0)
    return head


def _open(file: BinaryIO, head: bytes) -> ImageFile:
    """Reads the header only."""
    image: ImageFile
    if head.startswith(b"\xff\xd8\xff"):  # This spares trying the other formats first.
        image = JpegImagePlugin.JpegImageFile(file)
    elif head[4:8] == b"ftyp" and head[8:12] in _HEIF_BRANDS and b"avif" not in head:
        from pillow_heif import HeifImageFile

        image = HeifImageFile(file)  # type: ignore[no-untyped-call]
    else:
        image = Image.open(file, formats=_pillow_formats())
    check_size(*image.size)
    return image


def _orientation(image: Image.Image) -> int:
    if "exif" not in image.info and "xmp" not in image.info:
        return 1
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    return orientation if isinstance(orientation, int) and 1 <= orientation <= 8 else 1


def _upright_size(image: Image.Image) -> Size:
    if _orientation(image) >= FIRST_TURNED:
        return Size(image.height, image.width)
    return Size(*image.size)


def _through_imagecodecs(file: BinaryIO, image: Image.Image, notes: Counter[str]) -> Frame:
    import imagecodecs

    orientation = _orientation(image)
    decode = imagecodecs.png_decode if image.format == "PNG" else imagecodecs.jpeg2k_decode
    file.seek(0)
    values = upright(np.atleast_3d(decode(file.read())), orientation)
    return from_array(values, values.shape[2] in (2, 4), image.info.get("icc_profile"), notes)


def _fits_values(file: BinaryIO, image: ImageFile) -> NDArray[Any]:
    """The first plane of a FITS file. Pillow finds it, but ignores its sign, zero and scale."""
    codec, _, offset, _ = image.tile[0]
    if codec != "raw":
        raise ValueError("it is a compressed FITS file; unpack it with funpack")
    file.seek(0)
    cards = dict(re.findall(rb"(BITPIX|BZERO|BSCALE) *= *([-+.\dEe]+)", file.read(offset)))
    dtype = np.dtype(_FITS_TYPES[int(cards[b"BITPIX"])])
    content = file.read(image.width * image.height * dtype.itemsize)
    values: NDArray[Any] = np.frombuffer(content, dtype)
    values = values.reshape(image.height, image.width, 1)[::-1]
    zero, scale = float(cards.get(b"BZERO", 0)), float(cards.get(b"BSCALE", 1))
    if (dtype.str, zero, scale) == (">i2", 2**15, 1):
        return np.asarray(values + zero, np.uint16)
    return values if (zero, scale) == (0, 1) else values * scale + zero


def _pgm_values(image: ImageFile) -> NDArray[np.uint16]:
    """A deep PGM in its own units. Pillow stretches its declared maximum to 65535."""
    codec, _, _, arguments = image.tile[0]
    maximum = arguments[-1] if codec != "raw" and isinstance(arguments, tuple) else 65535
    values: NDArray[Any] = np.rint(np.asarray(image) * (maximum / 65535))
    return values.astype(np.uint16)[..., None]


def _filled(pixels: Pixels) -> Pixels:
    known = np.abs(pixels) < _LARGEST_VALUE
    if not known.any(axis=(0, 1)).all():
        raise ValueError("all its values are missing")
    lowest = pixels.min(axis=(0, 1), where=known, initial=np.inf)
    return np.where(known, pixels, lowest)
