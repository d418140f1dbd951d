"""Numeric tables in CSV, with commas, semicolons or tabs, and with or without a header."""

import csv
import itertools
import re
import statistics
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lipnode.node.data.arrays import vectors
from lipnode.node.data.source import Block, Remarks
from lipnode.node.errors import InputError

_BLOCK_VALUES = 2**18
_LOOK_AHEAD_LINES = 200
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_DECIMAL_POINT = re.compile(r"[-+]?\d*\.\d+([eE][-+]?\d+)?")

Row = tuple[int, list[str]]


def blocks(path: Path, remarks: Remarks) -> Iterator[Block]:
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            head = list(itertools.islice(file, _LOOK_AHEAD_LINES))
            delimiter = max(
                ",;\t|", key=lambda mark: (_width(head, mark) > 1, mark != ",", _width(head, mark))
            )
            reader = csv.reader(
                itertools.chain(head, file), delimiter=delimiter, skipinitialspace=True
            )
            rows = ((reader.line_num, row) for row in reader if "".join(row).strip())
            yield from _numbers(path, rows, _width(head, delimiter), delimiter, remarks)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from error
    except csv.Error as error:
        raise InputError(f"{path} is not CSV: {error}") from error


def _width(lines: list[str], delimiter: str) -> int:
    """How many fields most lines have."""
    counts = [len(row) for row in csv.reader(lines, delimiter=delimiter) if "".join(row).strip()]
    return max(set(counts), key=lambda count: (counts.count(count), count), default=0)


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"[-+−]?[\d.,]*\d[.,]?([eE][-+]?\d+)?", text.strip()))


def _numbers(
    path: Path, rows: Iterator[Row], width: int, delimiter: str, remarks: Remarks
) -> Iterator[Block]:
    header, body = _split_off_header(list(itertools.islice(rows, _LOOK_AHEAD_LINES)), width)
    kept = []
    for column in range(width):
        has_digits = any(re.search(r"\d", "".join(row[column : column + 1])) for _, row in body)
        if has_digits and (not header or header[column]):
            kept.append(column)
        elif has_digits or (header and header[column]):
            why = "it has no name, like a row index" if has_digits else "it holds no numbers"
            remarks.warnings.append(
                f"{path}: leaving out the column {header[column] or column + 1}: {why}"
            )
    remarks.columns = tuple(header[column] for column in kept) if header else ()
    decimal_comma = _has_decimal_comma(path, body, delimiter)
    stream = itertools.chain(body, rows)
    while kept and (part := list(itertools.islice(stream, max(1, _BLOCK_VALUES // width)))):
        values = []
        for line, row in part:
            if len(row) <= kept[-1] or "".join(row[width:]).strip():
                raise InputError(
                    f"{path}, line {line} has {len(row)} fields, and most lines have {width}"
                )
            values.append(
                [
                    _parse(path, line, header[c] if header else c + 1, row[c], decimal_comma)
                    for c in kept
                ]
            )
        yield vectors(np.array(values), str(path), part[0][0] - 1), None


def _split_off_header(head: list[Row], width: int) -> tuple[list[str], list[Row]]:
    """Above the numbers there may be titles, the names, and a row of units. The names are the first fullest row."""
    rows = [[text.strip() for text in row] for _, row in head]
    if rows and rows[0] in _default_headers(width):
        return rows[0], head[1:]
    counts = [sum(map(_is_number, row)) for row in rows]
    usual = max(1, statistics.median_high(counts or [0]))
    first = next((place for place, count in enumerate(counts) if count >= usual), min(1, len(rows)))
    above = [place for place in range(first) if len(rows[place]) >= width]
    if not above:
        return [], head[first:]
    names = max(above, key=lambda place: sum(map(bool, rows[place])))
    # A first row with a bad value must be refused, and not passed over as units.
    first = next((place for place in range(names + 1, first) if counts[place] or width == 1), first)
    return [rows[names][0].removeprefix("# "), *rows[names][1:]], head[first:]


def _default_headers(width: int) -> list[list[str]]:
    """What pandas writes for columns without names, with and without its index."""
    return [list(map(str, range(width))), ["", *map(str, range(width - 1))]] if width > 1 else []


def _has_decimal_comma(path: Path, body: list[Row], delimiter: str) -> bool:
    cells = [(line, text.strip()) for line, row in body for text in row]
    commas, points = (
        [cell for cell in cells if form.fullmatch(cell[1])]
        for form in (_DECIMAL_COMMA, _DECIMAL_POINT)
    )
    if commas and not points and any(not _THOUSANDS.fullmatch(text) for _, text in commas):
        return True
    if commas or (
        delimiter == ";" and points and all(_THOUSANDS.fullmatch(text) for _, text in points)
    ):
        line, text = (commas or points)[0]
        raise InputError(
            f"{path}, line {line}: {text} is ambiguous; write decimal points and no thousands separators"
        )
    return False


def _parse(path: Path, line: int, column: str | int, text: str, decimal_comma: bool) -> float:
    try:
        if decimal_comma and "." in text:
            raise ValueError("a point among decimal commas")
        value = float((text.replace(",", ".") if decimal_comma else text).replace("−", "-"))
        if abs(value) < 1e30:
            return value
    except ValueError:
        pass
    what = f"{text.strip()!r:.40} is not a plain number" if text.strip() else "the value is missing"
    raise InputError(
        f"{path}, line {line}, column {column}: {what}; fix it, or remove that row or column"
    )
