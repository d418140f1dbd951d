"""Writes rows as CSV or Parquet, a block at a time."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from lipnode.node.config.space import Space
from lipnode.node.config.table import NUMERIC_KINDS, Table
from lipnode.node.data.tables import codec

# Text that a spreadsheet would run. A number, or signs alone, it would not.
_FORMULA = re.compile(r"\s*(?:[=@]|[-+](?![-+]*$|[\d.,]+(?:[eE][-+]?\d+)?%?$))|[\t\r]")


def as_text(cell: str) -> str:
    """The cell, after an apostrophe if a spreadsheet would take it for a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def _lines(rows: Iterable[Sequence[object]], delimiter: str) -> bytes:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def write_text(file: IO[bytes], blocks: Iterable[NDArray[Any]], space: Space, tabs: bool) -> None:
    """Stored rows under a header. A table's are spelled as its own file was."""
    own = space.table.delimiter.replace("\t", ",") if space.table else ","
    delimiter = "\t" if tabs else own
    names = space.columns or [f"x{column}" for column in range(space.size)]
    file.write(_lines([[as_text(name) for name in names]], delimiter))
    if space.table:
        _write_cells(file, blocks, space.table, delimiter)
    else:
        for stored in blocks:
            np.savetxt(file, stored, "%.7g", delimiter)


def _write_cells(
    file: IO[bytes], blocks: Iterable[NDArray[Any]], table: Table, delimiter: str
) -> None:
    from lipnode.node.data.tables import cells

    done = 0
    for stored in blocks:
        values, columns = codec.decode(table, stored), []
        for index, column in enumerate(table.columns):
            texts = cells.written(column, values[:, index], done)
            words = {column.spelling.missing} if column.kind in NUMERIC_KINDS else set(texts)
            safe = {word: as_text(word) for word in words}
            columns.append([safe.get(text, text) for text in texts])
        file.write(_lines(zip(*columns, strict=True), delimiter))
        done += len(stored)


def write_parquet(file: IO[bytes], blocks: Iterable[NDArray[Any]], table: Table) -> None:
    import pyarrow.parquet

    from lipnode.node.data.tables import cells

    schema = cells.typed(table, codec.decode(table, codec.typical_rows(table, 1))).schema
    with pyarrow.parquet.ParquetWriter(file, schema) as writer:
        done = 0
        for stored in blocks:
            writer.write_table(cells.typed(table, codec.decode(table, stored), done))
            done += len(stored)
