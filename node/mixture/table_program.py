"""`tables.codec.decode` as a module that can be traced, for a mixture that is exported."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from lipnode.node.config.table import Column, Table
from lipnode.node.data.tables import codec


class TableDecoder(nn.Module):
    """From stored rows to float64 values in the table's units."""

    gaps: Tensor

    def __init__(self, table: Table) -> None:
        super().__init__()
        self._table = table
        self._columns = [_ColumnDecoder(column) for column in table.columns]
        self._traced_columns = nn.ModuleList(self._columns)
        self.register_buffer("gaps", _doubles([order.gap for order in table.orders]))

    def forward(self, stored: Tensor) -> Tensor:
        columns, codes = self._columns, stored.double().unbind(1)
        values = [column(own) for column, own in zip(columns, codes, strict=True)]
        for index, column in enumerate(self._table.columns):
            if column.follows is not None:
                base = values[column.follows]
                base = torch.where(base.isnan(), columns[index].low, base)
                values[index] = columns[index].snapped(values[index] + base)
        orders = list(enumerate(self._table.orders))
        for number, order in orders:
            least = values[order.lower] + self.gaps[number]
            raised = columns[order.upper].snapped(least, torch.ceil)
            values[order.upper] = torch.where(
                values[order.upper] < least, raised, values[order.upper]
            )
        for number, order in reversed(orders):
            most = values[order.upper] - self.gaps[number]
            lowered = columns[order.lower].snapped(most, torch.floor)
            values[order.lower] = torch.where(
                values[order.lower] > most, lowered, values[order.lower]
            )
        return torch.stack(values, 1)


class _ColumnDecoder(nn.Module):
    """Its numbers are buffers, since an exporter may narrow a Python float to 32 bits."""

    levels: Tensor
    low: Tensor
    high: Tensor
    step: Tensor
    decimal_scale: Tensor
    # The curve as straight pieces: the rank and the value at each one's start, and its slope.
    ranks: Tensor
    knots: Tensor
    slopes: Tensor

    def __init__(self, column: Column) -> None:
        super().__init__()
        self._column = column
        numbers: dict[str, object] = {
            "levels": column.levels or [None],
            "low": column.low,
            "high": column.high,
            "step": column.step,
            "decimal_scale": 10.0 ** (column.decimals or 0),
        }
        if column.curve:
            ranks, knots = codec.quantile_knots(column.curve, column.step)
            rises, runs = np.diff(knots, append=knots[-1]), np.diff(ranks, append=np.inf)
            slopes = np.divide(rises, runs, out=np.zeros_like(rises), where=runs > 0)
            numbers |= {"ranks": ranks, "knots": knots, "slopes": slopes}
        for name, values in numbers.items():
            self.register_buffer(name, _doubles(values))

    def forward(self, codes: Tensor) -> Tensor:
        """The column's values or, if it follows another, their gaps above that one's."""
        level = self.levels[(-codes - 1).round().long().clamp(0, len(self.levels) - 1)]
        if self._column.curve is None:
            return level
        ranks = torch.maximum(codes, self.ranks[0])
        piece = (ranks[:, None] >= self.ranks).long().sum(1) - 1
        values = self.knots[piece] + (ranks - self.ranks[piece]) * self.slopes[piece]
        if self._column.follows is None:
            values = self.snapped(values)
        return torch.where(codes >= 0, values, level) if self._column.levels else values

    def snapped(self, values: Tensor, rounding: Callable[[Tensor], Tensor] = torch.round) -> Tensor:
        """The values on the column's steps and within its range. A missing one stays missing."""
        if self._column.step:
            steps = ((values - self.low) / self.step * 10_000).round() / 10_000
            values = self.low + rounding(steps) * self.step
        if self._column.decimals is not None:
            values = (values * self.decimal_scale).round() / self.decimal_scale
        values = torch.where(values < self.low, self.low, values)
        return torch.where(values > self.high, self.high, values)


def _doubles(values: object) -> Tensor:
    return torch.tensor(np.array(values, np.float64))
