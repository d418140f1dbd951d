"""Takes a node's defaults from its Slurm allocation. GPUs need nothing here: Slurm sets CUDA_VISIBLE_DEVICES."""

import subprocess
from collections.abc import Mapping
from typing import Any

from lipnode.node.errors import InputError
from lipnode.node.options import Address, default_state_dir, usable_cores

_FIRST_PORT, _PORT_BLOCKS, _TASKS_PER_HOST = 20_000, 180, 64
_SEEDS = 3


def with_allocation(
    given: Mapping[str, Any], environment: Mapping[str, str], hosting: bool
) -> dict[str, Any]:
    """Options that the user gave stand, except that tasks never share a state directory."""
    options = dict(given)
    if not (job := environment.get("SLURM_JOB_ID", "")).isdigit():
        return options
    task, tasks = (
        int(environment.get("SLURM_PROCID", 0)),
        int(environment.get("SLURM_STEP_NUM_TASKS", 1)),
    )
    # By task and not by host, since a job that is requeued comes back on other hosts.
    state = options.get("state_dir") or default_state_dir().with_name(f"slurm-{job}")
    options["state_dir"] = (
        state / f"task-{task}" if tasks > 1 or (state / "task-0").is_dir() else state
    )
    if cores := environment.get("SLURM_CPUS_PER_TASK"):
        options.setdefault("workers", min(int(cores), usable_cores()))
    if tasks == 1 or not hosting:
        return options
    # Jobs that share a host must not find each other, so each has its own ports and none uses multicast.
    port = (
        _FIRST_PORT
        + (int(job) + int(environment.get("SLURM_STEP_ID", 0))) % _PORT_BLOCKS * _TASKS_PER_HOST
    )
    options.setdefault("discovery", False)
    options.setdefault("name", f"{environment.get('SLURMD_NODENAME', 'task')}-{task}")
    listen = options.setdefault(
        "listen", Address("", port + int(environment.get("SLURM_LOCALID", 0)))
    )
    seeds = _hosts(environment["SLURM_STEP_NODELIST"])[:_SEEDS]
    first_port = listen.port if "listen" in given else port
    options["join"] = (*options.get("join", ()), *(Address(host, first_port) for host in seeds))
    return options


def _hosts(node_list: str) -> list[str]:
    try:
        return subprocess.run(
            ["scontrol", "show", "hostnames", node_list],
            capture_output=True,
            text=True,
            check=True,
            timeout=30,
        ).stdout.split()
    except (OSError, subprocess.SubprocessError) as error:
        raise InputError(
            f"cannot list the job's nodes with scontrol ({error}); put it on the PATH"
        ) from error
