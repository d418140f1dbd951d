"""The part of the data that one cell trains on, and the order in which it reads it."""

import numpy as np
import torch
from torch import Tensor

_BLOCK_ROWS = 2**16


def derive_seed(*parts: int) -> int:
    """An independent seed for each tuple of numbers, so that a resumed run repeats its draws."""
    sequence = np.random.SeedSequence(parts, spawn_key=(len(parts),))
    return int(sequence.generate_state(1, np.uint64)[0] >> 1)


class Share:
    """An endless stream of row numbers: one shuffle of the share after another."""

    def __init__(self, rows: Tensor, seed: int) -> None:
        self.rows = rows
        self._seed = seed
        self._kept_block = -1
        self._kept_rows = rows

    @classmethod
    def part_of(cls, rows: Tensor, fraction: float, seed: int, device: torch.device) -> "Share":
        """A share of a random `fraction` of the rows."""
        shuffled = torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed))
        count = max(1, round(len(rows) * fraction))
        return cls(rows[shuffled[:count]].to(device), seed)

    def read(self, position: int, count: int) -> Tensor:
        """The `count` row numbers that follow `position` in the stream."""
        size = max(1, _BLOCK_ROWS // len(self.rows)) * len(self.rows)
        first, offset = divmod(position, size)
        last = (position + count - 1) // size
        blocks = [self._block(block, size) for block in range(first, last + 1)]
        return torch.cat(blocks)[offset : offset + count]

    def _block(self, block: int, size: int) -> Tensor:
        """Several epochs, shuffled in one call and kept while they are being read."""
        if self._kept_block != block:
            device, epochs = self.rows.device, size // len(self.rows)
            rng = torch.Generator(device).manual_seed(derive_seed(self._seed, block))
            keys = torch.rand(epochs, len(self.rows), generator=rng, device=device)
            self._kept_rows = self.rows[keys.argsort(stable=True)].flatten()
            self._kept_block = block
        return self._kept_rows
