"""Reads MNIST and its relatives from IDX files, plain or gzipped."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lipnode.node.errors import InputError

MAX_BYTES = 4 * 2**30

_PREFIXES = {"train": "train", "test": "t10k"}
_UNSIGNED_BYTES = b"\0\0\x08"


def splits_in(root: Path, torchvision_name: str) -> list[str]:
    """The splits whose images are in a folder, or below a torchvision root."""
    folders = _folders(root, torchvision_name)
    return [split for split, start in _PREFIXES.items() if _find(folders, f"{start}-images", 3)]


def find_files(root: Path, torchvision_name: str, split: str) -> tuple[Path, Path]:
    """The files of a split's images and of its labels."""
    folders, prefix = _folders(root, torchvision_name), _PREFIXES[split]
    images = _find(folders, f"{prefix}-images", 3)
    labels = images and _find([images.parent, *folders], f"{prefix}-labels", 1)
    if not (images and labels):
        missing = "labels-idx1" if images else "images-idx3"
        raise InputError(f"no {prefix}-{missing}-ubyte, plain or .gz, in {root}; check --data")
    return images, labels


def read_files(images_path: Path, labels_path: Path) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    images, labels = _read(images_path, 3), _read(labels_path, 1)
    if len(images) != len(labels):
        raise InputError(
            f"{images_path} has {len(images)} images but {labels_path} has {len(labels)} labels"
        )
    if len(images) < 2 or not images.size:
        raise InputError(f"{images_path} holds fewer than two images")
    return images[..., None], labels


def _folders(root: Path, torchvision_name: str) -> list[Path]:
    return [root, root / torchvision_name / "raw", root / "raw"]


def _find(folders: list[Path], what: str, dimensions: int) -> Path | None:
    # Unpacking tools turn the last dash into a dot, or put each file in a folder of its own name.
    names = {
        f"{what}{joint}idx{dimensions}-ubyte{ending}" for joint in "-." for ending in ("", ".gz")
    }
    for folder in folders:
        for path in sorted(folder.glob("[tT]*-*")) + sorted(folder.glob("*ubyte/*")):
            if path.name.lower() in names and path.is_file():
                return path
    return None


def _read(path: Path, dimensions: int) -> NDArray[np.uint8]:
    try:
        with path.open("rb") as raw:
            # Browsers often unzip a download and keep its name, so the content decides.
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            if file.read(4) != _UNSIGNED_BYTES + bytes([dimensions]):
                raise InputError(f"{path} is not an IDX file of bytes in {dimensions} dimensions")
            shape = struct.unpack(f">{dimensions}I", file.read(4 * dimensions))
            size = math.prod(shape)
            if size > MAX_BYTES:
                raise InputError(f"{path} declares {size} bytes; the limit is {MAX_BYTES}")
            body = file.read(size + 1)
    except (EOFError, gzip.BadGzipFile, zlib.error, struct.error) as error:
        raise InputError(f"{path} is damaged ({error}); download it again") from error
    if len(body) != size:
        raise InputError(
            f"{path} does not hold the {size} bytes that it declares; download it again"
        )
    return np.frombuffer(body, np.uint8).reshape(shape)
