"""The part of the data that one cell trains on, and the order in which it reads it."""

import numpy as np
import torch
from torch import Tensor

_BLOCK_ROWS = 2**16


def derive_seed(*parts: int) -> int:
    """An independent seed for each tuple of numbers, so that a resumed run repeats its draws."""
    return int(
        np.random.SeedSequence(parts, spawn_key=(len(parts),)).generate_state(1, np.uint64)[0] >> 1
    )


class Share:
    """An endless stream of row numbers: one shuffle of the share after another."""

    def __init__(self, rows: Tensor, seed: int) -> None:
        self.rows = rows
        self._seed = seed
        self._kept = (-1, rows)

    @classmethod
    def part_of(cls, rows: Tensor, fraction: float, seed: int, device: torch.device) -> "Share":
        chosen = torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed))
        return cls(rows[chosen[: max(1, round(len(rows) * fraction))]].to(device), seed)

    def read(self, position: int, count: int) -> Tensor:
        size = max(1, _BLOCK_ROWS // len(self.rows)) * len(self.rows)
        first, offset = divmod(position, size)
        blocks = [
            self._block(block, size) for block in range(first, (position + count - 1) // size + 1)
        ]
        return torch.cat(blocks)[offset : offset + count]

    def _block(self, block: int, size: int) -> Tensor:
        """Several epochs, shuffled in one call and kept while they are being read."""
        if self._kept[0] != block:
            source = torch.Generator(self.rows.device).manual_seed(derive_seed(self._seed, block))
            keys = torch.rand(
                size // len(self.rows), len(self.rows), generator=source, device=self.rows.device
            )
            self._kept = (block, self.rows[keys.argsort(stable=True)].flatten())
        return self._kept[1]
