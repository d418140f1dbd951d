"""What every kind of data looks like to the packer."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray
from pydantic import JsonValue

from lipnode.node.config.space import Space

logger = logging.getLogger(__name__)

# Samples (N×H×W×C or N×D, of the stored type), and their labels if they have any.
Block = tuple[NDArray[Any], NDArray[Any] | None]
# Reports progress: how many samples are done, and of how many.
Advance = Callable[[int, int], None]


@dataclass
class Remarks:
    """What a source finds out while it is read. It is cached with the packed file."""

    # The finished description of a sample. Without one, vectors are standardised column by column.
    space: Space | None = None
    columns: tuple[str, ...] = ()
    # The name of each label. Without names, the labels are their own.
    classes: tuple[str, ...] = ()
    # Headings with a line each, which `inspect` and `start` print.
    facts: list[tuple[str, str]] = field(default_factory=list)
    # Tables that only `inspect` prints, by title. The first row holds the headings.
    sections: dict[str, list[list[str]]] = field(default_factory=dict)
    # Further keys for `inspect --json`.
    details: dict[str, JsonValue] = field(default_factory=dict)
    # The name of each file, row or column that is not trained on, with the reason.
    left_out: list[tuple[str, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def spell_out_names(self) -> None:
        """Makes the names of files safe to store. See `as_text`."""
        self.classes = tuple(map(as_text, self.classes))
        self.facts = [(heading, as_text(text)) for heading, text in self.facts]
        self.left_out = [(as_text(name), as_text(reason)) for name, reason in self.left_out]
        self.warnings = list(map(as_text, self.warnings))

    def warn(self) -> None:
        for warning in self.warnings:
            logger.warning("%s", warning)


@dataclass(frozen=True)
class Source:
    """Data that can be read as blocks of samples."""

    title: str
    # Changes whenever the samples might. None if that cannot be known without reading them.
    identity: object
    blocks: Callable[[Advance, Remarks], Iterator[Block]]


class InMemory(NamedTuple):
    """Data that a Python caller holds: an array, a tensor, a torch Dataset or any iterable."""

    samples: Any
    # A class for each sample, as numbers or names. A Dataset may yield its own.
    labels: Any = None


def as_text(name: str) -> str:
    """A file's name with any bytes that are not UTF-8 spelt out, so that it can be stored."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def stamps(paths: Iterable[Path | str]) -> list[tuple[str, int, int, int]]:
    """Identifies files by size and times. A change time cannot be set back, so none is missed."""
    found = []
    for path in map(str, paths):
        try:
            status = os.stat(path)  # noqa: PTH116 - making a Path costs more than the call
            found.append((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        except OSError:  # A broken link, which reading will name.
            found.append((path, 0, 0, 0))
    return found
