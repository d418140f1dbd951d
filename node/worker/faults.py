"""Sorts a worker's errors by what would help, and knows a run that has learned nothing."""

import errno
import re
import traceback

import torch

from lipnode.node.errors import DamagedError, InputError
from lipnode.node.orders import Fault
from lipnode.node.store.log_line import parse_lines
from lipnode.node.worker.heartbeat import Activity

# Each divergence halves a cell's learning rates, so by now they are a thousandth of what was asked.
MOST_DIVERGENCES = 10
# Only torch's own GPU allocator raises OutOfMemoryError. These come as a plain RuntimeError from
# its CPU allocator, C++, the CUDA and HIP runtimes, and cuBLAS, cuDNN and their kind.
_OUT_OF_MEMORY = re.compile(
    r"allocate memory|bad_alloc|out of memory|_ALLOC_FAILED|_ALLOCATION_FAILED"
)
_REMEDY = "lower training.learning_rate, and check any network or loss of your own"


class DivergedError(Exception):
    """None of a worker's cells has trained a generation that did not diverge."""

    def __init__(self) -> None:
        super().__init__(f"every generation diverged, {MOST_DIVERGENCES} in a row; {_REMEDY}")


def diagnose(error: Exception, activity: Activity) -> Fault:
    """The report of an error that ends the worker. That of a bug comes with its traceback."""
    if isinstance(error, DivergedError):
        return Fault(cause="diverged", message=str(error))
    if isinstance(error, DamagedError):
        return Fault(cause="damage", message=str(error))
    if isinstance(error, InputError):
        return Fault(cause="input", message=str(error))
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Fault(cause="disk", message=str(error))
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or _OUT_OF_MEMORY.search(str(error)):
        return Fault(cause="memory", message="it ran out of memory", stack=activity.stack)
    traceback.print_exception(error)
    message = f"{type(error).__name__}: {error}"
    return Fault(cause="crash", message=message, on_fast_path=activity.on_fast_path)


def why_nothing_was_learned(log: bytes) -> str | None:
    """The reason to fail a run with this log, if there is one."""
    count = 0
    for line in parse_lines(log):
        if not line.diverged:
            return None
        count += 1
    if count == 0:
        return None
    return f"every generation diverged ({count} in all), so nothing was learned; {_REMEDY}"
