"""What every kind of data looks like to the packer."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

logger = logging.getLogger(__name__)

# Samples (uint8 N×H×W×C or float32 N×D), and their classes if they have any. The next block may
# overwrite the samples.
Block = tuple[NDArray[Any], NDArray[Any] | None]
Advance = Callable[[int, int], None]


@dataclass
class Remarks:
    """What a source finds out while it is read."""

    columns: tuple[str, ...] = ()
    warnings: list[str] = field(default_factory=list)

    def warn(self) -> None:
        for warning in self.warnings:
            logger.warning("%s", warning)


@dataclass(frozen=True)
class Source:
    title: str
    # Changes whenever the samples might. None if that cannot be known without reading them.
    identity: object
    blocks: Callable[[Advance, Remarks], Iterator[Block]]


def stamps(paths: Iterable[Path | str]) -> list[tuple[str, int, int, int]]:
    """A file's change time cannot be set back, so a replaced file never passes for the old one."""
    found = []
    for path in map(str, paths):
        try:
            status = os.stat(path)  # noqa: PTH116 - a Path for each of a million files costs more than the call
            found.append((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        except OSError:  # A broken link, which reading will name.
            found.append((path, 0, 0, 0))
    return found
