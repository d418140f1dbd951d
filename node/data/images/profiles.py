"""Brings colours from a picture's ICC profile to sRGB. A profile that cannot be used is ignored."""

import functools
import io
import itertools

import numpy as np
from PIL import Image, ImageCms

from lipnode.node.data.images.frame import Pixels, to_pillow

_SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))
# A profile that moves no colour by more than this many levels is sRGB itself.
_TOLERANCE = 2


def to_srgb(pixels: Pixels, opacity: bool, profile: bytes) -> Pixels | None:
    """The pixels in sRGB, or None if they need no change.

    Bands, floats and deep grey pictures hold measurements, which stay as they are.
    """
    colours = pixels.shape[2] - opacity
    is_photograph = (pixels.dtype.name, colours) in (("uint8", 1), ("uint8", 3), ("uint16", 3))
    transform = _transform(profile, "L" if colours == 1 else "RGB") if is_photograph else None
    if transform is None:
        return None
    source = np.ascontiguousarray(pixels[..., :colours])
    result = pixels.copy()
    if pixels.dtype == np.uint8:
        result[..., :colours] = np.asarray(transform.apply(to_pillow(source)))[..., :colours]
    else:
        import imagecodecs

        result[..., :colours] = imagecodecs.cms_transform(
            source, profile, _SRGB.tobytes(), colorspace="rgb", outcolorspace="rgb"
        )
    return result


def from_other_space(image: Image.Image, profile: bytes | None) -> Image.Image:
    """A CMYK, YCbCr or Lab image as sRGB."""
    transform = _transform(profile, image.mode) if profile and image.mode == "CMYK" else None
    return transform.apply(image) if transform else image.convert("RGB")


@functools.lru_cache(maxsize=64)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        transform = ImageCms.buildTransform(source, _SRGB, mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None
    if mode in ("L", "RGB"):
        levels = itertools.product(range(0, 256, 51), repeat=len(mode))
        probe = np.array([list(levels)], np.uint8)
        moved = np.asarray(transform.apply(to_pillow(probe)), int) - probe
        if np.abs(moved).max() <= _TOLERANCE:
            return None
    return transform
