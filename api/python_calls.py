"""What the public functions share: they report progress, and speak of arguments and not of flags.

Messages are written once, with the command's flags, and many reach a caller as text from a daemon
or a worker. So they are respelt here, at the edge.
"""

import logging
import numbers
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lipnode.node.data.source import InMemory
from lipnode.node.errors import InputError, NodeError

PathLike = str | os.PathLike[str]

# A quoted command stays as it is.
_FLAG_OR_COMMAND = re.compile(r"`[^`]*`|(?<![^\s(])(?:--(?P<long>[a-z][a-z-]*)|-(?P<short>n)\b)")
_ARGUMENTS = {
    "set": "settings",
    "from": "start_from",
    "plugin": "plugins",
    "time-limit": "seconds",
    "class": "classes",
    "again": "again=True",
    "overwrite": "overwrite=True",
    "balanced": "balanced=True",
}


def with_arguments(message: str) -> str:
    """The message with each flag replaced by the argument that stands for it."""

    def respell(match: re.Match[str]) -> str:
        flag = match["long"] or match["short"]
        return f"`{_ARGUMENTS.get(flag, flag.replace('-', '_'))}`" if flag else match[0]

    return _FLAG_OR_COMMAND.sub(respell, message)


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
        yield
    except (InputError, NodeError) as error:
        error.args = (with_arguments(str(error)),)
        raise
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
