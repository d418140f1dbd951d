"""Takes a node's defaults from its Slurm allocation.

Devices need nothing here: Slurm sets CUDA_VISIBLE_DEVICES, and `usable_cores` counts its CPUs.
"""

import subprocess
from collections.abc import Mapping
from typing import Any

from lipnode.node.errors import InputError
from lipnode.node.options import Address, default_state_dir

_FIRST_PORT = 20_000
_PORT_BLOCKS = 180
_TASKS_PER_HOST = 64
# Each task joins the first task on this many hosts.
_SEEDS = 3


def with_allocation(
    given: Mapping[str, Any], environment: Mapping[str, str], hosting: bool
) -> dict[str, Any]:
    """Fill in node options. The user's stand, except that tasks never share a state directory."""
    options = dict(given)
    job = environment.get("SLURM_JOB_ID", "")
    if not job.isdigit():
        return options
    task = int(environment.get("SLURM_PROCID", 0))
    tasks = int(environment.get("SLURM_STEP_NUM_TASKS", 1))
    state = options.get("state_dir") or default_state_dir().with_name(f"slurm-{job}")
    # By task and not by host, since a job that is requeued comes back on other hosts.
    if tasks > 1 or (state / "task-0").is_dir():
        state = state / f"task-{task}"
    options["state_dir"] = state
    if tasks == 1 or not hosting:
        return options

    # Jobs that share a host must not meet, so each has its own ports and none uses multicast.
    block = (int(job) + int(environment.get("SLURM_STEP_ID", 0))) % _PORT_BLOCKS
    first_port = _FIRST_PORT + block * _TASKS_PER_HOST
    own_port = first_port + int(environment.get("SLURM_LOCALID", 0))
    options.setdefault("discovery", False)
    options.setdefault("name", f"{environment.get('SLURMD_NODENAME', 'task')}-{task}")
    options.setdefault("listen", Address("", own_port))
    seed_port = given["listen"].port if "listen" in given else first_port
    seeds = _hosts(environment["SLURM_STEP_NODELIST"])[:_SEEDS]
    options["join"] = (*options.get("join", ()), *(Address(host, seed_port) for host in seeds))
    return options


def _hosts(node_list: str) -> list[str]:
    command = ["scontrol", "show", "hostnames", node_list]
    try:
        listed = subprocess.run(command, capture_output=True, text=True, check=True, timeout=30)
    except (OSError, subprocess.SubprocessError) as error:
        raise InputError(
            f"cannot list the job's nodes with scontrol ({error}); put it on the PATH"
        ) from error
    return listed.stdout.split()
