"""What was understood of a dataset, in words, as JSON and as a picture."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lipnode.node.config.space import Space
from lipnode.node.data import pictures
from lipnode.node.data.images import export
from lipnode.node.data.images.unifying import range_of
from lipnode.node.data.packing import Prepared

_CLASSES_IN_A_LINE = 6
_NAMES_FOR_A_REASON = 5
_SHEET_PICTURES = 64
_SHEET_CLASSES = 20
_SHEET_COLUMNS = 10
_SHEET_VALUES = 2**24
_PLOTTED_VECTORS = 10_000
_DEPTHS = {
    "uint8": "8 bits",
    "uint16": "16 bits",
    "int16": "16 bits with a sign",
    "int32": "32 bits",
    "float32": "floating point",
}


@dataclass(frozen=True, repr=False)
class Inspection:
    """What a run would train on. Printing it gives the report of `lipnode inspect`."""

    prepared: Prepared

    @property
    def space(self) -> Space:
        return self.prepared.packed.space

    @property
    def count(self) -> int:
        return self.prepared.packed.count

    @cached_property
    def classes(self) -> dict[str, int]:
        """How many samples each class has, in the order of the labels."""
        labels = self.prepared.labels()
        counts = [] if labels is None else np.bincount(labels).tolist()
        names = self.space.classes or map(str, range(len(counts)))
        return dict(zip(names, counts, strict=True))

    @property
    def left_out(self) -> list[tuple[str, str]]:
        """Each file, row or column that is not trained on, with the reason."""
        return self.prepared.remarks.left_out

    def samples(self, rows: slice = slice(None)) -> NDArray[Any]:
        """The packed samples: pictures as N×H×W×C in the data's own type, or vectors as N×D."""
        stored = self.prepared.samples()[rows]
        return export.in_own_type(stored, self.space) if self.space.is_image else stored

    def to_dict(self) -> dict[str, Any]:
        """The report as `lipnode inspect --json` prints it."""
        space, remarks = self.space, self.prepared.remarks
        report: dict[str, Any] = {
            "data": self.prepared.title,
            "kind": "images" if space.is_image else "table" if space.table else "vectors",
            "count": self.count,
            "shape": list(space.shape),
        }
        if space.is_image:
            low, high = range_of(space)
            report["pixel_type"] = space.pixel_type
            report["opacity"] = space.opacity
            report["range"] = {"low": low.tolist(), "high": high.tolist()}
        return {
            **report,
            "classes": self.classes,
            "splits": {},
            **remarks.details,
            "facts": [{"about": heading, "text": text} for heading, text in remarks.facts],
            "left_out": [{"name": name, "reason": reason} for name, reason in self.left_out],
            "warnings": remarks.warnings,
            "hash": self.prepared.packed.blob,
        }

    def summary(self) -> str:
        """The few lines that `start` prints."""
        return _aligned(self._facts())

    def __repr__(self) -> str:
        """The summary, and then every class, the source's own tables and what is left out."""
        sections = dict(self.prepared.remarks.sections)
        if len(self.classes) > _CLASSES_IN_A_LINE:
            counts = ([name, f"{count:,}"] for name, count in self.classes.items())
            sections["Classes"] = [["class", "samples"], *counts]
        if self.left_out:
            sections["Left out"] = _by_reason(self.left_out)
        parts = [f"{title}\n{_aligned(rows, indent='  ')}" for title, rows in sections.items()]
        return "\n\n".join([self.summary(), *parts])

    def picture(self) -> Image.Image:
        """A contact sheet, with a row for each class if there are any; or a plot of vectors."""
        space, stored, labels = self.space, self.prepared.samples(), self.prepared.labels()
        if not space.is_image:
            return pictures.picture(stored[_spread(self.count, _PLOTTED_VECTORS)], space)
        most = max(4, _SHEET_VALUES // space.size)
        if labels is None:
            return pictures.picture(stored[_spread(self.count, min(most, _SHEET_PICTURES))], space)
        shown = list(self.classes.items())[: min(most, _SHEET_CLASSES)]
        columns = min(_SHEET_COLUMNS, most // len(shown))
        rows = {}
        for label, (name, count) in enumerate(shown):
            members = np.flatnonzero(labels == label)
            rows[f"{_printable(name)} ({count:,})"] = stored[members[_spread(count, columns)]]
        return pictures.captioned_rows(rows, space)

    def _facts(self) -> list[tuple[str, str]]:
        space = self.space
        facts = [("data", self.prepared.title)]
        if space.is_image:
            height, width, _ = space.shape
            kind = "patches" if space.patches else "pictures"
            facts.append(
                ("samples", f"{self.count:,} {kind} of {width}x{height}, {_channels(space)}")
            )
            facts.append(("values", _values(space)))
        elif space.table or space.columns:
            facts.append(("samples", f"{self.count:,} rows"))
        else:
            facts.append(("samples", f"{self.count:,} vectors of {space.size:,} values"))
        if self.classes or space.is_image:
            facts.append(("classes", _classes(self.classes)))
        facts += self.prepared.remarks.facts
        if self.left_out:
            name, reason = self.left_out[0]
            which = ", such as" if len(self.left_out) > 1 else ","
            facts.append(("left out", f"{len(self.left_out):,}{which} {name}: {reason}"))
        return facts


def _channels(space: Space) -> str:
    colours = space.shape[2] - space.opacity
    kind = {1: "grey", 3: "in colour"}.get(colours, f"in {colours} bands")
    return f"{kind} with transparency" if space.opacity else kind


def _values(space: Space) -> str:
    ranges = [f"{low:.6g} to {high:.6g}" for low, high in zip(*range_of(space), strict=True)]
    by_band = " by band" if len(ranges) > 1 else ""
    return f"{_DEPTHS[space.pixel_type]}{by_band}, from {', '.join(ranges)}"


def _classes(classes: dict[str, int]) -> str:
    if not classes:
        return "none"
    named = [f"{name} ({count:,})" for name, count in classes.items()]
    return f"{len(classes):,}: {_some(named, _CLASSES_IN_A_LINE)}"


def _by_reason(left_out: Iterable[tuple[str, str]]) -> list[list[str]]:
    names = defaultdict(list)
    for name, reason in left_out:
        names[reason].append(name)
    rows = [
        [f"{len(each):,}", why, _some(each, _NAMES_FOR_A_REASON)] for why, each in names.items()
    ]
    return [["count", "reason", "names (--json lists all)"], *rows]


def _some(names: Sequence[str], most: int) -> str:
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more:,} more" if more > 0 else "")


def _spread(count: int, most: int) -> NDArray[np.intp]:
    """A fixed random choice of `most` of so many rows, in order."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))


def _aligned(rows: Sequence[Sequence[str]], indent: str = "") -> str:
    cells = [[_printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _printable(text: str) -> str:
    """Escapes what a terminal would obey, since names come from the user's files."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
