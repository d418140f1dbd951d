"""Finds the table on a page: its header among titles and units, and totals and notes below it."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from lipnode.node.data.tables.spelling import MISSING_NUMBERS

# A number, date or time in any spelling.
_FIGURE = re.compile(r"[-+−(]?[$€£¥]? ?[-.,]?\d[\d.,:/' \xa0\u202fT+-]*([eE][-+]?\d+)? ?[%$€£Z)]?")
_SUMMARY = re.compile(
    r"((grand|overall) )?(totals?|sum|mean|average|median|summe|gesamt)( \(.*\))?:?", re.IGNORECASE
)
_YEARS = range(1800, 2200)

Row = Sequence[str]


class Header(NamedTuple):
    # Both are indices into the rows. A table without names has None.
    names: int | None
    first_data: int


def is_figure(text: str) -> bool:
    return bool(_FIGURE.fullmatch(text))


def find_header(rows: Sequence[Row], width: int) -> Header:
    """The names are the first fullest row above the data. Other rows there are titles or units."""
    figures = _figure_columns(rows[len(rows) // 2 :], width)
    first = next(
        (place for place, row in enumerate(rows) if _is_data(row, figures, width)), len(rows)
    )
    used = sum(any(_cell(row, column) for row in rows[first:]) for column in range(width)) or width
    above = [place for place in range(first) if _could_be_names(rows[place], used)]
    if not above:
        if first < len(rows) and _has_numbers_as_names(rows[first], rows[first + 1 :]):
            return Header(first, first + 1)
        # Rows without any figure are data too, if they are as wide as data is.
        return Header(None, first if first < len(rows) else 0)
    names = max(above, key=lambda place: min(used, _filled(rows[place])))
    if not _is_units(rows[names], figures) and _recurs(rows[names], rows[names + 1 :]):
        return Header(None, names)
    after = names + 1
    while after < first and width > 1 and _is_units(rows[after], figures):
        after += 1
    return Header(names, after)


def count_footer(rows: Sequence[Row]) -> int:
    """How many of a table's last rows are totals or notes. `rows` are its last few dozen."""
    figures = _figure_columns(rows, len(rows[0])) if rows else []
    count = 0
    while count < len(rows) - 2:
        *earlier, last = rows[: len(rows) - count]
        if not (_is_summary(last, earlier) or _is_note(last, earlier, figures)):
            break
        count += 1
    return count


def _cell(row: Row, column: int) -> str:
    return row[column] if column < len(row) else ""


def _filled(row: Row) -> int:
    return sum(map(bool, row))


def _present(row: Row, columns: Sequence[int]) -> list[str]:
    cells = (_cell(row, column) for column in columns)
    return [text for text in cells if text.lower() not in MISSING_NUMBERS]


def _figure_columns(rows: Sequence[Row], width: int) -> list[int]:
    """The columns that mostly hold numbers or times."""
    found = []
    for column in range(width):
        cells = [text for row in rows for text in _present(row, [column])]
        if 2 * sum(map(is_figure, cells)) > len(cells):
            found.append(column)
    return found


def _is_data(row: Row, figures: Sequence[int], width: int) -> bool:
    cells = _present(row, figures)
    is_wide = len(row) > figures[-1] and 2 * _filled(row) > min(width, 5) if figures else False
    return is_wide and bool(cells) and all(map(is_figure, cells))


def _could_be_names(row: Row, used: int) -> bool:
    lacks_only_an_index = not row[0] and _filled(row) == used - 1
    return lacks_only_an_index or 2 * _filled(row) > used


def _is_units(row: Row, figures: Sequence[int]) -> bool:
    cells = _present(row, figures)
    return bool(cells) and not any(map(is_figure, cells))


def _recurs(row: Row, below: Sequence[Row]) -> bool:
    """Whether half of a row's cells come again in their columns, as values do and names do not."""
    others = [other for other in below if other != row]
    again = [any(_cell(other, n) == text for other in others) for n, text in enumerate(row) if text]
    return 2 * sum(again) >= len(again)


def _has_numbers_as_names(row: Row, below: Sequence[Row]) -> bool:
    """Years, wavelengths, or the 0, 1, 2 that pandas writes for columns without names."""
    counted = [str(number) for number in range(len(row))]
    if len(row) > 1 and list(row) in (counted, ["", *counted[:-1]]):
        return True
    return _is_scale(row) and not any(map(_is_scale, below))


def _is_scale(row: Row) -> bool:
    numbers = [int(text) for text in row if text.isdecimal() and len(text) < 10]
    steps = {after - before for before, after in pairwise(numbers)}
    if len(numbers) < len(row) - 2 or not steps or min(steps) <= 0:
        return False
    return all(number in _YEARS for number in numbers) or (len(numbers) > 3 and len(steps) == 1)


def _is_summary(row: Row, earlier: Sequence[Row]) -> bool:
    column = next((place for place, text in enumerate(row) if text), 0)
    is_category = any(other[column] == row[column] for other in earlier)
    return bool(_SUMMARY.fullmatch(row[column])) and not is_category


def _is_note(row: Row, earlier: Sequence[Row], figures: Sequence[int]) -> bool:
    if len(row) == 1 or any(row[1:]) or not _present(row, [0]) or is_figure(row[0]):
        return False
    return 0 in figures or (" " in row[0] and all(other[0] != row[0] for other in earlier))
