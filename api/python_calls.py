"""What the public functions share: their progress, their errors and their arguments."""

import logging
import numbers
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lipnode.node.data.source import InMemory
from lipnode.node.errors import InputError, naming_arguments, with_arguments

PathLike = str | os.PathLike[str]


class _AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(with_arguments(record.getMessage()), file=sys.stderr)


@contextmanager
def python_call(progress: bool = True) -> Iterator[None]:
    """Wraps the body of a public function. A caller's own logging is left as it is."""
    logger = logging.getLogger("lipnode")
    handler, level = _AboveBars(), logger.level
    if not logger.hasHandlers():
        logger.addHandler(handler)
        logger.setLevel(logging.INFO if progress else logging.WARNING)
    try:
        with naming_arguments():
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def as_data(data: object, labels: object = None) -> Path | InMemory | None:
    """What the readers take, from a path, or an array, tensor or Dataset, or a pair with labels."""
    if data is None or isinstance(data, str | os.PathLike):
        if labels is not None:
            raise InputError("`labels` go with data in memory; a folder's are its subfolders")
        return None if data is None else Path(data).expanduser()
    if isinstance(data, tuple) and len(data) == 2 and labels is None:
        return InMemory(*data)
    return InMemory(data, labels)


def check_count(name: str, value: int | None, least: int) -> None:
    """Refuses an argument that is neither None nor a whole number of at least `least`."""
    if value is not None and not (isinstance(value, numbers.Integral) and value >= least):
        raise InputError(f"`{name}` must be a whole number of at least {least}, not {value!r}")
