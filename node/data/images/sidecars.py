"""Files beside the pictures that give their classes.

They are StyleGAN's `dataset.json`, and the `metadata.csv` or `.jsonl` of a Hugging Face folder.
"""

import csv
import io
import json
import posixpath
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from lipnode.node.data import splits
from lipnode.node.errors import InputError

NAMES = ("dataset.json", "metadata.csv", "metadata.jsonl")
_FILE_COLUMNS = ("file_name", "image_file_name", "filename", "file", "image", "path")
_CLASS_COLUMNS = ("label", "class", "category", "labels", "class_name", "fine_label", "target")


class Entry(NamedTuple):
    """What a sidecar says of one picture."""

    # Relative to the dataset's root.
    name: str
    label: str | None
    split: str | None


class Sidecar(NamedTuple):
    entries: list[Entry]
    # Whether it decides the classes, if only by saying that there are none.
    gives_classes: bool


def read(name: str, content: bytes, wanted_column: str) -> Sidecar | None:
    """The sidecar with that path in the dataset, or None if it only has a sidecar's name."""
    folder = posixpath.dirname(name)
    try:
        text = content.decode("utf-8-sig")
        if name.lower().endswith(".json"):
            return _stylegan(json.loads(text), folder)
        if name.lower().endswith(".csv"):
            rows = list(_csv_rows(text))
        else:
            rows = [json.loads(line) for line in text.split("\n") if line.strip()]
        return _hugging_face(rows, folder, wanted_column, name)
    except UnicodeDecodeError as error:
        raise InputError(f"{name} is not UTF-8 text; save it as UTF-8") from error
    except (ValueError, TypeError, csv.Error) as error:
        raise InputError(f"{name} cannot be read ({error}); mend it or remove it") from error


def class_column(columns: Collection[str], wanted: str, title: str) -> str | None:
    """The column that was asked for, or else one with a usual name for classes."""
    if wanted == "none":
        return None
    if wanted == "auto":
        return _first_of(_CLASS_COLUMNS, columns)
    if wanted not in columns:
        raise InputError(f"class_column: {title} has no {wanted}; it has {', '.join(columns)}")
    return wanted


def class_name(value: Any) -> str | None:
    """A cell as the name of a class, or None if it is empty or holds several values."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, str | int):
        return None
    return str(value).strip() or None


def _stylegan(document: Any, folder: str) -> Sidecar | None:
    if not isinstance(document, dict) or not isinstance(document.get("labels", {}), list | None):
        return None
    entries = []
    for name, label in document["labels"] or ():
        if isinstance(label, list) and sorted(label) == [0] * (len(label) - 1) + [1]:
            label = label.index(1)
        entries.append(Entry(_within(folder, name), class_name(label), None))
    return Sidecar(entries, gives_classes=True)


def _csv_rows(text: str) -> Iterator[dict[str, str]]:
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    return csv.DictReader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)


def _hugging_face(rows: list[Any], folder: str, wanted: str, title: str) -> Sidecar | None:
    if not all(isinstance(row, dict) for row in rows):
        raise ValueError("a line is not an object")
    columns = [key for key in dict.fromkeys(key for row in rows for key in row) if key]
    files = _first_of(_FILE_COLUMNS, columns)
    if files is None:
        return None
    classes = class_column(columns, wanted, title)
    parts = _first_of(("split",), columns)
    entries = [
        Entry(
            _within(folder, row[files]),
            class_name(row.get(classes)) if classes else None,
            splits.mentioned_in(str(row.get(parts))) if parts else None,
        )
        for row in rows
        if row.get(files)
    ]
    return Sidecar(entries, gives_classes=classes is not None)


def _first_of(usual: tuple[str, ...], columns: Collection[str]) -> str | None:
    found = {column.strip().lower(): column for column in columns}
    return next((found[name] for name in usual if name in found), None)


def _within(folder: str, name: Any) -> str:
    return posixpath.normpath(posixpath.join(folder, str(name).replace("\\", "/")))
