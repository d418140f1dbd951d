"""Writes samples to the file or folder that a user names, a block at a time."""

import errno
import re
import shutil
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, BinaryIO, NamedTuple

import numpy as np

from lipnode.node.config.space import Space
from lipnode.node.data import pictures
from lipnode.node.data.images import export
from lipnode.node.data.tables import codec
from lipnode.node.data.tables import writing as table_writing
from lipnode.node.errors import InputError
from lipnode.node.mixture.model import NO_LABEL
from lipnode.node.store import outputs
from lipnode.protocol.runs import short_hash

MAX_SHEET_VALUES = 2**27
_SAMPLE_FILES = ("sample-*.png", "sample-*.tif")
_UNSAFE = re.compile(r"^\.|[/\\\x00-\x1f]|%(?=[0-9A-F]{2})")
_LONGEST_NAME_BYTES = 255

# Stored samples, and each one's label.
Block = tuple[np.ndarray, np.ndarray]


class Classes(NamedTuple):
    """The name of each label, and the labels that samples may have."""

    names: Sequence[str]
    drawn: Sequence[int]


_NO_CLASSES = Classes((), ())


def write_samples(
    blocks: Iterable[Block],
    n: int,
    space: Space,
    out: Path,
    overwrite: bool = False,
    classes: Classes = _NO_CLASSES,
) -> None:
    """Writes `n` samples in the form that the name of `out` asks for."""
    suffix = "" if out.is_dir() else out.suffix.lower()
    if space.is_image:
        own = ["", ".tif", ".tiff"]
        other = "in .tif, or be a folder"
    else:
        own = [".csv", ".tsv", ".parquet"] if space.table else [".csv", ".tsv"]
        other = f"in {' or '.join(own)}"
    if suffix not in (".png", ".npy", ".npz", *own):
        raise InputError(f"--out {out} must end in .png, .npy or .npz, or {other}")
    if suffix != ".png":
        _check_room(n, space, out)
    if not suffix:
        _write_pictures(blocks, n, space, classes, out, overwrite)
        return
    arrays = (samples for samples, _ in blocks)
    with outputs.replacing(out, overwrite) as file:
        if suffix == ".png":
            _write_sheet(arrays, n, space, file)
        elif suffix == ".npy":
            _write_array(arrays, n, space, file)
        elif suffix == ".npz":
            _write_archive(blocks, n, space, classes.names, file)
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


def _write_array(arrays: Iterable[np.ndarray], n: int, space: Space, file: IO[bytes]) -> None:
    header = {"descr": _stored_dtype(space).str, "fortran_order": False, "shape": (n, *space.shape)}
    np.lib.format.write_array_header_1_0(file, header)
    for array in arrays:
        if space.table:
            file.write(codec.decode(space.table, array).data)
        else:
            file.write((export.in_own_type(array, space) if space.is_image else array).data)


def _write_archive(
    blocks: Iterable[Block], n: int, space: Space, names: Sequence[str], file: BinaryIO
) -> None:
    """`x` holds the samples and, if there are classes, `y` each one's index into `classes`."""
    labels = []

    def arrays() -> Iterator[np.ndarray]:
        for samples, own in blocks:
            labels.append(own)
            yield samples

    with zipfile.ZipFile(file, "w") as archive:
        with archive.open("x.npy", "w", force_zip64=True) as member:
            _write_array(arrays(), n, space, member)
        if names:
            for name, array in ("y", np.concatenate(labels)), ("classes", np.array(names)):
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array)


def _write_pictures(
    blocks: Iterable[Block], n: int, space: Space, classes: Classes, out: Path, overwrite: bool
) -> None:
    """Each class that is drawn has a subfolder, and those of other classes are left alone."""
    folders = {NO_LABEL: out}
    if classes.names:
        folders = {label: out / _folder_name(classes.names[label]) for label in classes.drawn}
    for folder in folders.values():
        outputs.check_folder(folder, _SAMPLE_FILES, overwrite)
    digits = len(str(n - 1))
    pairs = (pair for samples, labels in blocks for pair in zip(samples, labels, strict=True))
    with ExitStack() as stack:
        for folder in folders.values():
            stack.enter_context(outputs.filling(folder, _SAMPLE_FILES, overwrite))
        for index, (image, label) in enumerate(pairs):
            export.write_picture(image, space, folders[label] / f"sample-{index:0{digits}}")
    # A dataset's loader refuses a class without pictures.
    for folder in set(folders.values()) - {out}:
        with suppress(OSError):
            folder.rmdir()


def _folder_name(name: str) -> str:
    """A class's name, with % escapes for whatever would hide the folder or lead out of it."""
    escaped = _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", name) or "%"
    if len(escaped.encode()) > _LONGEST_NAME_BYTES:
        return f"{escaped[:50]}-{short_hash(name)}"
    return escaped
