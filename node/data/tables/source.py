"""A table as data to pack. It is read twice: for a sample that fits the codec, then to encode."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from lipnode.node.config.space import Space
from lipnode.node.config.table import TIME_KINDS, Table
from lipnode.node.data.source import Advance, Block, Remarks
from lipnode.node.data.tables import cells, codec, describing, fitting, kinds, spelling
from lipnode.node.data.tables.kinds import Reading
from lipnode.node.data.tables.opening import Form
from lipnode.node.data.tables.reading import Cells, Sheet, joined, open_sheet
from lipnode.node.errors import InputError

_SAMPLE_ROWS = 100_000
_SAMPLE_CELLS = 4_000_000
_PROGRESS_STEPS = 1000


class _Sample(NamedTuple):
    cells: Cells
    # The rows of the whole table.
    total: int


def blocks(data: Any, form: Form, advance: Advance, remarks: Remarks) -> Iterator[Block]:
    """The stored rows, in the form that is asked for."""
    sheet = open_sheet(data)
    sample = _sample(sheet, advance)
    table = form.table
    if table:
        readings = _readings_like(sheet, sample.cells, table)
        # The generator's prior depends on the rows that it trains on now.
        table = table.model_copy(update={"rows": sample.total})
        describing.name_unlearnable(table, _values(sheet, readings, table, sample.cells), remarks)
    else:
        readings = kinds.find_readings(
            sheet, sample.cells, form.columns, form.decimal_mark, form.is_plain
        )
    if form.is_plain:
        remarks.columns = tuple(each.name for each in readings) if sheet.header else ()
    else:
        table = table or fitting.fit(sheet, readings, sample.cells, sample.total)
        remarks.space = Space.of_table(table)
        describing.describe(table, readings, remarks)
    describing.name_left_out(sheet, remarks)
    # One stream of noise, row by row, so that the bytes do not depend on where blocks end.
    rng, done = np.random.default_rng(0), 0
    for block in [sample.cells] if len(sample.cells.lines) == sample.total else sheet.blocks():
        if table:
            yield codec.encode(table, _values(sheet, readings, table, block), rng), None
        else:
            yield _plain(sheet, readings, block), None
        done += len(block.lines)
        advance(_PROGRESS_STEPS * (sample.total + done) // (2 * sample.total), _PROGRESS_STEPS)


def values_like(data: Any, table: Table) -> codec.Values:
    """The values of a table's rows, or of a large sample of them, in the columns of a codec."""
    sheet = open_sheet(data)
    sample = _sample(sheet, lambda *_: None).cells
    return _values(sheet, _readings_like(sheet, sample, table), table, sample)


def _values(sheet: Sheet, readings: list[Reading], table: Table, block: Cells) -> codec.Values:
    return cells.read_values(sheet, readings, [column.labels for column in table.columns], block)


def _sample(sheet: Sheet, advance: Advance) -> _Sample:
    """A uniform sample in the file's order: the rows that drew the smallest random keys."""
    size = max(200, min(_SAMPLE_ROWS, _SAMPLE_CELLS // max(1, sheet.width)))
    rng = np.random.default_rng(0)
    parts: list[Cells] = []
    keys, limit, count = np.empty(0), 1.0, 0

    def smallest() -> np.ndarray:
        return np.sort(np.argsort(keys)[:size])

    for block in sheet.blocks():
        count += len(block.lines)
        drawn = rng.random(len(block.lines))
        parts.append(block.take(np.flatnonzero(drawn < limit)))
        keys = np.concatenate([keys, drawn[drawn < limit]])
        if len(keys) > 2 * size:
            kept = smallest()
            parts, keys = [joined(parts).take(kept)], keys[kept]
            limit = keys.max()
        advance(int(_PROGRESS_STEPS * sheet.progress / 2), _PROGRESS_STEPS)
    if not count:
        raise InputError(f"{sheet.title} holds no usable samples; training needs at least two")
    return _Sample(joined(parts).take(smallest()), count)


def _readings_like(sheet: Sheet, sample: Cells, table: Table) -> list[Reading]:
    """The codec's columns by name, in this file's spelling where that is not the codec's."""
    places = {name: place for place, name in enumerate(kinds.column_names(sheet))}
    readings = []
    for column in table.columns:
        if column.name not in places:
            raise InputError(f"{sheet.title} has no column {column.name}, which the mixture has")
        reading = Reading(places[column.name], column.name, column.kind, column.spelling)
        texts = sample.columns[reading.place]
        texts = texts.filter(~spelling.is_among(texts, spelling.MISSING_NUMBERS))
        if column.is_ordered and len(texts):
            if column.kind in TIME_KINDS:
                read, others = spelling.read_times, spelling.time_spellings(texts)
            else:
                read = spelling.read_numbers
                others = [spelling.number_spelling(texts, mark) for mark in (".", ",")]
            best = max([column.spelling, *others], key=lambda s: np.isfinite(read(texts, s)).sum())
            reading = reading._replace(spelling=best)
        # Cells that the codec counted as missing are so here too.
        readings.append(reading._replace(is_chosen=column.missing_share > 0))
    return readings


def _plain(sheet: Sheet, readings: list[Reading], block: Cells) -> codec.Stored:
    values = cells.read_values(sheet, readings, [()] * len(readings), block)
    if np.isnan(values).any():
        row, index = np.argwhere(np.isnan(values))[0]
        text = block.columns[readings[index].place][row].as_py()
        raise InputError(
            f"{sheet.place(block.lines[row])}, column {readings[index].name}: "
            f"{f'{text!r} is a missing value' if text else 'the value is missing'}, which only "
            "network.kind=tabular learns; use that, or remove the row or column"
        )
    return values.astype(np.float32, order="C")
