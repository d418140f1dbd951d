"""Pictures in Parquet files, as Hugging Face stores them: a column of encoded files."""

import itertools
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lipnode.node.data import splits
from lipnode.node.data.images import decoding, layout, sidecars
from lipnode.node.data.images.decoding import Item
from lipnode.node.data.images.frame import ImageOptions
from lipnode.node.data.source import Advance, Block, Remarks
from lipnode.node.errors import InputError

_ROWS_AT_ONCE = 16
_BUFFER_BYTES = 2**20
# Plain bytes may be anything, so only these names make them pictures.
_IMAGE_COLUMNS = ("image", "img", "image_bytes", "picture", "photo", "jpg", "jpeg", "png", "webp")


def holds_pictures(path: Path) -> bool:
    with _opened(path) as file:
        return _image_column(file.schema_arrow) is not None


def shards_among(root: Path, names: list[str]) -> list[str]:
    """The Parquet files of pictures in a folder, unless it is mainly one of picture files."""
    shards = [name for name in names if name.lower().endswith(".parquet")]
    # A dataset's card may come with a few illustrations.
    if not shards or sum(map(layout.is_picture, names)) > 10:
        return []
    return [name for name in shards if holds_pictures(root / name)]


def blocks(
    root: Path, shards: list[str], options: ImageOptions, advance: Advance, remarks: Remarks
) -> Iterator[Block]:
    """The pictures in those of the `shards` that belong to the chosen split."""
    rows = {}
    for name in shards:
        with _opened(root / name) as file:
            rows[name] = file.metadata.num_rows
    paths = [root / name for name in _in_split(root, rows, options.split, remarks)]
    classes, labels = _classes(paths, options.class_column, remarks)
    remarks.classes = classes
    some = itertools.islice(_items(root, paths), decoding.SURVEYED)
    items = _items(root, paths)
    if classes:
        items = _labelled(items, labels, remarks)
    return decoding.blocks(some, items, len(labels), options, advance, remarks)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file:
            yield file
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a whole Parquet file ({error}); copy it again") from error


def _image_column(schema: Any) -> str | None:
    """The first column of pictures, preferring one with a usual name."""
    from pyarrow import types

    found: list[tuple[bool, int, str]] = []
    for column in schema:
        is_named = column.name.lower() in _IMAGE_COLUMNS
        is_bytes = types.is_binary(column.type) or types.is_large_binary(column.type)
        is_file = types.is_struct(column.type) and column.type.get_field_index("bytes") >= 0
        if is_file or (is_bytes and is_named):
            found.append((not is_named, len(found), column.name))
    return min(found)[2] if found else None


def _in_split(root: Path, rows: dict[str, int], asked: str, remarks: Remarks) -> list[str]:
    """A shard's split is in its name, or else in its folder's."""
    split_of = {name: splits.mentioned_in(" ".join(reversed(name.split("/")))) for name in rows}
    counts: Counter[str] = Counter()
    for name, split in split_of.items():
        counts[split or "train"] += rows[name]
    if len(counts) < 2:
        first = next(iter(rows))
        title = root / first if len(rows) == 1 else root
        splits.check_undivided(str(title), asked, split_of[first] or root.name)
        return list(rows)
    chosen = splits.choose(str(root), asked, counts)
    layout.describe_splits(counts, chosen, "rows", remarks)
    return [name for name, split in split_of.items() if (split or "train") in chosen]


def _classes(
    paths: list[Path], wanted: str, remarks: Remarks
) -> tuple[tuple[str, ...], list[int | None]]:
    """The names of the classes, and the label of each row."""
    values: list[str | None] = []
    declared: list[str] = []
    column = None
    for path in paths:
        with _opened(path) as file:
            column = sidecars.class_column(file.schema_arrow.names, wanted, str(path))
            if column is None:
                values += [None] * file.metadata.num_rows
                continue
            declared = _declared_names(file.schema_arrow, column)
            # Hugging Face marks a row without a class by -1.
            names = dict(enumerate(declared))
            cells = file.read([column])[column].to_pylist()
            values += map(names.get if declared else sidecars.class_name, cells)
    present = {value for value in values if value is not None}
    if len(present) < 2:
        return (), [None] * len(values)
    remarks.facts.append(("classes from", f"the column {column}"))
    classes = layout.in_order(present, numerically=True)
    if present <= set(declared):
        classes = tuple(declared)
    labels: dict[str | None, int] = {name: label for label, name in enumerate(classes)}
    return classes, [labels.get(value) for value in values]


def _declared_names(schema: Any, column: str) -> list[str]:
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return [str(name) for name in features[column]["names"]]
    except (KeyError, TypeError, ValueError):
        return []


def _items(root: Path, paths: list[Path]) -> Iterator[Item]:
    for path in paths:
        with _opened(path) as file:
            column = _image_column(file.schema_arrow)
            batches = file.iter_batches(_ROWS_AT_ONCE, columns=[column], use_threads=False)
            cells = (cell for batch in batches for cell in batch.column(0).to_pylist())
            shard = path.relative_to(root)
            for row, cell in enumerate(cells, 1):
                content = cell["bytes"] if isinstance(cell, dict) else cell
                name = f"{shard}, row {row}"
                if content:
                    yield Item(name, content, len(content))
                else:
                    yield Item(name, ValueError("the picture itself is not in the file"), 0)


def _labelled(items: Iterator[Item], labels: list[int | None], remarks: Remarks) -> Iterator[Item]:
    for item, label in zip(items, labels, strict=True):
        if label is None:
            remarks.left_out.append((item.name, "it has no class"))
        else:
            yield item._replace(label=label)
    if None in labels:
        remarks.warnings.append(f"skipped {labels.count(None):,} rows that have no class")
