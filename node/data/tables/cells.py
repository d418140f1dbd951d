"""Converts between a table's text and its values, and from values to a data frame."""

from collections.abc import Sequence
from datetime import timedelta, timezone
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lipnode.node.config.table import (
    LABELLED_KINDS,
    NUMERIC_KINDS,
    PRIVATE_KINDS,
    TRUE_WORDS,
    Column,
    Table,
)
from lipnode.node.data.tables import spelling as spell
from lipnode.node.data.tables.codec import Values
from lipnode.node.data.tables.kinds import Reading, missing_markers
from lipnode.node.data.tables.reading import Cells, Sheet
from lipnode.node.errors import InputError

# The value of a word that is not among its column's labels.
UNKNOWN = np.inf


def read_values(
    sheet: Sheet, readings: Sequence[Reading], labels: Sequence[Sequence[str]], cells: Cells
) -> Values:
    """Rows × columns. A cell that does not fit its column's kind is refused by line."""
    values = np.empty((len(cells.lines), len(readings)), order="F")
    for index, reading in enumerate(readings):
        # Most columns repeat themselves, so each different text is read only once.
        coded = cells.columns[reading.place].dictionary_encode()
        distinct, rows = coded.dictionary, np.asarray(coded.indices)
        found = _read(reading, labels[index], distinct)
        is_missing = spell.is_among(distinct, missing_markers(reading.kind))
        is_wrong = np.isnan(found) & ~is_missing
        if is_wrong.any() and not reading.is_chosen:
            row = int(is_wrong[rows].argmax())
            raise InputError(
                f"{sheet.place(cells.lines[row])}, column {reading.name}: "
                f"{distinct[rows[row]].as_py()!r:.40} is not a {_noun(reading)} like the others; "
                f"fix it, or count such cells as missing with --set columns.{reading.name}="
                f"{reading.kind}"
            )
        values[:, index] = np.where(is_missing, np.nan, found)[rows]
    return values


def _noun(reading: Reading) -> str:
    return "number" if reading.kind in NUMERIC_KINDS else reading.kind


def _read(reading: Reading, labels: Sequence[str], texts: Any) -> Values:
    if reading.kind in PRIVATE_KINDS:
        return np.zeros(len(texts))
    if reading.kind in LABELLED_KINDS:
        indices = pc.index_in(texts, pa.array(labels, pa.string()))
        return np.asarray(indices.cast(pa.float64()).fill_null(UNKNOWN))
    if reading.kind in NUMERIC_KINDS:
        return spell.read_numbers(texts, reading.spelling)
    return spell.read_times(texts, reading.spelling)


def written(column: Column, values: Values, first_row: int = 0) -> list[str]:
    """A column's values as its file spelled them."""
    present = ~np.isnan(values)
    if column.kind in PRIVATE_KINDS:
        found = [str(serial) for serial in _serials(column, first_row + np.flatnonzero(present))]
    elif column.kind in LABELLED_KINDS:
        found = [column.labels[index] for index in values[present].astype(int).tolist()]
    elif column.kind in NUMERIC_KINDS:
        found = spell.write_numbers(values[present], column)
    else:
        found = spell.write_times(values[present], column)
    texts = np.full(len(values), column.spelling.missing, object)
    texts[present] = found
    return list(texts)


def _serials(column: Column, rows: Any) -> list[int] | list[str]:
    if column.first_serial is None:
        return [f"synthetic-{row + 1}" for row in rows.tolist()]
    return [column.first_serial + int(row) for row in rows]


def typed(table: Table, values: Values, first_row: int = 0) -> Any:
    """The rows as an Arrow table, in which each column has the type of its kind."""
    arrays = [_typed(each, values[:, index], first_row) for index, each in enumerate(table.columns)]
    return pa.table(arrays, names=table.names)


def _typed(column: Column, values: Values, first_row: int) -> Any:
    missing = np.isnan(values)
    filled = np.where(missing, 0, values)
    if column.kind in PRIVATE_KINDS:
        kind = pa.string() if column.first_serial is None else pa.int64()
        return pa.array(_serials(column, first_row + np.arange(len(values))), kind, mask=missing)
    if column.kind in LABELLED_KINDS:
        truths = [label.lower() in (*TRUE_WORDS, "1") for label in column.labels]
        labels = pa.array(truths if column.kind == "boolean" else column.labels)
        return labels.take(pa.array(filled.astype(np.int64), mask=missing))
    if column.kind == "integer" and max(-column.low, column.high) < 2**63:
        return pa.array(filled.astype(np.int64), mask=missing)
    if column.kind in NUMERIC_KINDS:
        return pa.array(filled, mask=missing)
    offset = spell.zone_seconds(column.spelling.zone)
    times = pa.array(spell.as_datetimes(filled - offset), mask=missing)
    if column.spelling.zone:
        return times.cast(pa.timestamp("us", timezone(timedelta(seconds=offset))))
    return times.cast({"date": pa.date32(), "time": pa.time64("us")}.get(column.kind, times.type))
