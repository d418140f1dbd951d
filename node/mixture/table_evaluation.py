"""Measures made rows against a table's real ones. All take decoded values: rows × columns."""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import ks_2samp

from lipnode.node.config.table import PRIVATE_KINDS, Column, Table
from lipnode.node.data.tables.codec import Values

# Pairs grow with the square of the columns, and distances with the square of the rows.
_MOST_PAIRED_COLUMNS = 64
_MOST_CLASSIFIED_ROWS = 10_000
_MOST_NEAR_ROWS, _MOST_FOLDS, _MOST_DISTANCE_WORK = 5000, 5, 5 * 10**8
_BINS = 10


class ColumnFigures(NamedTuple):
    name: str
    kind: str
    # The Kolmogorov-Smirnov distance for numbers and times, and else the total variation distance.
    error: float
    real_missing: float
    made_missing: float


class PairFigures(NamedTuple):
    first: str
    second: str
    # Half the difference in correlation for two numbers, and else the total variation distance.
    error: float


class TableEvaluation(NamedTuple):
    """How like the real rows the made ones are. Errors run from 0 to 1."""

    rows: int
    samples: int
    column_error: float
    pair_error: float | None
    # Of a classifier that tells real rows from made ones. At 0.5 it cannot.
    detection_auc: float | None
    # The shares of made rows, and of held-out rows, that equal a training row.
    copies: float
    held_out_copies: float | None
    # The share of made rows that are nearer to the training rows than to as many held-out rows.
    nearer_to_training: float | None
    columns: list[ColumnFigures]
    # The worst first.
    pairs: list[PairFigures]


def compare(table: Table, real: Values, made: Values, held_out: Values | None) -> TableEvaluation:
    learned = [i for i, column in enumerate(table.columns) if column.kind not in PRIVATE_KINDS]
    columns = [
        _column_figures(column, real[:, index], made[:, index])
        for index, column in enumerate(table.columns)
    ]
    pairs = _pair_figures(table, learned[:_MOST_PAIRED_COLUMNS], real, made)
    return TableEvaluation(
        rows=len(real),
        samples=len(made),
        column_error=float(np.mean([columns[index].error for index in learned] or [0])),
        pair_error=float(np.mean([pair.error for pair in pairs])) if pairs else None,
        detection_auc=_detection_auc(real, made),
        copies=_copies(real, made),
        held_out_copies=None if held_out is None else _copies(real, held_out),
        nearer_to_training=None if held_out is None else _nearer(table, real, held_out, made),
        columns=columns,
        pairs=sorted(pairs, key=lambda pair: -pair.error),
    )


def _column_figures(column: Column, real: Values, made: Values) -> ColumnFigures:
    present = [values[np.isfinite(values)] for values in (real, made)]
    if column.is_ordered and all(map(len, present)):
        error = float(ks_2samp(present[0], present[1], method="asymp").statistic)
    else:
        error = _variation(_codes(column, real), _codes(column, made))
    missing = (float(np.isnan(values).mean()) for values in (real, made))
    return ColumnFigures(column.name, column.kind, error, *missing)


def _codes(column: Column, values: Values) -> NDArray[np.int64]:
    """0 for a missing value, and else the number of its category or of its bin."""
    if column.is_ordered:
        inner_edges = np.linspace(column.low, column.high, _BINS + 1)[1:-1]
        codes = np.digitize(values, inner_edges).astype(np.float64)
    else:
        codes = values.clip(max=len(column.labels))
    return np.where(np.isnan(values), 0, codes + 1).astype(np.int64)


def _variation(real: NDArray[np.int64], made: NDArray[np.int64]) -> float:
    length = max(real.max(), made.max()) + 1
    shares = [np.bincount(codes, minlength=length) / len(codes) for codes in (real, made)]
    return float(np.abs(shares[0] - shares[1]).sum() / 2)


def _pair_figures(
    table: Table, indices: list[int], real: Values, made: Values
) -> list[PairFigures]:
    codes = [{i: _codes(table.columns[i], rows[:, i]) for i in indices} for rows in (real, made)]
    pairs = []
    for i, j in itertools.combinations(indices, 2):
        first, second = table.columns[i], table.columns[j]
        if first.is_ordered and second.is_ordered:
            error = abs(_correlation(real[:, [i, j]]) - _correlation(made[:, [i, j]])) / 2
        else:
            stride = max(_BINS, len(second.labels)) + 2
            error = _variation(*(each[i] * stride + each[j] for each in codes))
        pairs.append(PairFigures(first.name, second.name, error))
    return pairs


def _correlation(pairs: Values) -> float:
    """Pearson's, over the rows that have both values. It is 0 if either never varies."""
    pairs = pairs[np.isfinite(pairs).all(1)]
    if len(pairs) < 2 or not np.ptp(pairs, axis=0).all():
        return 0.0
    return float(np.asarray(np.corrcoef(pairs.T))[0, 1])


def _detection_auc(real: Values, made: Values) -> float | None:
    """Boosted trees learn from half of the rows, and are judged on the other half."""
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.metrics import roc_auc_score

    count = min(len(real), len(made), _MOST_CLASSIFIED_ROWS)
    if count < 50:
        return None
    rows = np.concatenate([_shuffled(real)[:count], made[:count]])[:, :1000]
    rows, is_made = _finite(rows), np.arange(2 * count) >= count
    trees = HistGradientBoostingClassifier(early_stopping=False, random_state=0)
    trees.fit(rows[::2], is_made[::2])
    return float(roc_auc_score(is_made[1::2], trees.decision_function(rows[1::2])))


def _shuffled(rows: Values) -> Values:
    return np.random.default_rng(0).permutation(rows)


def _finite(rows: Values) -> Values:
    """With missing values and unknown categories as numbers that are far from any other."""
    return np.nan_to_num(rows, nan=-1e31, posinf=1e31) + 0.0


def _copies(real: Values, others: Values) -> float:
    known = {row.tobytes() for row in _finite(real)}
    return float(np.mean([row.tobytes() in known for row in _finite(others)]))


def _nearer(table: Table, real: Values, held_out: Values, made: Values) -> float:
    """More rows are nearer by chance, so the training rows are cut into folds of the same size."""
    size = min(len(real), len(held_out), _MOST_NEAR_ROWS)
    folds = min(len(real) // size, _MOST_FOLDS)
    made = made[: max(200, _MOST_DISTANCE_WORK // ((folds + 1) * size * len(table.columns)))]
    to_held_out = _nearest(table, made, _shuffled(held_out)[:size])
    training = np.split(_shuffled(real)[: folds * size], folds)
    verdicts = [np.sign(to_held_out - _nearest(table, made, fold)).mean() for fold in training]
    return float((np.mean(verdicts) + 1) / 2)


def _nearest(table: Table, rows: Values, others: Values) -> Values:
    """Gower's distance to the nearest of the others: a column adds from 0 to 1."""
    # Categories lie a whole unit or more apart, and so differ by 1.
    spans = [(c.high - c.low if c.is_ordered else 0) or 1 for c in table.columns]
    lows = np.array([column.low for column in table.columns])
    points, targets = (_finite((x - lows) / spans).astype(np.float32) for x in (rows, others))
    found = []
    for part in np.array_split(points, -(-len(points) * len(targets) // 2**17)):
        distances = np.zeros((len(part), len(targets)), np.float32)
        for own, theirs in zip(part.T, np.ascontiguousarray(targets.T), strict=True):
            distances += np.minimum(np.abs(own[:, None] - theirs), 1)
        found.append(distances.min(1))
    return np.concatenate(found).astype(np.float64)
