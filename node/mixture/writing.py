"""Writes samples to the file or folder that a user names, a block at a time."""

import errno
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import numpy as np
from torch import Tensor

from lipnode.node.config.space import Space
from lipnode.node.data import pictures
from lipnode.node.data.images import export
from lipnode.node.data.tables import codec
from lipnode.node.data.tables import writing as table_writing
from lipnode.node.errors import InputError
from lipnode.node.store import outputs

MAX_SHEET_VALUES = 2**27
_SAMPLE_FILES = ("sample-*.png", "sample-*.tif")


def write_samples(
    blocks: Iterable[Tensor], n: int, space: Space, out: Path, overwrite: bool = False
) -> None:
    """Writes `n` samples in the form that the name of `out` asks for."""
    arrays = (block.cpu().numpy() for block in blocks)
    suffix = "" if out.is_dir() else out.suffix.lower()
    if space.is_image:
        own = ["", ".tif", ".tiff"]
        other = "in .tif, or be a folder"
    else:
        own = [".csv", ".tsv", ".parquet"] if space.table else [".csv", ".tsv"]
        other = f"in {' or '.join(own)}"
    if suffix not in (".png", ".npy", *own):
        raise InputError(f"--out {out} must end in .png or .npy, or {other}")
    if suffix != ".png":
        _check_room(n, space, out)
    if not suffix:
        with outputs.filling(out, _SAMPLE_FILES, overwrite):
            _write_pictures(arrays, n, space, out)
        return
    with outputs.replacing(out, overwrite) as file:
        if suffix == ".png":
            _write_sheet(arrays, n, space, file)
        elif suffix == ".npy":
            _write_array(arrays, n, space, file)
        elif space.is_image:
            export.write_stack(arrays, n, space, file)
        elif space.table and suffix == ".parquet":
            table_writing.write_parquet(file, arrays, space.table)
        else:
            table_writing.write_text(file, arrays, space, tabs=suffix == ".tsv")


def _stored_dtype(space: Space) -> np.dtype[np.generic]:
    if space.table:
        return np.dtype(np.float64)
    return np.dtype(space.pixel_type if space.is_image else np.float32)


def _check_room(n: int, space: Space, out: Path) -> None:
    out.parent.mkdir(parents=True, exist_ok=True)
    size = n * space.size * _stored_dtype(space).itemsize
    free = shutil.disk_usage(out if out.is_dir() else out.parent).free
    if size > free:
        reason = f"{n} samples take {size / 2**20:,.1f} MiB, and {free / 2**20:,.1f} MiB are free"
        raise OSError(errno.ENOSPC, reason, str(out))


def _write_sheet(arrays: Iterable[np.ndarray], n: int, space: Space, file: BinaryIO) -> None:
    most = MAX_SHEET_VALUES // space.size
    if n > most:
        raise InputError(f"a sheet holds at most {most} of these; write to .npy or a folder")
    file.write(pictures.to_png(pictures.picture(np.concatenate(list(arrays)), space)))


def _write_array(arrays: Iterable[np.ndarray], n: int, space: Space, file: BinaryIO) -> None:
    header = {"descr": _stored_dtype(space).str, "fortran_order": False, "shape": (n, *space.shape)}
    np.lib.format.write_array_header_1_0(file, header)
    for array in arrays:
        if space.table:
            file.write(codec.decode(space.table, array).data)
        else:
            file.write((export.in_own_type(array, space) if space.is_image else array).data)


def _write_pictures(arrays: Iterable[np.ndarray], n: int, space: Space, folder: Path) -> None:
    digits = len(str(n - 1))
    images = (image for array in arrays for image in array)
    for index, image in enumerate(images):
        export.write_picture(image, space, folder / f"sample-{index:0{digits}}")
