"""What a node makes of its host. GPUs, drivers and control groups are stand-ins."""

import os
import re
import shutil
import subprocess
import sys

import psutil
import pytest
import torch

from lipnode.node import cgroups, options
from lipnode.node.config.units import parse_duration, parse_size
from lipnode.node.devices import Gpu, choose_devices, describe_devices
from lipnode.node.errors import InputError
from lipnode.node.gan.recipe import choose_device
from lipnode.node.gpus import find_gpus, has_kernels
from lipnode.node.option_sources import configured
from lipnode.node.options import Address, NodeOptions
from testbed.lab import endless

GIB = 2**30
CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
# torch beside a driver that is too old: NVML counts the card, and CUDA does not start.
OLD_DRIVER = """
import sys

def refuse(*arguments):
    raise RuntimeError("The NVIDIA driver on your system is too old (found version 12020).")

if "lipnode.node.worker" in sys.orig_argv:
    import torch

    torch.version.cuda = "13.99"
    torch.cuda.device_count = lambda: 1
    torch.cuda.init = torch.cuda.get_device_name = refuse
"""


def driver(folder, listing):
    """The PATH on which `nvidia-smi` prints this."""
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\necho '{listing}'\n")
    (folder / "nvidia-smi").chmod(0o755)
    return f"{folder}{os.pathsep}{os.environ['PATH']}"


def test_a_run_outlives_a_logout_a_long_tmpdir_and_a_driver_that_is_too_old(lab):
    node = lab.loner()
    session, temporary = lab.root / "session", lab.root / ("long" * 40)
    for folder in session, temporary:
        folder.mkdir(mode=0o700)
    node.environment.pop("CUDA_VISIBLE_DEVICES", None)
    node.environment |= {
        "XDG_RUNTIME_DIR": str(session),
        "TMPDIR": str(temporary),
        "OMP_DISPLAY_ENV": "verbose",
        "PYTHONPATH": os.pathsep.join([str(lab.root), *sys.path]),
        "PATH": driver(lab.root, "NVIDIA RTX A4000, 535.183.01"),
    }
    (lab.root / "sitecustomize.py").write_text(OLD_DRIVER)
    run = endless(grid="1x1", samples_per_generation=3000)
    node.start(*run, device=None).reaches(1)
    shutil.rmtree(session)
    assert "another daemon is using" in node.run("start", code=2).stderr
    node.run("stop")
    assert node.succeeds().mixture
    assert "cannot use NVIDIA RTX A4000 (cuda:0): driver 535 is too old for CUDA 13.99" in node.said
    assert "whl/cu126" in node.said
    # As OpenMP itself reports it, in the command's process and in the worker.
    assert set(re.findall(r"GOMP_SPINCOUNT = '(\d+)'", node.said)) == {"3000"}


def test_the_librarys_threads_follow_the_allocation_and_spin_briefly():
    program = "import lipnode; lipnode.load; import torch; print(torch.get_num_threads())"
    environment = {key: value for key, value in os.environ.items() if "OMP_" not in key}
    environment |= {"SLURM_CPUS_PER_TASK": "1", "OMP_DISPLAY_ENV": "verbose"}
    done = subprocess.run(
        [sys.executable, "-c", program], env=environment, capture_output=True, text=True
    )
    assert done.stdout == "1\n"
    assert "GOMP_SPINCOUNT = '3000'" in done.stderr


def test_the_socket_goes_elsewhere_if_its_folder_is_not_the_users_alone(tmp_path, monkeypatch):
    taken = tmp_path / f"lipnode-{os.getuid()}"
    taken.mkdir()
    taken.chmod(0o777)
    monkeypatch.delenv("RUNTIME_DIRECTORY", raising=False)
    monkeypatch.setattr(options, "_LONGEST_SOCKET_PATH", len(str(tmp_path)) + 50)
    parents = [tmp_path, tmp_path / ("long" * 10)]
    monkeypatch.setattr(options, "_runtime_parents", lambda: parents)
    with pytest.raises(InputError, match=r"only you can open.*too long.*set TMPDIR"):
        NodeOptions().runtime_stem()
    parents.append(tmp_path / "own")
    parents[-1].mkdir()
    assert NodeOptions().runtime_stem().is_relative_to(parents[-1])


@pytest.mark.parametrize(
    ("capability", "architectures", "runs"),
    [
        (70, CUDA_13, False),
        (89, CUDA_13, True),
        (130, CUDA_13, True),
        (120, ["sm_80", "sm_90"], False),
        (103, ["sm_100a"], False),
        (103, ["sm_100f"], True),
    ],
)
def test_which_cards_a_build_has_kernels_for(capability, architectures, runs):
    assert has_kernels(capability, architectures) == runs


def test_a_card_too_old_for_the_build_is_named_and_passed_over(monkeypatch, caplog):
    cards = [("GTX 1080", (6, 1)), ("RTX 4090", (8, 9))]
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "init", lambda: None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: CUDA_13)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: cards[index][0])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: cards[index][1])
    gpus = find_gpus()
    assert choose_devices(NodeOptions(), gpus) == ["cuda:1"]
    assert choose_device(None) == torch.device("cuda:1")
    assert "GTX 1080 (cuda:0): this build has no kernels for sm_61" in caplog.text
    assert describe_devices(["cuda:1", "cpu", "cpu"], gpus) == "RTX 4090, 2 CPU cores"
    assert choose_devices(NodeOptions(workers=1), gpus[:1]) == ["cpu"]
    with pytest.raises(InputError, match=r"GTX 1080.*whl/cu126"):
        choose_devices(NodeOptions(device=("cuda:0",)), gpus)


@pytest.fixture
def host(tmp_path, monkeypatch):
    """A function that puts this process into a control group, on a host of 64 cores and 1 TiB."""
    memory = psutil.virtual_memory()._replace(total=1024 * GIB, available=1000 * GIB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path)
    monkeypatch.delenv("SLURM_CPUS_PER_TASK", raising=False)

    def confine(membership, mounts, files):
        (tmp_path / "cgroup").write_text(membership)
        lines = [
            f"30 25 0:26 {root} {tmp_path / place} rw shared:4 - {kind} none {flags}\n"
            for root, place, kind, flags in mounts
        ]
        (tmp_path / "mountinfo").write_text("".join(lines))
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return confine


def test_limits_of_a_group_above_count_in_version_2(host):
    stat = f"anon {GIB}\nactive_file {GIB}\ninactive_file {GIB}"
    files = {
        "sys/job/cpu.max": "550000 100000",
        "sys/job/memory.max": 4 * GIB,
        "sys/job/memory.current": 3 * GIB,
        "sys/job/memory.stat": stat,
        "sys/job/task/cpu.max": "max 100000",
        "sys/job/task/memory.max": "max",
        "sys/job/task/memory.current": 3 * GIB,
        "sys/job/task/memory.stat": stat,
    }
    host("0::/job/task\n", [("/", "sys", "cgroup2", "rw")], files)
    assert (cgroups.usable_cores(), cgroups.total_memory()) == (6, 4 * GIB)
    assert cgroups.available_memory() == 3 * GIB
    assert choose_devices(NodeOptions(), ()) == ["cpu"] * 4


def test_a_containers_limits_count_in_version_1(host):
    mounts = [
        ("/docker/1", "cpu", "cgroup", "rw,cpu,cpuacct"),
        ("/docker/1", "memory", "cgroup", "rw,memory"),
    ]
    files = {
        "cpu/cpu.cfs_quota_us": 200_000,
        "cpu/cpu.cfs_period_us": 100_000,
        "memory/memory.limit_in_bytes": 8 * GIB,
        "memory/memory.usage_in_bytes": 2 * GIB,
        "memory/memory.stat": f"total_active_file 0\ntotal_inactive_file {GIB}",
    }
    host("4:memory:/docker/1\n3:cpuset:/\n2:cpu,cpuacct:/docker/1\n", mounts, files)
    assert (cgroups.usable_cores(), cgroups.available_memory()) == (2, 7 * GIB)


def test_slurms_cpus_bound_the_cpu_workers_and_not_the_gpus(host, monkeypatch):
    host("", [], {})
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "2")
    gpus = [Gpu(f"cuda:{index}", "A100") for index in range(4)]
    assert len(choose_devices(configured(), gpus)) == 4
    assert choose_devices(configured(), ()) == ["cpu"] * 2


def test_python_callers_get_the_options_that_commands_do(tmp_path, monkeypatch):
    (tmp_path / "node.yaml").write_text("name: file\nworkers: 3\nplugin: [a.py]\n")
    monkeypatch.setenv("LIPNODE_NODE_FILE", str(tmp_path / "node.yaml"))
    monkeypatch.setenv("LIPNODE_WORKERS", "2")
    found = configured(join=Address("::1", 9), device="cpu", hang_timeout=5, slots=0, name=None)
    assert (found.name, found.workers, found.plugin) == ("file", 2, (tmp_path / "a.py",))
    assert (found.join, found.device, found.slots) == ((("::1", 9),), ("cpu",), 0)
    monkeypatch.setenv("LIPNODE_WORKERS", "many")
    with pytest.raises(InputError, match="LIPNODE_WORKERS: 'many'"):
        configured()


def test_durations_and_sizes_as_people_type_them():
    for text in "2 days", "2d", "2ds", "48hrs", "1 day 24 hr", "1440 mins 24hs", "172800 secs":
        assert parse_duration(text) == 172_800
    assert {parse_size(text) for text in ("1.5G", "1.5 gb", " 1536MiB ")} == {1.5 * GIB}
    for parse, text in (parse_duration, "5 parsecs"), (parse_duration, "1h30"), (parse_size, "20"):
        with pytest.raises(ValueError, match="write a"):
            parse(text)
