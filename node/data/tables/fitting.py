"""Fits a table's codec to a sample of its rows."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.lib.stride_tricks import sliding_window_view

from lipnode.node.config.table import (
    LABELLED_KINDS,
    MAX_CATEGORIES,
    MAX_WIDTH,
    NUMERIC_KINDS,
    PRIVATE_KINDS,
    Column,
    Curve,
    Order,
    Table,
)
from lipnode.node.data.tables import codec
from lipnode.node.data.tables.cells import read_values
from lipnode.node.data.tables.codec import Values
from lipnode.node.data.tables.kinds import Reading
from lipnode.node.data.tables.reading import Cells, Sheet
from lipnode.node.data.tables.spelling import MISSING_WORDS, is_among
from lipnode.node.errors import InputError

# A column with no more values than this has each of them as a level, if they recur.
_MOST_LEVELS = 20
# In any other column the spikes are levels: values with this share, or this many times as common as
# those around them.
_SPIKE_SHARE, _SPIKE_HEIGHT, _FEWEST_IN_A_SPIKE = 0.1, 3, 20
# A value that fewer rows share says something about those rows, and is kept out of a curve.
_COMMON_COUNT = 5
# The codec travels in every snapshot's manifest, so wide tables get coarser curves.
_MOST_KNOTS, _FEWEST_KNOTS, _KNOTS_IN_ALL = 128, 6, 4096
_MOST_ORDERED_COLUMNS = 64
_FEWEST_ORDERED_ROWS = 20
# A column follows another if their gap varies by less than this part of what the column does.
_CLOSE = 0.1


def fit(sheet: Sheet, readings: Sequence[Reading], sample: Cells, rows: int) -> Table:
    columns = [_described(sheet, each, sample.columns[each.place]) for each in readings]
    values = read_values(sheet, readings, [each.labels for each in columns], sample)
    for index, column in enumerate(columns):
        if column.is_ordered:
            columns[index] = _with_range(sheet, column, values[:, index])
    orders = _find_orders(columns, values)
    for upper, lower in _followers(columns, values, orders).items():
        columns[upper] = columns[upper].model_copy(update={"follows": lower})
    knots = max(_FEWEST_KNOTS, min(_MOST_KNOTS, _KNOTS_IN_ALL // len(columns)))
    columns = [
        _with_distribution(column, codec.modelled(column, values, index), knots)
        for index, column in enumerate(columns)
    ]
    if sum(column.states + 1 for column in columns) > MAX_WIDTH:
        raise InputError(
            f"{sheet.title} has over {MAX_WIDTH:,} categories in all; drop some columns with "
            "--set columns.NAME=drop"
        )
    return Table(columns=tuple(columns), orders=orders, rows=rows, delimiter=sheet.delimiter)


def _described(sheet: Sheet, reading: Reading, texts: Any) -> Column:
    """A column with what its text alone says, and a stand-in for its distribution."""
    column = Column(
        name=reading.name, kind=reading.kind, spelling=reading.spelling, levels=(None,), shares=(1,)
    )
    words = texts.filter(~is_among(texts, MISSING_WORDS))
    if reading.kind in LABELLED_KINDS:
        return column.model_copy(update={"labels": _labels(sheet, reading, words)})
    if (
        reading.kind in PRIVATE_KINDS
        and pc.all(pc.match_substring_regex(words, r"^\d{1,17}$")).as_py()
    ):
        digits = pc.max(pc.binary_length(words)).as_py()
        return column.model_copy(update={"first_serial": 10**digits})
    return column


def _labels(sheet: Sheet, reading: Reading, words: Any) -> tuple[str, ...]:
    """The commonest first. A word that occurs once may be a name or a remark, and is not kept."""
    counted = pc.value_counts(words)
    if len(counted) > MAX_CATEGORIES:
        raise InputError(
            f"{sheet.title}: the category {reading.name} has at least {len(counted):,} values, and "
            f"the limit is {MAX_CATEGORIES:,}; group them, or use --set columns.{reading.name}=drop"
        )
    least = 1 if reading.is_chosen or reading.kind == "boolean" else 2
    pairs = sorted((-each["counts"], each["values"]) for each in counted.to_pylist())
    labels = tuple(label for count, label in pairs if -count >= least)
    if rare := len(pairs) - len(labels):
        what = f"{rare} value{'s' * (rare > 1)} of {reading.name}"
        sheet.left_out[what] = "a category that occurs once could point to its row"
    return labels


def _with_range(sheet: Sheet, column: Column, values: Values) -> Column:
    """Adds the range and the precision."""
    distinct = np.unique(values[np.isfinite(values)])
    if not len(distinct):
        raise InputError(f"columns: {column.name} of {sheet.title} holds no {column.kind}")
    decimals, step = _precision(distinct, 0 if column.kind == "integer" else 20)
    low, high = distinct[[0, -1]].tolist()
    if column.kind == "integer":
        low, high = round(low), round(high)
    update = {"low": float(low), "high": float(high), "step": step, "decimals": decimals}
    return column.model_copy(update=update)


def _precision(distinct: Values, most_decimals: int) -> tuple[int | None, float]:
    """The fewest decimals that spell nearly all values, and the largest step that joins them."""
    for decimals in range(most_decimals + 1):
        units = (distinct * 10.0**decimals).round()
        if np.abs(units).max() > 2**53:
            break
        exact = np.isclose(units / 10.0**decimals, distinct, rtol=1e-15, atol=0)
        if exact.mean() > 0.99 and exact[0] and exact[-1]:
            steps = np.gcd.reduce((units[exact] - units[0]).astype(np.int64))
            return decimals, max(1, int(steps)) / 10**decimals
    return (None, 0.0) if most_decimals else (0, 1.0)


def _find_orders(columns: Sequence[Column], values: Values) -> tuple[Order, ...]:
    """The pairs of like columns in which one is never below the other, though their ranges meet."""
    ordered = [index for index, column in enumerate(columns) if column.is_ordered]
    orders = []
    for lower, upper in itertools.permutations(ordered[:_MOST_ORDERED_COLUMNS], 2):
        below, above = columns[lower], columns[upper]
        if _family(below) != _family(above) or below.high < above.low:
            continue
        gaps = values[:, upper] - values[:, lower]
        if (gaps < 0).any():
            continue
        gaps = gaps[np.isfinite(gaps)]
        # Two equal columns are each above the other, and one order of the two is enough.
        if len(gaps) >= _FEWEST_ORDERED_ROWS and (gaps.any() or lower < upper):
            # Half a step, with the rounding to whole steps, keeps the two apart.
            apart = max(min(below.step, above.step) / 2, float(gaps.min()) * 1e-3)
            orders.append(Order(lower=lower, upper=upper, gap=apart if gaps.all() else 0))
    below_counts = [sum(order.upper == index for order in orders) for index in range(len(columns))]
    return tuple(sorted(orders, key=lambda order: below_counts[order.upper]))


def _family(column: Column) -> str:
    if column.kind in NUMERIC_KINDS:
        return "numbers"
    return "times of day" if column.kind == "time" else f"dates {column.spelling.zone}"


def _followers(
    columns: Sequence[Column], values: Values, orders: Sequence[Order]
) -> dict[int, int]:
    """The column that each follower follows. A trip's minutes are lost among a year's times."""
    follows: dict[int, int] = {}
    for order in orders:
        lower, upper = values[:, order.lower], values[:, order.upper]
        present = np.isfinite(upper)
        is_free = order.lower not in follows and order.upper not in {*follows, *follows.values()}
        is_comparable = columns[order.lower].decimals == columns[order.upper].decimals
        if is_free and is_comparable and np.isfinite(lower[present]).all():
            spreads = [np.ptp(np.quantile(x[present], [0.1, 0.9])) for x in (upper - lower, upper)]
            if spreads[0] < _CLOSE * spreads[1]:
                follows[order.upper] = order.lower
    return follows


def _with_distribution(column: Column, values: Values, knots: int) -> Column:
    """Adds the levels and the curve."""
    missing = int(np.isnan(values).sum())
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    total = missing + counts.sum()
    has_few = len(distinct) <= min(_MOST_LEVELS, knots, max(2, counts.sum() // _COMMON_COUNT))
    if has_few or not column.is_ordered:
        is_level = np.ones(len(counts), bool)
    else:
        is_level = _spikes(counts, min(_MOST_LEVELS, knots))
    levels, shares = distinct[is_level].tolist(), (counts[is_level] / total).tolist()
    if missing:
        levels, shares = [*levels, None], [*shares, missing / total]
    curve = None if is_level.all() else _curve(distinct[~is_level], counts[~is_level], knots)
    return Column.model_validate(
        dict(column) | {"levels": levels, "shares": np.round(shares, 8).tolist(), "curve": curve}
    )


def _spikes(counts: Any, most: int) -> Any:
    """Which values stand out, as a zero among amounts or a 40 among weekly hours does."""
    around = np.median(sliding_window_view(np.pad(counts, 4, mode="reflect"), 9), 1)
    stands_out = (counts >= _SPIKE_SHARE * counts.sum()) | (counts >= _SPIKE_HEIGHT * around)
    is_spike = stands_out & (counts >= _FEWEST_IN_A_SPIKE)
    is_spike[np.argsort(-counts * is_spike, kind="stable")[most:]] = False
    return is_spike


def _curve(distinct: Values, counts: Any, most: int) -> Curve:
    """Knots at the ends, at the commonest values, at quantiles and at the widest gaps."""
    total = counts.sum()
    through = np.cumsum(counts) / total
    below = through - counts / total
    count = max(2, min(most, total // 3))
    # Denser towards the ends, where a skewed column's values are far apart.
    quantiles = (1 - np.cos(np.linspace(0, np.pi, count))) / 2
    at_quantiles = np.searchsorted(through, quantiles).clip(max=len(distinct) - 1)
    commonest = np.argsort(-counts, kind="stable")[:most]
    is_common = counts >= _COMMON_COUNT
    has_share = is_common & (counts * 10 * most >= total)
    widest = np.argsort(-np.diff(distinct), kind="stable")[: count // 8]
    picks = np.concatenate([at_quantiles, commonest[has_share[commonest]], widest, widest + 1])
    picks = np.unique([0, *picks, len(distinct) - 1])
    values, below, through = distinct[picks], below[picks], through[picks]
    # A rare value only marks the way, from a point between it and its nearer neighbour.
    is_rare = ~is_common[picks] & (picks > 0) & (picks < len(distinct) - 1)
    rare = picks[is_rare]
    down, up = distinct[rare] - distinct[rare - 1], distinct[rare + 1] - distinct[rare]
    values[is_rare] += np.where(down < up, -down, up) / 3
    below[is_rare] = through[is_rare] = (below[is_rare] + through[is_rare]) / 2
    return Curve(
        values=values.tolist(),
        below=below.round(7).clip(0, 1).tolist(),
        through=through.round(7).clip(0, 1).tolist(),
    )
