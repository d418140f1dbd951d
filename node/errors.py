"""The faults that are not bugs. Commands print their message, with no traceback."""


class InputError(Exception):
    """The message names the cause and the remedy. Commands print it and exit with 2."""


class DamagedError(InputError):
    """A stored or received file is cut short, altered, or of another format."""


class NodeError(Exception):
    """The machine or the cluster cannot go on, and the message says why. Commands print it and exit with 1."""
