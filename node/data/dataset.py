"""A packed dataset as tensors that are mapped from its file, so that a machine's workers share one copy."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, TypeVar

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor

from lipnode.node.config.space import Space
from lipnode.node.data.packing import METADATA_KEY, PackedHeader
from lipnode.node.store.blobs import Blobs
from lipnode.node.store.formats import Packed

T = TypeVar("T")


class Scaling:
    """Converts between stored samples and the networks' values, under any number of leading dimensions."""

    def __init__(self, space: Space, device: torch.device) -> None:
        self._is_image = space.is_image
        self.stored_dtype = torch.uint8 if space.is_image else torch.float32
        self._shift = torch.tensor(space.shift, device=device)
        self._scale = torch.tensor(space.scale, device=device)
        self._divisor = torch.where(self._scale > 0, self._scale, 1)

    def to_network(self, stored: Tensor) -> Tensor:
        values = (
            stored.to(self._shift.device, torch.float32, copy=True)
            .sub_(self._shift)
            .div_(self._divisor)
        )
        return values.movedim(-1, -3) if self._is_image else values

    def to_stored(self, values: Tensor) -> Tensor:
        if not self._is_image:
            return values * self._scale + self._shift
        return (
            (values.movedim(-3, -1) * self._scale).add_(self._shift).round_().clamp_(0, 255).byte()
        )


@dataclass(frozen=True)
class Dataset:
    space: Space
    samples: Tensor
    labels: Tensor | None
    scaling: Scaling
    threads: int = 1

    @classmethod
    def open(cls, path: Path) -> Self:
        with safe_open(path, "pt") as file:
            space = PackedHeader.parse(file.metadata()[METADATA_KEY]).space
            tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
        labels = (
            tensors["labels"].clone().view(torch.int32)[:, 0].long()
            if "labels" in tensors
            else None
        )
        return cls(space, tensors["samples"], labels, Scaling(space, torch.device("cpu")))

    @classmethod
    def mapped(cls, data: Packed, blobs: Blobs) -> Self:
        """Without labels, and whether or not all of the file has arrived: the mapping shows rows as they do."""
        try:
            file = blobs.unfinished(data.blob).open("r+b") if data.blob not in blobs else None
        except FileNotFoundError:  # It has just been completed.
            file = None
        with file or blobs.path(data.blob).open("rb") as opened:
            dtype, shape = (
                np.uint8 if data.space.is_image else np.float32,
                (data.count, *data.space.shape),
            )
            samples = np.memmap(opened, dtype, "r+" if file else "c", data.start, shape)
        return cls(
            data.space, torch.from_numpy(samples), None, Scaling(data.space, torch.device("cpu"))
        )

    def __len__(self) -> int:
        return len(self.samples)

    def serving(self, device: torch.device, resident: bool = True) -> Self:
        """Deliver batches on `device`, and keep the samples there if they leave it most of its memory."""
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

    def through(self, function: Callable[[Tensor], T], rows: Tensor) -> Iterator[T]:
        """`function` of each batch of rows, in order. Threads take whole batches, so their number changes no bit."""
        parts = rows.split(self.space.batch_on(self.samples.device.type))
        with ThreadPoolExecutor(self.threads) as pool:
            yield from (pool.map if self.threads > 1 else map)(
                lambda part: function(self.batch(part)), parts
            )

    def some_rows(self, most: int) -> Tensor:
        """All rows, or a fixed random choice of `most` of them, in the file's order."""
        return (
            torch.randperm(len(self), generator=torch.Generator().manual_seed(0))[:most]
            .sort()
            .values
        )
