"""Sets how the numerical libraries use threads. They read these variables once, as they load."""

import os

from lipnode.node.cgroups import usable_cores

# By default an OpenMP thread spins for milliseconds after each operation. On shared cores that
# takes the time from the very thread that it waits for. The first is GNU's, and the second LLVM's.
_SHORT_SPINNING = {"GOMP_SPINCOUNT": "3000", "KMP_BLOCKTIME": "1"}


def share_cores() -> None:
    """Keep threads to this process's cores, and let idle ones sleep. The user's variables stand."""
    if "OMP_WAIT_POLICY" not in os.environ:
        for name, value in _SHORT_SPINNING.items():
            os.environ.setdefault(name, value)
    cores = usable_cores()
    if cores < (os.cpu_count() or 1):
        os.environ.setdefault("OMP_NUM_THREADS", str(cores))
