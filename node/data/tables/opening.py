"""Tells a table from other data and makes its source, without importing what reads one."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from lipnode.node.config.schema import DataSettings, RunConfig
from lipnode.node.config.space import Space
from lipnode.node.config.table import DecimalMark, Table
from lipnode.node.data.source import Advance, Block, InMemory, Remarks, Source, stamps

TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zip")


class Form(NamedTuple):
    """What a table is packed as."""

    # Whether it is plain vectors of its numbers, with no codec.
    is_plain: bool = False
    # The codec of a mixture that it must match. Without one, a codec is fitted.
    table: Table | None = None
    columns: Mapping[str, str] = {}
    decimal_mark: DecimalMark = "auto"


def is_table(data: object) -> bool:
    """Whether it is a table's file, or a data frame of pandas, Polars or Arrow."""
    if isinstance(data, InMemory):
        return hasattr(data.samples, "__arrow_c_stream__") and hasattr(data.samples, "columns")
    if not isinstance(data, Path) or not data.is_file():
        return False
    suffix = data.suffix.lower()
    if suffix in _COMPRESSED_SUFFIXES:
        return Path(data.stem).suffix.lower() in TEXT_SUFFIXES
    return suffix in TEXT_SUFFIXES + PARQUET_SUFFIXES + WORKBOOK_SUFFIXES


def table_source(settings: DataSettings, data: Any, like: Space | None) -> Source:
    """Only the tabular network knows a codec's flags and scores. Any other gets plain vectors."""
    kind = settings.network.kind if isinstance(settings, RunConfig) else "auto"
    is_plain = like.table is None if like else kind not in ("auto", "tabular")
    form = Form(is_plain, like.table if like else None, settings.columns, settings.decimal_mark)
    content = data.samples if isinstance(data, InMemory) else data.absolute()

    def read(advance: Advance, remarks: Remarks) -> Iterator[Block]:
        from lipnode.node.data.tables import source

        return source.blocks(content, form, advance, remarks)

    if isinstance(data, InMemory):
        return Source("the data frame", None, read)
    return Source(str(content), (form, stamps([content])), read)
