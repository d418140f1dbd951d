"""Converts between a table's values and its stored rows, which have one float32 for each column.

A column's level k is stored as −1 − k, and any other value as its rank on the curve, from 0 to 1.
Ranks are uniform whatever the column's skew or modes, and decoding can only give values that fit.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lipnode.node.config.table import Column, Curve, Table

Values = NDArray[np.float64]
Stored = NDArray[np.float32]


def encode(table: Table, values: Values, rng: np.random.Generator) -> Stored:
    """Equal values are spread at random over the ranks that they share.

    A value that the codec lacks, such as a category that occurred once, becomes one that it has.
    """
    stored = np.empty(values.shape, np.float32)
    noise = rng.random(values.shape)
    for index, column in enumerate(table.columns):
        own = modelled(column, values, index)
        codes = _typical(column, noise[:, index])
        if column.curve:
            known = np.isfinite(own)
            codes[known] = _ranks(column.curve, own[known], noise[known, index])
        if column.levels:
            levels = np.array(column.levels, np.float64)
            order = levels.argsort()
            found = order[np.searchsorted(levels[order], own).clip(max=len(levels) - 1)]
            is_level = (levels[found] == own) | (np.isnan(levels[found]) & np.isnan(own))
            codes[is_level] = -1 - found[is_level]
        stored[:, index] = codes
    return stored


def modelled(column: Column, values: Values, index: int) -> Values:
    """What a column's levels and curve describe: its values, or their gaps above another's."""
    if column.follows is None:
        return values[:, index]
    gaps = values[:, index] - values[:, column.follows]
    return gaps if column.decimals is None else gaps.round(column.decimals)


def decode(table: Table, stored: NDArray[Any]) -> Values:
    """Values that are in range, on their columns' steps, and in the table's orders."""
    values = np.empty(stored.shape, np.float64)
    following_last = sorted(enumerate(table.columns), key=lambda each: each[1].follows is not None)
    for index, column in following_last:
        codes = stored[:, index].astype(np.float64)
        levels = np.array(column.levels or [None], np.float64)
        own = levels[(-1 - codes).round().clip(0, len(levels) - 1).astype(np.intp)]
        on_curve = codes >= 0 if column.levels else np.ones(len(codes), bool)
        if column.curve:
            own[on_curve] = _quantiles(column.curve, codes[on_curve], column.step)
        if column.follows is not None:
            base = values[:, column.follows]
            own = _snapped(column, own + np.where(np.isnan(base), column.low, base))
        elif column.curve:
            own[on_curve] = _snapped(column, own[on_curve])
        values[:, index] = own
    _keep_orders(table, values)
    return values


def typical_rows(table: Table, count: int) -> Stored:
    """Stored rows in which each column alone is distributed as in the data."""
    rng = np.random.default_rng(0)
    evenly = (np.arange(count) + 0.5) / count
    columns = [_typical(column, rng.permutation(evenly)) for column in table.columns]
    return np.stack(columns, 1).astype(np.float32)


def _typical(column: Column, uniform: Values) -> Values:
    """Codes that are distributed as the column is."""
    ends = np.cumsum(column.shares)
    state = np.searchsorted(ends, uniform).clip(max=column.states - 1)
    taken = sum(column.shares)
    ranks = (uniform - taken) / max(1 - taken, 1e-9)
    return np.where(state < len(column.levels), -1.0 - state, ranks.clip(0, 1))


def _ranks(curve: Curve, values: Values, noise: Values) -> Values:
    knots, below, through = map(np.array, (curve.values, curve.below, curve.through))
    values = values.clip(knots[0], knots[-1])
    left = np.searchsorted(knots, values, "right") - 1
    right = (left + 1).clip(max=len(knots) - 1)
    at_knot = values == knots[left]
    way = (values - knots[left]) / np.where(at_knot, 1, knots[right] - knots[left])
    within = below[left] + noise * (through[left] - below[left])
    between = through[left] + way * (below[right] - through[left])
    return np.asarray(np.where(at_knot, within, between))


def _quantiles(curve: Curve, ranks: Values, step: float) -> Values:
    """The inverse of `_ranks`."""
    shares, knots = quantile_knots(curve, step)
    return np.interp(ranks, shares, knots)


def quantile_knots(curve: Curve, step: float) -> tuple[Values, Values]:
    """Ranks and their values. Each knot covers the half steps around it, which round to it."""
    knots = np.array(curve.values)
    has_share = np.array(curve.through) > np.array(curve.below)
    reach = np.where(has_share, 0.499 * step, 0)
    shares = np.stack([curve.below, curve.through], 1).ravel()
    return shares, np.stack([knots - reach, knots + reach], 1).ravel()


def _snapped(column: Column, values: Values, rounding: Any = np.round) -> Values:
    if column.step:
        # The first rounding keeps a value that is on a step from being taken for one beside it.
        values = column.low + rounding(((values - column.low) / column.step).round(4)) * column.step
    if column.decimals is not None:
        values = values.round(column.decimals)
    return values.clip(column.low, column.high)


def _keep_orders(table: Table, values: Values) -> None:
    """Raises each upper value that is too low. Where its range forbids that, the lower falls."""
    for order in table.orders:
        least = values[:, order.lower] + order.gap
        wrong = values[:, order.upper] < least
        values[wrong, order.upper] = _snapped(table.columns[order.upper], least[wrong], np.ceil)
    for order in reversed(table.orders):
        most = values[:, order.upper] - order.gap
        wrong = values[:, order.lower] > most
        values[wrong, order.lower] = _snapped(table.columns[order.lower], most[wrong], np.floor)
