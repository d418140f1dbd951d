"""Finds this machine's GPUs, and says of each that torch cannot use what would mend it.

`python -m lipnode.node.gpus` tries each one and prints them as JSON, for `doctor`.
"""

import json
import os
import re
import subprocess
import warnings
from collections.abc import Sequence

import torch

from lipnode.node.devices import Gpu

# The oldest driver for each major version of CUDA.
_OLDEST_DRIVER = {12: 525, 13: 580}
# torch's builds for CUDA 12.6 are the last with kernels for Maxwell, Pascal and Volta.
_CUDA_12_CAPABILITIES = range(50, 100)
_INSTALL = "pip install --force-reinstall torch torchvision"
_INSTALL_FOR_CUDA_12 = f"{_INSTALL} --index-url https://download.pytorch.org/whl/cu126"


def find_gpus() -> tuple[Gpu, ...]:
    """Every GPU that this process may use, whether or not torch can. It holds no memory on them."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return ()
    try:
        # Counting devices only asks NVML, which answers even where CUDA cannot start.
        with warnings.catch_warnings(action="ignore"):
            torch.cuda.init()
            return tuple(map(_examined, range(torch.cuda.device_count())))
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        return tuple(
            Gpu(f"cuda:{index}", name, _why_cuda_cannot_start(driver, error))
            for index, (name, driver) in enumerate(_cards_of_the_driver())
        )


def has_kernels(capability: int, architectures: Sequence[str]) -> bool:
    """Whether a build of torch runs on a card, by CUDA's rules of compatibility.

    Machine code (`sm_80`) runs on later cards of the same major version, and PTX (`compute_80`) on
    all later cards. With the suffix `a`, either runs on that one architecture alone.
    """
    for kind, number, suffix in re.findall(r"(sm|compute)_(\d+)([af]?)", " ".join(architectures)):
        built_for = int(number)
        if suffix == "a":
            runs = capability == built_for
        elif kind == "sm" or suffix == "f":
            runs = capability >= built_for and capability // 10 == built_for // 10
        else:
            runs = capability >= built_for
        if runs:
            return True
    return False


def _examined(index: int) -> Gpu:
    gpu = Gpu(f"cuda:{index}", torch.cuda.get_device_name(index))
    major, minor = torch.cuda.get_device_capability(index)
    capability = 10 * major + minor
    is_rocm = torch.version.cuda is None
    if is_rocm or has_kernels(capability, torch.cuda.get_arch_list()):
        return gpu
    if capability in _CUDA_12_CAPABILITIES:
        remedy = f"run `{_INSTALL_FOR_CUDA_12}`"
    elif capability < _CUDA_12_CAPABILITIES.start:
        remedy = "no current build has, so train on the CPU"
    else:
        remedy = f"run `{_INSTALL}`"
    return gpu._replace(problem=f"this build has no kernels for sm_{capability}; {remedy}")


def _why_cuda_cannot_start(driver: int, error: Exception) -> str:
    if torch.version.cuda is None:
        return f"this build has no CUDA; run `{_INSTALL}`"
    needed = _OLDEST_DRIVER.get(int(torch.version.cuda.partition(".")[0]), 0)
    if driver < needed:
        problem = f"driver {driver} is too old for CUDA {torch.version.cuda}; update it to {needed}"
        if driver >= _OLDEST_DRIVER[12]:
            problem += f", or run `{_INSTALL_FOR_CUDA_12}`"
        return problem
    reason = re.split(r"\. |\n| - ", str(error).strip())[0]
    return (
        f"CUDA cannot start ({reason}); check CUDA_VISIBLE_DEVICES, "
        "and load the driver's modules with `nvidia-modprobe -u -c 0`"
    )


def _cards_of_the_driver() -> list[tuple[str, int]]:
    """The name of each NVIDIA card, and its driver's major version."""
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        listing = subprocess.run(query, capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    return [(name, int(major)) for name, major in re.findall(r"^(.+), (\d+)\.", listing, re.M)]


def _tried(gpu: Gpu) -> Gpu:
    """The GPU after one product on it, which takes some of its memory for good."""
    if gpu.problem:
        return gpu
    try:
        ones = torch.ones(8, 8, device=gpu.device)
        (ones @ ones).sum().item()
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        return gpu._replace(problem=f"{reason}; see what `nvidia-smi` says of it")
    return gpu


if __name__ == "__main__":
    print(json.dumps([_tried(gpu) for gpu in find_gpus()]))
