"""Writes samples to the file that a user names, a block at a time."""

import csv
import io
import shutil
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from torch import Tensor

from lipnode.node.config.space import Space
from lipnode.node.data import pictures
from lipnode.node.errors import InputError
from lipnode.node.store import atomic

MAX_SHEET_VALUES = 2**27


def write_samples(blocks: Iterable[Tensor], n: int, space: Space, out: Path) -> None:
    arrays, suffix = (
        (block.cpu().numpy() for block in blocks),
        "" if out.is_dir() else out.suffix.lower(),
    )
    dtype = np.dtype(np.uint8 if space.is_image else np.float32)
    if suffix == ".png":
        if n * space.size > MAX_SHEET_VALUES:
            raise InputError(
                f"a sheet holds at most {MAX_SHEET_VALUES // space.size} of these; write to .npy or a folder"
            )
        return atomic.write(
            out, pictures.to_png(pictures.picture(np.concatenate(list(arrays)), space))
        )
    if suffix not in (".npy", "" if space.is_image else ".csv"):
        other = "be a folder" if space.is_image else "in .csv"
        raise InputError(f"--out {out} must end in .png or .npy, or {other}")
    out.parent.mkdir(parents=True, exist_ok=True)
    if (size := n * space.size * dtype.itemsize) > shutil.disk_usage(out.parent).free:
        raise InputError(f"{n} samples take {size / 2**30:.0f} GiB, more than is free beside {out}")
    if not suffix:
        return _write_folder(arrays, n, out)
    with atomic.replacing(out) as file:
        if suffix == ".npy":
            header = {"descr": dtype.str, "fortran_order": False, "shape": (n, *space.shape)}
            np.lib.format.write_array_header_1_0(file, header)
            file.writelines(array.data for array in arrays)
        else:
            file.write(_csv_header(space))
            for array in arrays:
                np.savetxt(file, array, "%.7g", ",")
    return None


def _csv_header(space: Space) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(
        space.columns or [f"x{column}" for column in range(space.size)]
    )
    return text.getvalue().encode()


def _write_folder(arrays: Iterable[np.ndarray], n: int, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    if any(folder.glob("sample-*.png")):
        raise InputError(f"{folder} holds samples already; remove them, or choose another --out")
    for index, image in enumerate(image for array in arrays for image in array):
        pictures.to_image(image).save(
            folder / f"sample-{index:0{len(str(n - 1))}}.png", compress_level=1
        )
