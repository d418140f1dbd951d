"""The cores and memory that this process may use, which a container, Slurm or systemd may limit.

psutil and `os.cpu_count` tell of the whole host. A limit may be set on the process's own control
group or on any above it, in version 1 or 2 of the kernel's interface.
"""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_PROCESS = Path("/proc/self")


def usable_cores() -> int:
    """How many cores this process can keep busy."""
    limits = [os.cpu_count() or 1]
    if hasattr(os, "sched_getaffinity"):
        limits = [len(os.sched_getaffinity(0))]
    # Not every Slurm site binds a task to its cores.
    allocated = os.environ.get("SLURM_CPUS_PER_TASK", "")
    if allocated.isdigit():
        limits.append(int(allocated))
    for group in _groups("cpu"):
        # No limit is written as "max" in version 2, and as -1 in version 1.
        with suppress(OSError, ValueError):
            quota, period = (group / "cpu.max").read_text().split()
            limits.append(math.ceil(int(quota) / int(period)))
        with suppress(OSError, ValueError):
            microseconds = _number(group / "cpu.cfs_quota_us")
            if microseconds > 0:
                limits.append(math.ceil(microseconds / _number(group / "cpu.cfs_period_us")))
    return max(1, min(limits))


def total_memory() -> int:
    """The most bytes that this process and its neighbours in the group may hold."""
    import psutil

    return min([psutil.virtual_memory().total, *(limit for limit, _ in _memory_limits())])


def available_memory() -> int:
    """How many more bytes this process can take, counting caches that the kernel would drop."""
    import psutil

    room = [max(0, limit - used) for limit, used in _memory_limits()]
    return min([psutil.virtual_memory().available, *room])


def _memory_limits() -> Iterator[tuple[int, int]]:
    """Each limit on this process's memory, and how much of it is taken for good."""
    for group in _groups("memory"):
        for limit, usage, prefix in (
            ("memory.max", "memory.current", ""),
            # Above this one a group is not killed, but is slowed to a crawl.
            ("memory.high", "memory.current", ""),
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
        ):
            with suppress(OSError, ValueError, KeyError):
                stat = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
                cached = int(stat[f"{prefix}active_file"]) + int(stat[f"{prefix}inactive_file"])
                yield _number(group / limit), _number(group / usage) - cached


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of those above it, as far up as they are mounted."""
    try:
        memberships = (_PROCESS / "cgroup").read_text().splitlines()
        mounts = (_PROCESS / "mountinfo").read_text(errors="replace").splitlines()
    except OSError:  # Only Linux has them.
        return
    paths = {}
    for line in memberships:
        _, controllers, path = line.split(":", 2)
        if not controllers:
            paths["cgroup2"] = Path(path)
        elif controller in controllers.split(","):
            paths["cgroup"] = Path(path)
    for line in mounts:
        # The fields are in proc_pid_mountinfo(5).
        fields = line.split(" ")
        root, mount_point = fields[3:5]
        kind, _, options = fields[-3:]
        if kind == "cgroup" and controller not in options.split(","):
            continue
        if kind in paths and paths[kind].is_relative_to(root):
            inside = paths[kind].relative_to(root)
            yield from (Path(mount_point, each) for each in (inside, *inside.parents))


def _number(path: Path) -> int:
    return int(path.read_text())
