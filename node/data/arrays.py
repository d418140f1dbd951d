"""Samples that are arrays already: `.npy` and `.npz` files, and what a dataset object yields."""

import itertools
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sized
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lipnode.node.data import splits
from lipnode.node.data.images import layout, tensors
from lipnode.node.data.images.frame import ImageOptions
from lipnode.node.data.source import Advance, Block, InMemory, Remarks
from lipnode.node.errors import InputError

MAX_COLUMNS = 2**14
# An .npz cannot be mapped, so it is read into memory.
MAX_NPZ_BYTES = 2**34
_SAMPLE_WORDS = ("samples", "images", "x", "data", "image", "img", "imgs")
_LABEL_WORDS = ("labels", "y", "targets", "label", "target")
_BLOCK_VALUES = 2**22
_ITEMS_PER_BLOCK = 256
_LARGEST_VALUE = 1e30


def load(path: Path, split: str, remarks: Remarks) -> Block:
    """The samples in a `.npy` or `.npz` file, and any labels."""
    try:
        if path.suffix.lower() == ".npy":
            splits.check_undivided(str(path), split, path.stem)
            return np.lib.format.open_memmap(path, "r"), None
        with zipfile.ZipFile(path) as archive:
            if sum(info.file_size for info in archive.infolist()) > MAX_NPZ_BYTES:
                raise ValueError(f"it unpacks to over {MAX_NPZ_BYTES >> 30} GiB; save it as .npy")
        with np.load(path) as arrays:
            return _from_npz(path, arrays, split, remarks)
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise InputError(f"cannot read {path} as numbers: {error}") from error


def joined(parts: list[Block]) -> Block:
    """Several splits as one, with labels if all have them."""
    if len(parts) == 1:
        return parts[0]
    labels = [labels for _, labels in parts if labels is not None]
    samples = np.concatenate([samples for samples, _ in parts])
    return samples, np.concatenate(labels) if len(labels) == len(parts) else None


def blocks(
    samples: NDArray[Any],
    labels: NDArray[Any] | None,
    options: ImageOptions,
    title: str,
    advance: Advance,
    remarks: Remarks,
) -> Iterator[Block]:
    """An array of vectors or of pictures."""
    if samples.dtype.kind not in "buif" or not 1 <= samples.ndim <= 4 or not samples.size:
        raise InputError(
            f"{title} holds {samples.dtype} of shape {samples.shape}, not numbers as N×D or N×H×W×C"
        )
    labels = _classes(labels, len(samples), options, title, remarks)
    if samples.ndim > 2:
        yield from tensors.from_array(samples, labels, options, title, advance, remarks)
        return
    step = max(1, _BLOCK_VALUES // samples[:1].size)
    for start in range(0, len(samples), step):
        part = samples[start : start + step]
        rows = _vectors(part.reshape(len(part), -1), title, start)
        yield rows, None if labels is None else labels[start : start + step]
        advance(start + len(part), len(samples))


def in_memory(
    data: InMemory, options: ImageOptions, title: str, advance: Advance, remarks: Remarks
) -> Iterator[Block]:
    """An array, a tensor, a torch Dataset or any iterable of samples, with any labels."""
    labels = None if data.labels is None else to_array(data.labels)
    if hasattr(data.samples, "__array__"):
        return blocks(to_array(data.samples), labels, options, title, advance, remarks)
    if labels is not None:
        count = len(data.samples) if isinstance(data.samples, Sized) else len(labels)
        labels = _classes(labels, count, options, title, remarks)
    return from_items(data.samples, labels, options, title, advance, remarks)


def from_items(
    items: Any,
    labels: NDArray[Any] | None,
    options: ImageOptions,
    title: str,
    advance: Advance,
    remarks: Remarks,
) -> Iterator[Block]:
    """Each item is a PIL image or an array, alone or with its class. `labels` override those."""
    total = len(items) if isinstance(items, Sized) else 0
    names = tuple(map(str, getattr(items, "classes", ()))) if labels is None else ()

    def pairs() -> Iterator[tensors.Picture]:
        is_named, place = bool(names), -1
        for place, item in enumerate(_each_of(items, title)):
            sample, label = _sample_and_label(item, title)
            if labels is not None and place >= len(labels):
                raise InputError(f"{title} has more samples than its {len(labels)} labels")
            if labels is not None:
                label = labels[place]
            is_named = is_named and label in range(len(names))
            yield sample, None if options.class_column == "none" else label
            if place % _ITEMS_PER_BLOCK == 0:
                advance(place, max(total, place))
        if labels is not None and place + 1 < len(labels):
            raise InputError(f"{title} has {place + 1} samples but {len(labels)} labels")
        if is_named:
            # torchvision calls MNIST's classes "0 - zero" and so on.
            remarks.classes = tuple(name.partition(" - ")[0] for name in names)

    stream = pairs()
    first = next(stream, None)
    if first is None:
        return
    stream = itertools.chain([first], stream)
    if isinstance(first[0], Image.Image) or first[0].ndim > 1:
        yield from tensors.from_items(stream, total, options, title, remarks)
    else:
        yield from _vector_items(stream, title)


def to_array(values: Any) -> NDArray[Any]:
    """Any array-like as a numpy array, a tensor on a GPU or with a gradient included."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if str(values.dtype) == "torch.bfloat16":
            values = values.float()
    return np.asarray(values)


def _from_npz(path: Path, arrays: Any, asked: str, remarks: Remarks) -> Block:
    """Names such as `x`, `x_train`, `val_images` and `testX` say what an array is."""
    samples = _by_split(arrays.files, _SAMPLE_WORDS)
    labels = _by_split(arrays.files, _LABEL_WORDS)
    others = [name for name in arrays.files if name not in labels.values()]
    samples = samples or _by_split(others, ("",))
    if not samples and len(others) != 1:
        held = ", ".join(others) or "no samples"
        raise ValueError(f"it holds {held}; name the samples 'x' and any labels 'y'")
    samples = samples or {"train": others[0]}
    if len(samples) == 1:
        chosen = list(samples)
        own = splits.mentioned_in(samples[chosen[0]]) or path.stem
        splits.check_undivided(str(path), asked, own)
    else:
        chosen = splits.choose(str(path), asked, samples)
        counts = Counter({split: _length(arrays, name) for split, name in samples.items()})
        layout.describe_splits(counts, chosen, "samples", remarks)
    known = {*samples.values(), *labels.values()}
    unused = [name for name in arrays.files if name not in known]
    remarks.left_out += [(name, "it is not named as samples or labels") for name in unused]
    parts = [
        (arrays[samples[split]], arrays[labels[split]] if split in labels else None)
        for split in chosen
    ]
    return joined(parts)


def _by_split(names: list[str], words: tuple[str, ...]) -> dict[str, str]:
    """The array of each split whose name is one of `words`, apart from the split's own."""
    found: dict[str, str] = {}
    for word in words:
        for name in sorted(names, key=lambda name: splits.mentioned_in(name) is None):
            if splits.without_split(name) == word:
                found.setdefault(splits.mentioned_in(name) or "train", name)
    return found


def _length(arrays: Any, name: str) -> int:
    """The length of an array in an `.npz`, from its header."""
    with arrays.zip.open(f"{name}.npy") as file:
        if np.lib.format.read_magic(file) == (1, 0):
            shape = np.lib.format.read_array_header_1_0(file)[0]
        else:
            shape = np.lib.format.read_array_header_2_0(file)[0]
    return shape[0] if shape else 0


def _classes(
    labels: NDArray[Any] | None, count: int, options: ImageOptions, title: str, remarks: Remarks
) -> NDArray[Any] | None:
    """Labels as one whole number or name for each sample, if that is what they amount to."""
    if labels is None or options.class_column == "none":
        return None
    if labels.ndim == 0 or len(labels) != count:
        found = len(labels) if labels.ndim else 1
        raise InputError(f"{title} has {count} samples but {found} labels")
    labels = labels.reshape(count, -1)
    if labels.shape[1] > 1 and labels.dtype.kind in "buif" and np.allclose(labels.sum(1), 1):
        return np.asarray(labels.argmax(1))
    if labels.shape[1] == 1 and labels.dtype.kind in "OSU":
        return labels[:, 0].astype(str)
    if labels.shape[1] == 1 and labels.dtype.kind in "buif":
        with np.errstate(invalid="ignore"):
            whole = labels[:, 0].astype(np.int64)
        if np.array_equal(whole, labels[:, 0]):
            return whole
    remarks.warnings.append(f"the labels of {title} are not one class for each sample; ignored")
    return None


def _each_of(items: Any, title: str) -> Iterable[Any]:
    if isinstance(items, Iterable):
        return items
    if not (isinstance(items, Sized) and hasattr(items, "__getitem__")):
        raise InputError(
            f"{title} is of the type {type(items).__name__}, not an array or a dataset"
        )
    return (items[index] for index in range(len(items)))


def _sample_and_label(item: Any, title: str) -> tensors.Picture:
    """An item is a sample, a tuple that starts with one, or a dict as Hugging Face yields."""
    sample, label = item, None
    if isinstance(item, tuple):
        sample, label = item[0], item[1] if len(item) > 1 else None
    elif isinstance(item, Mapping):
        sample = next((item[key] for key in _SAMPLE_WORDS if key in item), None)
        label = next((item[key] for key in _LABEL_WORDS if key in item), None)
    if not isinstance(sample, Image.Image):
        sample = to_array(sample)
        if sample.dtype.kind not in "buif" or not sample.size:
            raise InputError(f"{title} yields {item!r:.60}, not a PIL image or an array of numbers")
    if hasattr(label, "item") and (value := to_array(label)).size == 1:
        label = value.item()
    return sample, label if isinstance(label, int | str) else None


def _vector_items(pairs: Iterator[tensors.Picture], title: str) -> Iterator[Block]:
    done = 0
    while some := list(itertools.islice(pairs, _ITEMS_PER_BLOCK)):
        rows, labels = zip(*some, strict=True)
        if len({np.shape(row) for row in rows}) > 1:
            raise InputError(f"{title} yields samples of different shapes")
        yield _vectors(np.vstack(rows), title, done), None if None in labels else np.array(labels)
        done += len(some)


def _vectors(rows: NDArray[Any], title: str, first_row: int) -> NDArray[np.float32]:
    if rows.shape[1] > MAX_COLUMNS:
        raise InputError(f"{title} has {rows.shape[1]} columns; the limit is {MAX_COLUMNS}")
    is_usable = np.abs(rows.astype(np.float64)) < _LARGEST_VALUE
    if not is_usable.all():
        row, column = np.argwhere(~is_usable)[0]
        raise InputError(
            f"{title}, row {first_row + row + 1}, column {column + 1}: "
            f"{rows[row, column]} is not a usable number"
        )
    return rows.astype(np.float32)
