"""Which devices a node trains on, given the GPUs that a worker has found. It needs no torch."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lipnode.node import cgroups
from lipnode.node.errors import InputError
from lipnode.node.options import NodeOptions

logger = logging.getLogger(__name__)

# What a worker needs with torch loaded and small networks.
_WORKER_BYTES = 2**30
# NVIDIA's driver, AMD's, and WSL's.
_DRIVER_FILES = ("/dev/nvidiactl", "/proc/driver/nvidia", "/dev/kfd", "/dev/dxg")


class Gpu(NamedTuple):
    # As torch names it, such as "cuda:0".
    device: str
    name: str
    # Why torch cannot train on it, and what would mend that. Empty if it can.
    problem: str = ""

    @property
    def complaint(self) -> str:
        return f"torch cannot use {self.name} ({self.device}): {self.problem}"


def may_use_gpu(options: NodeOptions) -> bool:
    """Whether a worker has to look for GPUs before the node's devices are known."""
    if options.device:
        return options.device != ("cpu",)
    return any(Path(file).exists() for file in _DRIVER_FILES)


def choose_devices(options: NodeOptions, gpus: Sequence[Gpu]) -> list[str]:
    """One device for each worker that the node may run. Logs the GPUs that it must pass over."""
    default = "cuda" if any(not gpu.problem for gpu in gpus) else "cpu"
    devices: list[str] = []
    for wanted in options.device or (default,):
        if wanted == "cpu":
            devices += ["cpu"] * (options.workers or _cpu_workers())
        else:
            devices += [each for each in _matching(wanted, gpus) if each not in devices]
    if not options.device or "cuda" in options.device:
        for gpu in gpus:
            if gpu.problem:
                logger.warning("%s", gpu.complaint)
    return devices[: options.workers]


def describe_devices(devices: Sequence[str], gpus: Sequence[Gpu]) -> str:
    """The devices in words, such as "NVIDIA A100, 4 CPU cores"."""
    names = [gpu.name for gpu in gpus if gpu.device in devices]
    cores = devices.count("cpu")
    if cores:
        names.append("1 CPU core" if cores == 1 else f"{cores} CPU cores")
    return ", ".join(names)


def _cpu_workers() -> int:
    return max(1, min(cgroups.usable_cores(), cgroups.total_memory() // _WORKER_BYTES))


def _matching(wanted: str, gpus: Sequence[Gpu]) -> list[str]:
    """The usable GPUs that `--device` names."""
    named = [gpu for gpu in gpus if wanted in ("cuda", gpu.device)]
    usable = [gpu.device for gpu in named if not gpu.problem]
    if usable:
        return usable
    if named:
        raise InputError(f"--device {wanted}: {named[0].complaint}")
    count = sum(not gpu.problem for gpu in gpus)
    raise InputError(
        f"--device {wanted}: torch finds {count or 'no'} usable GPU; "
        "check the driver, or use --device cpu"
    )
