"""The torus. Cells are numbered row by row, and being neighbours is always mutual."""

from typing import Literal, NamedTuple

MAX_CELLS = 4096

Neighbourhood = Literal["von-neumann", "moore", "ring"]


class Grid(NamedTuple):
    rows: int
    columns: int

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}"

    @property
    def size(self) -> int:
        return self.rows * self.columns

    def snake(self) -> list[int]:
        """Every cell, in an order in which each is adjacent to the next."""
        return [
            row * self.columns + (self.columns - 1 - step if row % 2 else step)
            for row in range(self.rows)
            for step in range(self.columns)
        ]

    def neighbours(
        self, cell: int, shape: Neighbourhood = "von-neumann", radius: int = 1
    ) -> tuple[int, ...]:
        """The other cells of a neighbourhood, each once even where a small torus wraps around."""
        reach = range(-radius, radius + 1)
        if shape == "ring":
            found = {(cell + step) % self.size for step in reach}
        else:
            row, column = divmod(cell, self.columns)
            found = {
                (row + down) % self.rows * self.columns + (column + right) % self.columns
                for down in reach
                for right in reach
                if shape == "moore" or abs(down) + abs(right) <= radius
            }
        return tuple(sorted(found - {cell}))
