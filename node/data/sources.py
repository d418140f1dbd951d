"""Where a run's samples come from."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from lipnode import __version__
from lipnode.node.config.schema import RunConfig
from lipnode.node.data import idx, synthetic
from lipnode.node.errors import InputError

logger = logging.getLogger(__name__)

# Samples (uint8 N×H×W×C or float32 N×D), and their classes if they have any.
Block = tuple[NDArray[Any], NDArray[Any] | None]
Advance = Callable[[int, int], None]


@dataclass
class Source:
    title: str
    # Changes whenever the samples might.
    identity: object
    blocks: Callable[[Advance], Iterator[Block]]
    columns: tuple[str, ...] = ()
    warnings: list[str] = field(default_factory=list)

    def warn(self) -> None:
        for warning in self.warnings:
            logger.warning("%s", warning)


def stamps(paths: Iterable[Path]) -> list[tuple[str, int, int, int]]:
    """A file's change time cannot be set back, so a replaced file never passes for the old one."""
    return [(str(path.absolute()), (s := path.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for path in paths]


def open_source(config: RunConfig, data: Path | None) -> Source:
    name = config.dataset
    if name in synthetic.DRAWN:
        if data is not None:
            raise InputError(f"the dataset {name} is drawn by code and takes no --data")
        return Source(name, (__version__, name), lambda advance: iter([synthetic.DRAWN[name]()]))
    paths = idx.find_files(data or idx.download(name), name)
    return Source(str(paths[0]), (__version__, stamps(paths)), lambda advance: iter([idx.read_files(*paths)]))
