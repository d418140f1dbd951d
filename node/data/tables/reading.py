"""Reads CSV, Parquet, workbooks and data frames alike: as named columns of text, a block at a time.

One reading of the text then gives a column the same kind whatever the table was saved as.
"""

import contextlib
import csv
import datetime
import io
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lipnode.node.data.tables import layout
from lipnode.node.data.tables.opening import PARQUET_SUFFIXES, WORKBOOK_SUFFIXES
from lipnode.node.errors import InputError

MAX_COLUMNS = 2**14
MAX_WORKBOOK_BYTES = 2**27
_MAX_LINE_CHARACTERS = 2**20
_BLOCK_BYTES = 2**20
_BLOCK_CELLS = 2**18
# Each column of a block costs some calls, so a wide table's blocks are up to this much larger.
_MOST_WIDENING = 16
_HEAD_LINES = 200
_TAIL_ROWS = 50
_DELIMITERS = ",;\t|"

Record = tuple[int, list[str]]


class Cells(NamedTuple):
    """Some rows: their line numbers, and their text by column."""

    lines: NDArray[np.int64]
    columns: Sequence[Any]

    def take(self, rows: NDArray[Any]) -> "Cells":
        return Cells(self.lines[rows], [column.take(rows) for column in self.columns])

    def part(self, start: int, stop: int | None = None) -> "Cells":
        return Cells(self.lines[start:stop], [column[start:stop] for column in self.columns])

    def rows(self) -> list[tuple[str, ...]]:
        return list(zip(*(column.to_pylist() for column in self.columns), strict=True))


def joined(parts: Sequence[Cells]) -> Cells:
    by_column = zip(*(part.columns for part in parts), strict=True)
    return Cells(
        np.concatenate([part.lines for part in parts]), list(map(pa.concat_arrays, by_column))
    )


@dataclass
class Sheet:
    title: str
    # As the file has them, or empty if it has none.
    header: list[str]
    width: int
    _read: Callable[["Sheet"], Iterable[Cells]]
    delimiter: str = ","
    # Whether people laid it out, so that it may have blank rows, totals and notes.
    is_page: bool = True
    # The part that has been read, from 0 to 1.
    progress: float = 0
    # What is not part of the table, and why.
    left_out: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.width > MAX_COLUMNS:
            raise InputError(f"{self.title} has {self.width} columns; the limit is {MAX_COLUMNS}")

    def blocks(self) -> Iterator[Cells]:
        """The table's rows. Each call reads them anew."""
        with _explained(self.title):
            blocks = self._read(self)
            if self.is_page:
                blocks = self._without_footer(map(self._without_filler, blocks))
            yield from (block for block in blocks if len(block.lines))

    @property
    def widening(self) -> int:
        return min(_MOST_WIDENING, 1 + self.width // 32)

    def place(self, line: int) -> str:
        return f"{self.title}, {'line' if self.is_page else 'row'} {line}"

    def _without_filler(self, block: Cells) -> Cells:
        """Drops blank rows, and the header where it comes again, as in files that were joined."""
        for filler in filter(None, ([""] * self.width, self.header)):
            matches = np.ones(len(block.lines), bool)
            for column, text in zip(block.columns, filler, strict=True):
                matches &= np.asarray(pc.equal(column, text))
                if not matches.any():
                    break
            # A header of numbers may be a row's values as well.
            if matches.any() and not any(map(layout.is_figure, filler)):
                block = block.take(np.flatnonzero(~matches))
        return block

    def _without_footer(self, blocks: Iterable[Cells]) -> Iterator[Cells]:
        tail = None
        for block in blocks:
            block = joined([tail, block]) if tail else block
            yield block.part(0, -_TAIL_ROWS)
            tail = block.part(-_TAIL_ROWS)
        if tail:
            kept = len(tail.lines) - layout.count_footer(tail.rows())
            for line in tail.lines[kept:]:
                self.left_out[f"line {line}"] = "a total or a note below the table"
            yield tail.part(0, kept)


def open_sheet(data: Any) -> Sheet:
    """`data` is a file's path, or a data frame of pandas, Polars or Arrow."""
    title = str(data) if isinstance(data, Path) else "the data frame"
    with _explained(title):
        if not isinstance(data, Path):
            return _open_frame(data, title)
        if data.suffix.lower() in PARQUET_SUFFIXES:
            return _open_parquet(data)
        if data.suffix.lower() in WORKBOOK_SUFFIXES:
            return _open_workbook(data)
        return _open_text(data)


@contextlib.contextmanager
def _explained(title: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Each format and each compression has errors of its own.
        if isinstance(error, UnicodeDecodeError) or "invalid UTF8" in str(error):
            raise InputError(f"{title} is not UTF-8 text; save it as CSV UTF-8") from error
        raise InputError(f"cannot read {title} as a table: {error}") from error


def _page(
    title: str, head: list[Record], width: int, read: Callable[[Sheet, int], Iterable[Cells]]
) -> Sheet:
    """A sheet whose header is found in its first records. `read` starts at a given line."""
    head = [(line, row) for line, row in head if any(row)]
    if not head:
        raise InputError(f"{title} holds no usable samples; training needs at least two")
    rows = [row for _, row in head]
    found = layout.find_header(rows, width)
    header = [] if found.names is None else list(rows[found.names])
    if header:
        header[0] = header[0].removeprefix("# ")
        # R leaves out the field above its row names.
        if len(header) == width - 1 and any(any(row[width - 1 :]) for row in rows):
            header.insert(0, "")
        header = (header + [""] * width)[:width]
    if found.first_data == len(head):
        raise InputError(f"{title} holds no usable samples; training needs at least two")
    start = head[found.first_data][0]
    sheet = Sheet(title, header, width, lambda sheet: read(sheet, start))
    for place, (line, _) in enumerate(head[: found.first_data]):
        if place != found.names:
            is_below_names = found.names is not None and place > found.names
            sheet.left_out[f"line {line}"] = "a row of units" if is_below_names else "a title"
    return sheet


def _cells(records: Sequence[Record], width: int) -> Cells:
    padded = [row + [""] * (width - len(row)) for _, row in records]
    columns = [pa.array([row[column] for row in padded], pa.string()) for column in range(width)]
    return Cells(np.array([line for line, _ in records], np.int64), columns)


@contextlib.contextmanager
def _unpacked(path: Path) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """A file's content, and the file itself."""
    from fsspec.compression import compr
    from fsspec.utils import infer_compression

    with path.open("rb") as file:
        yield compr[infer_compression(path.name.lower())](file, mode="rb"), file


def _records(lines: Iterable[str], delimiter: str) -> Iterator[Record]:
    reader, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1
    for row in reader:
        yield start, [text.strip() for text in row]
        start = reader.line_num + 1


def _usual_width(lines: list[str], delimiter: str) -> int:
    """How many fields most lines have."""
    counts = Counter(len(row) for _, row in _records(lines, delimiter) if any(row))
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _open_text(path: Path) -> Sheet:
    with _unpacked(path) as (content, _):
        text = io.TextIOWrapper(content, "utf-8-sig", newline="")
        bounded = iter(lambda: text.readline(_MAX_LINE_CHARACTERS), "")
        lines = list(itertools.islice(bounded, _HEAD_LINES))
    if max(map(len, lines), default=0) == _MAX_LINE_CHARACTERS:
        raise InputError(f"{path} has a line of over {_MAX_LINE_CHARACTERS} characters")
    widths = {mark: _usual_width(lines, mark) for mark in _DELIMITERS}
    # Commas also occur in numbers and in text, so another mark that fits the header wins.
    fitting = [mark for mark in _DELIMITERS[1:] if widths[mark] > 1 and _heads(lines, mark)]
    delimiter = max(fitting, key=widths.__getitem__, default=",")
    sheet = _page(
        str(path),
        list(_records(lines, delimiter)),
        widths[delimiter],
        lambda sheet, start: _read_text(path, sheet, start),
    )
    sheet.delimiter = delimiter
    return sheet


def _heads(lines: list[str], delimiter: str) -> bool:
    """Whether a mark splits the header too, and does not only list things within one column."""
    first = next(line for line in lines if delimiter in line)
    before = [line for line in lines[: lines.index(first)] if line.strip()]
    commas = _usual_width(lines, ",")
    return commas < 2 or not before or _usual_width(before[-1:], ",") != commas


def _read_text(path: Path, sheet: Sheet, start: int) -> Iterator[Cells]:
    import pyarrow.csv

    names, uneven = [str(column) for column in range(sheet.width)], dict[int, str]()

    def set_aside(row: Any) -> str:
        uneven[row.number] = row.text
        return "skip"

    with _unpacked(path) as (content, file):
        reader = pyarrow.csv.open_csv(
            content,
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=_BLOCK_BYTES * sheet.widening,
                skip_rows=start - 1,
                column_names=names,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=sheet.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        for batch in filter(len, reader):
            lines = np.arange(start, start + len(batch) + len(uneven))
            lines = lines[~np.isin(lines, list(uneven))][: len(batch)]
            start = int(lines[-1]) + 1
            block = Cells(lines, [_trimmed(column) for column in batch.columns])
            if among := {line: uneven.pop(line) for line in sorted(uneven) if line < start}:
                block = joined([block, _evened(sheet, among)])
                block = block.take(block.lines.argsort())
            sheet.progress = file.tell() / path.stat().st_size
            yield block
        yield _evened(sheet, uneven, is_last=True)


def _trimmed(column: Any) -> Any:
    """Without spaces around the text, or quotes that a space before them hid from the reader."""
    trimmed = pc.utf8_trim_whitespace(column)
    if pc.any(pc.starts_with(column, ' "')).as_py():
        return pc.replace_substring_regex(trimmed, '^"(.*)"$', r"\1")
    return trimmed


def _evened(sheet: Sheet, texts: dict[int, str], is_last: bool = False) -> Cells:
    """Lines with too few or too many fields are fine if no value is lost or out of place."""
    named = max((place + 1 for place, name in enumerate(sheet.header) if name), default=sheet.width)
    records = []
    for line, text in texts.items():
        _, row = next(_records([text], sheet.delimiter), (line, []))
        is_words = bool(row) and not any(map(layout.is_figure, row))
        if text.startswith("#") or (is_last and is_words and 2 * len(row) <= sheet.width):
            sheet.left_out[f"line {line}"] = "a note"
        elif not any(row) or (len(row) >= named and not any(row[sheet.width :])):
            records.append((line, row))
        else:
            raise InputError(
                f"{sheet.place(line)} has {len(row)} fields, and most lines have {sheet.width}; "
                "fix or remove it"
            )
    return _cells(records, sheet.width)


def _open_workbook(path: Path) -> Sheet:
    from python_calamine import CalamineWorkbook

    if path.stat().st_size > MAX_WORKBOOK_BYTES:
        raise InputError(
            f"{path} is over {MAX_WORKBOOK_BYTES // 2**20} MiB, the limit for a workbook; "
            "save it as CSV or Parquet"
        )
    with CalamineWorkbook.from_path(path) as book:
        pages = {
            name: book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names
        }
        largest = max(pages, key=lambda name: pages[name].height * pages[name].width)
        grid = pages[largest].to_python(skip_empty_area=False)
    records = [(line, list(map(_cell_text, row))) for line, row in enumerate(grid, 1)]
    width = len(grid[0]) if grid else 0
    sheet = _page(
        str(path),
        records[:_HEAD_LINES],
        width,
        lambda _, start: [_cells(records[start - 1 :], width)],
    )
    for name in pages:
        if name != largest and pages[name].height:
            sheet.left_out[f"the sheet {name}"] = f"only the largest, {largest}, is read"
    return sheet


def _cell_text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"  # The digits that a spreadsheet shows at most.
    if isinstance(value, datetime.timedelta):
        return f"{value.total_seconds():.15g}"
    return str(value).strip()


def _open_parquet(path: Path) -> Sheet:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        schema, count = file.schema_arrow, file.metadata.num_rows

    def batches(size: int) -> Iterator[Any]:
        with pyarrow.parquet.ParquetFile(path, buffer_size=_BLOCK_BYTES, pre_buffer=False) as file:
            yield from file.iter_batches(size, use_threads=False)

    return _typed_sheet(str(path), schema, count, batches)


def _open_frame(frame: Any, title: str) -> Sheet:
    table = pa.table(frame)
    return _typed_sheet(title, table.schema, len(table), table.to_batches)


def _typed_sheet(
    title: str, schema: Any, count: int, batches: Callable[[int], Iterable[Any]]
) -> Sheet:
    reasons = {each.name: _why_unusable(each) for each in schema}
    kept = [place for place, name in enumerate(schema.names) if not reasons[name]]

    def read(sheet: Sheet) -> Iterator[Cells]:
        done = 0
        for batch in batches(max(1, _BLOCK_CELLS * sheet.widening // len(schema))):
            lines = np.arange(done, done + len(batch)) + 1
            done += len(batch)
            sheet.progress = done / max(1, count)
            yield Cells(lines, [_as_text(batch.column(place)) for place in kept])

    sheet = Sheet(title, [schema.names[place] for place in kept], len(kept), read, is_page=False)
    sheet.left_out = {f"the column {name}": why for name, why in reasons.items() if why}
    return sheet


def _why_unusable(column: Any) -> str | None:
    if column.name.startswith("__index_level_"):
        return "a row index"
    if pa.types.is_nested(column.type) or "binary" in str(column.type):
        return f"it holds {column.type}"
    return None


def _as_text(column: Any) -> Any:
    if pa.types.is_duration(column.type):
        column = pa.array(column.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s"))
    text = pc.utf8_trim_whitespace(column.cast(pa.string()).fill_null(""))
    if pa.types.is_timestamp(column.type) or pa.types.is_time(column.type):
        return pc.replace_substring_regex(text, r"\.0+($|[-+Z])", r"\1")
    return text
