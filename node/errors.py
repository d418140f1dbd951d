"""The faults that are not bugs. Commands print their message, with no traceback.

Messages are written once, with the command's flags, and many reach a Python caller as text from a
daemon or a worker. So the public functions respell them at the edge, with `naming_arguments`.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager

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


class InputError(Exception):
    """The message names the cause and the remedy. Commands print it and exit with 2."""


class DamagedError(InputError):
    """A stored or received file is cut short, altered, or of another format."""


class StateDirBusyError(InputError):
    """Another daemon has the state directory."""


class NodeError(Exception):
    """The machine or the cluster cannot go on. Commands print why, and exit with 1."""


def with_arguments(message: str) -> str:
    """The message with each flag replaced by the argument that stands for it."""

    def respell(match: re.Match[str]) -> str:
        flag = match["long"] or match["short"]
        return f"`{_ARGUMENTS.get(flag, flag.replace('-', '_'))}`" if flag else match[0]

    return _FLAG_OR_COMMAND.sub(respell, message)


@contextmanager
def naming_arguments() -> Iterator[None]:
    """Makes the errors raised within name a function's arguments, and not a command's flags."""
    try:
        yield
    except (InputError, NodeError) as error:
        error.args = (with_arguments(str(error)),)
        raise
