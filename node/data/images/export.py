"""Writes pictures back as the user had them: at their depth, in their units, with all channels."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from lipnode.node.config.space import Space
from lipnode.node.data.images.frame import Pixels, cast, to_pillow

# Beyond this a TIFF needs 64-bit offsets.
_CLASSIC_TIFF_BYTES = 2**31


def in_own_type(stored: Pixels, space: Space) -> Pixels:
    """Stored pictures in the pixel type that the user's had."""
    dtype = np.dtype(space.pixel_type)
    return stored if stored.dtype == dtype else cast(stored, dtype)


def suffix(space: Space) -> str:
    """PNG for what it holds and every program reads, and TIFF for the rest."""
    is_plain = space.pixel_type == "uint8" and space.shape[2] - space.opacity in (1, 3)
    return ".png" if is_plain else ".tif"


def write_picture(stored: Pixels, space: Space, stem: Path) -> None:
    """Writes one picture to `stem` with the `suffix` of its space."""
    path = stem.with_name(stem.name + suffix(space))
    if suffix(space) == ".png":
        to_pillow(stored).save(path, compress_level=1)
    else:
        with path.open("wb") as file:
            write_stack([stored[None]], 1, space, file)


def write_stack(blocks: Iterable[Pixels], count: int, space: Space, file: BinaryIO) -> None:
    """Writes `count` pictures as the pages of one TIFF."""
    import tifffile

    channels = space.shape[2]
    shape = space.shape[:2] if channels == 1 else space.shape
    is_colour = channels - space.opacity == 3
    options: dict[str, Any] = {"photometric": "rgb" if is_colour else "minisblack"}
    if channels > 1:
        options["planarconfig"] = "contig"
    if space.opacity:
        options["extrasamples"] = ["unassalpha"]

    def pages() -> Iterator[Pixels]:
        for block in blocks:
            yield from in_own_type(block, space).reshape(-1, *shape)

    size = count * space.size * np.dtype(space.pixel_type).itemsize
    with tifffile.TiffWriter(file, bigtiff=size > _CLASSIC_TIFF_BYTES) as writer:
        writer.write(
            pages(), shape=(count, *shape), dtype=space.pixel_type, metadata=None, **options
        )
