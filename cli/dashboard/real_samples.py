"""The training data that made samples are shown beside. It is read in parts, wherever it is."""

import functools
import json
import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from lipnode.cli.dashboard.feed import TrainingData
from lipnode.node.data.packed_file import METADATA_KEY, PackedHeader

# Neighbours are sought among so many bytes and pictures at most, shrunk to so many pixels a side.
_SEARCHED_BYTES = 2**29
_SEARCHED_PICTURES = 50_000
_THUMBNAIL_SIDE = 16
_PORTION_BYTES = 2**22
_PORTION_ROWS = 2**12
_MOST_LABELS = _PORTION_BYTES // 4

Rows = NDArray[np.integer[Any]]


class RealSamples:
    def __init__(self, data: TrainingData) -> None:
        self._data = data
        header_bytes = int.from_bytes(self._read(0, 8), "little")
        header = json.loads(self._read(8, header_bytes))
        self.space = PackedHeader.parse(header["__metadata__"][METADATA_KEY]).space
        self.count: int = header["samples"]["shape"][0]
        self._start = 8 + header_bytes
        self._width = self.space.size * np.dtype(self.space.stored_type).itemsize
        most = min(_SEARCHED_PICTURES, max(1, _SEARCHED_BYTES // self._width))
        self.searched = np.sort(_choice(np.arange(self.count), most))

    def of_cell(self, cell: int | None) -> Rows:
        """The rows of a cell's niche, or all of them."""
        niche = None if cell is None else self._data.niche(cell)
        return np.frombuffer(niche, "<u4") if niche else np.arange(self.count)

    def of_class(self, label: int) -> Rows:
        end = self._start + self.count * self._width
        labels = np.frombuffer(self._read(end, 4 * min(self.count, _MOST_LABELS)), "<i4")
        return np.flatnonzero(labels == label)

    def some(self, rows: Rows, count: int) -> NDArray[Any]:
        """Always the same few of these rows."""
        return self.at(_choice(rows, count))

    def nearest(self, made: NDArray[Any], count: int) -> NDArray[Any]:
        """For each made picture in turn, the `count` real ones that are nearest in pixels."""
        distances = torch.cdist(_thumbnails(made), self._thumbnails)
        places = distances.topk(count, largest=False).indices
        return self.at(self.searched[places.flatten().numpy()])

    def at(self, rows: Rows) -> NDArray[Any]:
        parts = [
            self._data.gather(portion.astype("<u4").tobytes(), self._start, self._width)
            for portion in self._portions(rows)
        ]
        values = np.frombuffer(bytearray().join(parts), self.space.stored_type)
        return values.reshape(len(rows), *self.space.shape)

    @functools.cached_property
    def _thumbnails(self) -> Tensor:
        return torch.cat([_thumbnails(self.at(rows)) for rows in self._portions(self.searched)])

    def _portions(self, rows: Rows) -> list[Rows]:
        size = min(_PORTION_ROWS, math.ceil(_PORTION_BYTES / self._width))
        return [rows[start : start + size] for start in range(0, len(rows), size)]

    def _read(self, offset: int, length: int) -> bytes:
        """Any stretch of the file is row 0 of a dataset that starts there."""
        return self._data.gather(bytes(4), offset, length)


def _choice(rows: Rows, most: int) -> Rows:
    return np.random.default_rng(0).choice(rows, min(most, len(rows)), replace=False)


def _thumbnails(pictures: NDArray[Any]) -> Tensor:
    """N×H×W×C pictures as N flat rows."""
    size = (min(pictures.shape[1], _THUMBNAIL_SIDE), min(pictures.shape[2], _THUMBNAIL_SIDE))
    return adaptive_avg_pool2d(torch.from_numpy(pictures).movedim(-1, 1).float(), size).flatten(1)
