"""Numeric tables in CSV, with commas, semicolons or tabs, and with or without a header."""

import csv
import itertools
import re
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
            delimiter = max(",;\t|", key=lambda mark: (_width(head, mark) > 1, mark != ",", _width(head, mark)))
            reader = csv.reader(itertools.chain(head, file), delimiter=delimiter, skipinitialspace=True)
            rows = ((reader.line_num, row) for row in reader if "".join(row).strip() and not row[0].startswith("#"))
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


def _numbers(path: Path, rows: Iterator[Row], width: int, delimiter: str, remarks: Remarks) -> Iterator[Block]:
    head = list(itertools.islice(rows, _LOOK_AHEAD_LINES))
    # The header is the last line before the numbers start. Any above it are titles.
    first = next(
        (place for place, (_, row) in enumerate(head) if len(row) >= width and _is_data(row)), min(1, len(head))
    )
    while first > 1 and any(map(_is_number, head[first - 1][1])) and len(head[first - 2][1]) >= width:
        first -= 1  # A first row with a bad value must be refused, and not taken for the header.
    header = [name.strip() for name in head[first - 1][1]] if first and len(head[first - 1][1]) >= width else []
    if not header and head[first:] and [text.strip() for text in head[first][1]] in _default_headers(width):
        header, first = [text.strip() for text in head[first][1]], first + 1
    body = head[first:]
    # A nameless column is a row index, or what a spreadsheet leaves at the ends of lines.
    kept = [
        c for c in range(width) if (header[c] if header else any(row[c : c + 1] not in ([], [""]) for _, row in body))
    ]
    if header and not header[0]:
        remarks.warnings.append(f"{path}: leaving out the first column, which has no name")
    remarks.columns = tuple(header[column] for column in kept) if header else ()
    decimal_comma = _has_decimal_comma(path, body, delimiter)
    stream = itertools.chain(body, rows)
    while kept and (part := list(itertools.islice(stream, max(1, _BLOCK_VALUES // width)))):
        values = []
        for line, row in part:
            if len(row) <= kept[-1] or "".join(row[width:]).strip():
                raise InputError(f"{path}, line {line} has {len(row)} fields, and most lines have {width}")
            values.append(
                [_parse(path, line, header[c] if header else str(c + 1), row[c], decimal_comma) for c in kept]
            )
        yield vectors(np.array(values), str(path), part[0][0] - 1), None


def _is_data(row: list[str]) -> bool:
    filled = [text for text in row if text.strip()]
    return 2 * sum(map(_is_number, filled)) > len(filled)


def _default_headers(width: int) -> list[list[str]]:
    """What pandas writes for columns without names, with and without its index."""
    return [list(map(str, range(width))), ["", *map(str, range(width - 1))]] if width > 1 else []


def _has_decimal_comma(path: Path, body: list[Row], delimiter: str) -> bool:
    cells = [(line, text.strip()) for line, row in body for text in row]
    commas, points = ([cell for cell in cells if form.fullmatch(cell[1])] for form in (_DECIMAL_COMMA, _DECIMAL_POINT))
    if commas and not points and any(not _THOUSANDS.fullmatch(text) for _, text in commas):
        return True
    if commas or (delimiter == ";" and points and all(_THOUSANDS.fullmatch(text) for _, text in points)):
        line, text = (commas or points)[0]
        raise InputError(f"{path}, line {line}: {text} is ambiguous; write decimal points and no thousands separators")
    return False


def _parse(path: Path, line: int, column: str, text: str, decimal_comma: bool) -> float:
    try:
        if decimal_comma and "." in text:
            raise ValueError("a point among decimal commas")
        value = float((text.replace(",", ".") if decimal_comma else text).replace("−", "-"))
        if abs(value) < 1e30:
            return value
    except ValueError:
        pass
    what = f"{text.strip()!r:.40} is not a plain number" if text.strip() else "the value is missing"
    raise InputError(f"{path}, line {line}, column {column}: {what}; fix it, or remove that row or column")
