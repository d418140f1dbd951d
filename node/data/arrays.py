"""Samples that are arrays already: `.npy` and `.npz` files, and whatever a dataset object yields."""

import itertools
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lipnode.node.data import images
from lipnode.node.data.source import Advance, Block, InMemory, Remarks, Source
from lipnode.node.errors import InputError

MAX_COLUMNS = 2**14
# An .npz cannot be mapped, so it is read into memory.
MAX_NPZ_BYTES = 2**34
_SAMPLE_KEYS = ("x_{}", "{}_images", "samples", "images", "x", "data")
_LABEL_KEYS = ("y_{}", "{}_labels", "labels", "y", "targets")
_BLOCK_VALUES = 2**22


def load(path: Path, split: str) -> Block:
    try:
        if path.suffix.lower() == ".npy":
            return np.lib.format.open_memmap(path, "r"), None
        with zipfile.ZipFile(path) as archive:
            if sum(info.file_size for info in archive.infolist()) > MAX_NPZ_BYTES:
                raise ValueError(
                    f"it unpacks to over {MAX_NPZ_BYTES >> 30} GiB; save the samples as .npy"
                )
        with np.load(path) as arrays:
            names = {name.lower(): name for name in arrays.files}
            samples, labels = (
                [names[k.format(split)] for k in keys if k.format(split) in names]
                for keys in (_SAMPLE_KEYS, _LABEL_KEYS)
            )
            others = [name for name in arrays.files if name not in labels]
            if not samples and len(others) != 1:
                raise ValueError(
                    f"it holds {', '.join(others) or 'no samples'}; name the samples 'x' and any labels 'y'"
                )
            return arrays[(samples or others)[0]], arrays[labels[0]] if labels else None
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise InputError(f"cannot read {path} as numbers: {error}") from error


def blocks(
    samples: NDArray[Any],
    labels: NDArray[Any] | None,
    size: int | None,
    title: str,
    advance: Advance,
) -> Iterator[Block]:
    if samples.dtype.kind not in "buif" or not 1 <= samples.ndim <= 4 or not samples.size:
        raise InputError(
            f"{title} holds {samples.dtype} of shape {samples.shape}, not numbers as N×D or N×H×W×C"
        )
    if labels is not None and len(labels) != len(samples):
        raise InputError(f"{title} has {len(samples)} samples but {len(labels)} labels")
    if labels is not None:
        labels = labels.reshape(len(labels), -1)
        labels = labels[:, 0] if labels.shape[1] == 1 else labels.argmax(1)
        if labels.dtype.kind == "f" and (labels == labels.round()).all():
            labels = labels.astype(np.int64)
        elif labels.dtype.kind == "f":
            labels = None
    if samples.ndim > 2:
        samples = _channels_last(samples, title)
        side = size or images.automatic_side([(samples.shape[1], samples.shape[2])])
        try:
            black, white = images.value_range(samples)
        except ValueError as error:
            raise InputError(f"{title} cannot be read as images: {error}") from error
    step = max(1, _BLOCK_VALUES // samples[:1].size)
    for start in range(0, len(samples), step):
        part = samples[start : start + step]
        part_labels = None if labels is None else labels[start : start + step]
        if samples.ndim > 2:
            yield _resized(images.to_bytes(part, black, white), side), part_labels
        else:
            yield vectors(part.reshape(len(part), -1), title, start), part_labels
        advance(start + len(part), len(samples))


def in_memory(data: InMemory, size: int | None) -> Source:
    """An array, a tensor, a torch Dataset or any iterable of samples, with any labels."""
    title = "the data"

    def read(advance: Advance, remarks: Remarks) -> Iterator[Block]:
        labels = None if data.labels is None else to_array(data.labels)
        if hasattr(data.samples, "__array__"):
            return blocks(to_array(data.samples), labels, size, title, advance)
        items = data.samples if labels is None else zip(data.samples, labels, strict=True)
        return from_items(items, size, title, advance)

    return Source(title, None, read)


def to_array(values: Any) -> NDArray[Any]:
    """Any array-like as a numpy array, a tensor on a GPU or with a gradient included."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if str(values.dtype) == "torch.bfloat16":
            values = values.float()
    return np.asarray(values)


def vectors(rows: NDArray[Any], title: str, first_row: int) -> NDArray[np.float32]:
    if rows.shape[1] > MAX_COLUMNS:
        raise InputError(f"{title} has {rows.shape[1]} columns; the limit is {MAX_COLUMNS}")
    if not (fits := np.abs(rows.astype(np.float64)) < 1e30).all():
        row, column = np.argwhere(~fits)[0]
        raise InputError(
            f"{title}, row {first_row + row + 1}, column {column + 1}: {rows[row, column]} is not a usable number"
        )
    return rows.astype(np.float32)


def from_items(
    items: Iterable[Any], size: int | None, title: str, advance: Advance
) -> Iterator[Block]:
    """Each item is a PIL image or an array, alone or first in a tuple. A whole number after it is its class."""
    stream, done = iter(items), 0
    total = len(items) if hasattr(items, "__len__") else 0  # type: ignore[arg-type]
    while chunk := [
        item if isinstance(item, tuple) else (item,) for item in itertools.islice(stream, 256)
    ]:
        samples = [
            item[0] if isinstance(item[0], Image.Image) else np.asarray(item[0]) for item in chunk
        ]
        targets = [to_array(item[1] if len(item) > 1 else None) for item in chunk]
        are_classes = all(each.size == 1 and each.dtype.kind in "iuU" for each in targets)
        labels = np.array([each.item() for each in targets]) if are_classes else None
        if isinstance(samples[0], np.ndarray) and samples[0].ndim < 2:
            yield vectors(np.vstack([np.asarray(each) for each in samples]), title, done), labels
        else:
            pictures = [
                each if isinstance(each, Image.Image) else _as_image(each, title)
                for each in samples
            ]
            size = size or images.automatic_side(picture.size for picture in pictures)
            yield images.stacked([images.to_pixels(picture, size) for picture in pictures]), labels
        done += len(chunk)
        advance(done, max(total, done))


def _as_image(array: NDArray[Any], title: str) -> Image.Image:
    """One picture alone cannot show which range its floats are in, so they are taken to run from 0 to 1."""
    if array.dtype != np.uint8 and not (array.min() >= 0 and array.max() <= 1):
        raise InputError(
            f"{title} must yield images as PIL images, as uint8, or as floats from 0 to 1"
        )
    return _picture(images.to_bytes(_channels_last(array[None], title)[0], 0, 1))


def _picture(pixels: images.Pixels) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def _channels_last(samples: NDArray[Any], title: str) -> NDArray[Any]:
    if samples.ndim == 3:
        return samples[..., None]
    if samples.ndim == 4 and min(samples.shape[1], samples.shape[3]) <= 4:
        return samples if samples.shape[3] <= 4 else np.moveaxis(samples, 1, 3)
    raise InputError(
        f"{title} has the shape {samples.shape}; images have at most four channels, first or last"
    )


def _resized(block: images.Pixels, side: int) -> images.Pixels:
    if block.shape[1:] in ((side, side, 1), (side, side, 3)):
        return images.without_needless_colour(block)
    return images.stacked([images.to_pixels(_picture(pixels), side) for pixels in block])
