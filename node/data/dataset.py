"""A packed dataset as tensors, mapped from its file so that a machine's workers share one copy."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self, TypeVar

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor

from lipnode.node.config.space import Space
from lipnode.node.data.packed_file import METADATA_KEY, PackedHeader
from lipnode.node.data.tables.expansion import Expansion
from lipnode.node.store.blobs import Blobs
from lipnode.node.store.formats import Packed

T = TypeVar("T")


class Scaling:
    """Converts between stored samples and the networks' values, under any leading dimensions.

    Networks see an image as C×H×W from −1 to 1. If it has opacity, they see its other channels
    laid on mid-grey, so that what cannot be seen is not learned.
    """

    def __init__(self, space: Space, device: torch.device) -> None:
        self._space = space
        self.device = device
        self.stored_dtype: torch.dtype = getattr(torch, space.stored_type)
        self._shift = torch.tensor(space.shift, device=device)
        self._scale = torch.tensor(space.scale, device=device)
        self._divisor = torch.where(self._scale > 0, self._scale, 1)
        # Only 8-bit pictures on their whole range cannot hold a value outside it.
        self._has_outliers = (space.shift, space.scale) != ((127.5,), (127.5,))
        self._expansion = Expansion(space.table).to(device) if space.table else None

    def to_network(self, stored: Tensor) -> Tensor:
        if self._expansion:
            return self._expansion.to_network(stored)
        values = stored.to(self.device, torch.float32, copy=True)
        values.sub_(self._shift).div_(self._divisor)
        if not self._space.is_image:
            return values
        if self._has_outliers:
            values.clamp_(-1, 1)
        if self._space.opacity:
            values[..., :-1] *= (values[..., -1:] + 1) / 2
        return values.movedim(-1, -3)

    def to_stored(self, values: Tensor) -> Tensor:
        if self._expansion:
            return self._expansion.to_stored(values)
        if not self._space.is_image:
            return values * self._scale + self._shift
        values = values.movedim(-3, -1).float().clamp(-1, 1)
        if self._space.opacity:
            opacity = (values[..., -1:] + 1) / 2
            colour = (values[..., :-1] / opacity.clamp(min=1e-3)).clamp(-1, 1)
            values = torch.cat([colour, values[..., -1:]], -1)
        stored = (values * self._scale).add_(self._shift)
        if self._space.pixel_type != "float32":
            stored.round_()
        if self._space.pixel_type == "uint8":
            stored.clamp_(0, 255)
        return stored.to(self.stored_dtype)


@dataclass(frozen=True)
class Dataset:
    """Stored samples, their labels, and the scaling that brings them to a network."""

    space: Space
    samples: Tensor
    # Each sample's class as a number from 0, on the CPU.
    labels: Tensor | None
    scaling: Scaling
    threads: int = 1

    @classmethod
    def open(cls, path: Path) -> Self:
        with safe_open(path, "pt") as file:
            space = PackedHeader.parse(file.metadata()[METADATA_KEY]).space
            tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
        labels = None
        if "labels" in tensors:
            labels = tensors["labels"].clone().view(torch.int32)[:, 0].long()
        return cls(space, tensors["samples"], labels, Scaling(space, torch.device("cpu")))

    @classmethod
    def mapped(cls, data: Packed, blobs: Blobs) -> Self:
        """Maps a run's data, even if some has yet to arrive: the mapping shows rows as they do.

        The labels arrive before the first niche does.
        """
        try:
            file = blobs.unfinished(data.blob).open("r+b") if data.blob not in blobs else None
        except FileNotFoundError:  # It has just been completed.
            file = None
        shape = (data.count, *data.space.shape)
        with file or blobs.path(data.blob).open("rb") as opened:
            mode: Literal["r+", "c"] = "r+" if file else "c"
            samples = np.memmap(opened, data.space.stored_type, mode, data.start, shape)
            labels = None
            if data.has_labels:
                labels = torch.from_numpy(np.memmap(opened, "<i4", mode, data.end, data.count))
        scaling = Scaling(data.space, torch.device("cpu"))
        return cls(data.space, torch.from_numpy(samples), labels, scaling)

    @property
    def classes(self) -> tuple[str, ...]:
        """The name of each class, by label. Classes without names go by their numbers."""
        if self.labels is None:
            return ()
        return self.space.classes or tuple(map(str, range(int(self.labels.max()) + 1)))

    @property
    def named_space(self) -> Space:
        """The space with every class named, also where the data only numbers them."""
        return self.space.model_copy(update={"classes": self.classes})

    def __len__(self) -> int:
        return len(self.samples)

    def serving(self, device: torch.device, resident: bool = True) -> Self:
        """Delivers batches on `device`, and keeps the samples there if they leave room."""
        fits = (
            resident
            and device.type == "cuda"
            and self.samples.nbytes < torch.cuda.mem_get_info(device)[0] / 3
        )
        samples = self.samples.to(device) if fits else self.samples
        return replace(self, samples=samples, scaling=Scaling(self.space, device))

    def batch(self, rows: Tensor) -> Tensor:
        """The samples at `rows`, which may have any shape, as networks see them."""
        picked = self.samples.flatten(1).index_select(0, rows.flatten().to(self.samples.device))
        return self.scaling.to_network(picked.view(*rows.shape, *self.space.shape))

    def labels_at(self, rows: Tensor) -> Tensor:
        """The labels at `rows` as int64, on the device that batches are delivered on."""
        assert self.labels is not None
        return self.labels[rows.cpu()].to(self.scaling.device, torch.int64)

    def through(self, function: Callable[[Tensor], T], rows: Tensor) -> Iterator[T]:
        """Yields `function` of each batch of rows, in order.

        Threads take whole batches, so their number changes no bit of the result.
        """
        parts = rows.split(self.space.batch_on(self.samples.device.type))
        with ThreadPoolExecutor(self.threads) as pool:
            apply = pool.map if self.threads > 1 else map
            yield from apply(lambda part: function(self.batch(part)), parts)

    def some_rows(self, most: int) -> Tensor:
        """All rows, or a fixed random choice of `most` of them, in the file's order."""
        shuffled = torch.randperm(len(self), generator=torch.Generator().manual_seed(0))
        return shuffled[:most].sort().values
